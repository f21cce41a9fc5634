//! Sets how `libsymmap.so` is linked, and records the flags of the libraries under it for `scripts/install`.

use std::fmt::Write;

fn from_shmem_sys(key: &str) -> Vec<String> {
    std::env::var(format!("DEP_SHMEM_{key}")).unwrap_or_default().split_terminator(':').map(String::from).collect()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[allow(unused_mut)]
    let mut lists =
        [("-I", "INCLUDE_DIRS"), ("-L", "LINK_DIRS"), ("-l", "NAMES")].map(|(flag, key)| (flag, from_shmem_sys(key)));

    #[cfg(feature = "mpi")]
    {
        println!("cargo::rerun-if-env-changed=MPICC");
        // mpi-sys makes the same search, and reports its failure.
        if let Ok(mpi) = build_probe_mpi::probe() {
            let text = |paths: Vec<std::path::PathBuf>| paths.iter().map(|path| path.display().to_string()).collect();
            for ((_, list), more) in lists.iter_mut().zip([text(mpi.include_paths), text(mpi.lib_paths), mpi.libs]) {
                let more: Vec<String> = more;
                list.extend(more.into_iter().filter(|item| !list.contains(item)).collect::<Vec<_>>());
            }
            // In C++, <mpi.h> may bring in the old bindings, which don't link without their library.
            let [_, (_, folders), (_, names)] = &mut lists;
            let choices: &[&str] = if names.contains(&"mpich".into()) { &["mpichcxx"] } else { &["mpi_cxx", "mpicxx"] };
            let exists =
                |name: &&&str| folders.iter().any(|dir| std::path::Path::new(&format!("{dir}/lib{name}.so")).exists());
            names.splice(0..0, choices.iter().find(exists).map(ToString::to_string));
        }
    }

    println!("cargo::rustc-check-cfg=cfg(oshmpi)");
    if lists[2].1.contains(&"oshmpi".into()) {
        println!("cargo::rustc-cfg=oshmpi");
    }

    // Other objects hold addresses of ours, so it is never unloaded. The wrappers need immediate binding.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsymmap.so.1,-z,initfirst,-z,nodelete,-z,now");
    for dir in &lists[1].1 {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-rpath,{dir}");
    }

    let mut flags = String::new();
    for (flag, list) in &lists {
        list.iter().for_each(|item| writeln!(flags, "{flag}{item}").expect("a string takes any text"));
    }
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    std::fs::write(out.join("transport-flags"), flags).expect("OUT_DIR is writable");
}
