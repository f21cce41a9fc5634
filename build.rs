//! Lets this package's tests and examples find an OpenSHMEM that is installed outside the loader's path.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for dir in std::env::var("DEP_SHMEM_LINK_DIRS").unwrap_or_default().split_terminator(':') {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{dir}");
    }
}
