//! Finds the installed OpenSHMEM library and generates bindings to it.

#[cfg(feature = "openshmem")]
mod probe;

#[cfg(not(feature = "openshmem"))]
fn main() {
    println!("cargo::rerun-if-changed=build");
}

#[cfg(feature = "openshmem")]
fn main() {
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed=build");
    let library = probe::find(&out).unwrap_or_else(|report| fail(&report));

    for dir in &library.link_dirs {
        println!("cargo::rustc-link-search=native={dir}");
    }
    for name in &library.names {
        println!("cargo::rustc-link-lib={name}");
    }
    // Open MPI's liboshmem uses these without naming them, and LLD won't link an executable until it has seen them.
    for name in ["open-rte", "open-pal"] {
        let is_in = |dir: &String| std::path::Path::new(dir).join(format!("lib{name}.so")).exists();
        if library.names.iter().any(|name| name == "oshmem") && library.link_dirs.iter().any(is_in) {
            println!("cargo::rustc-link-lib={name}");
        }
    }
    // Dependants read these as DEP_SHMEM_*. Folders are separated by colons, as in PATH.
    println!("cargo::metadata=include_dirs={}", library.include_dirs.join(":"));
    println!("cargo::metadata=link_dirs={}", library.link_dirs.join(":"));
    println!("cargo::metadata=names={}", library.names.join(":"));

    let generate = || {
        bindgen::Builder::default()
            .header("build/wrapper.h")
            .clang_args(library.include_dirs.iter().map(|dir| format!("-I{dir}")))
            .allowlist_item("shmem_.*|SHMEM_.*")
            // bindgen passes `long double` and complex numbers with the wrong calling convention.
            .blocklist_function(".*(longdouble|complex).*")
            .prepend_enum_name(false)
            .generate_comments(false)
            .generate()
    };
    // bindgen panics where it finds no libclang.
    match std::panic::catch_unwind(generate) {
        Ok(Ok(bindings)) => bindings.write_to_file(out.join("openshmem.rs")).expect("OUT_DIR is writable"),
        Ok(Err(error)) => fail(&format!("bindgen can't read shmem.h: {error}")),
        Err(_) => fail("bindgen needs libclang. Install clang (Debian: clang-22 libclang1-22), or set LIBCLANG_PATH."),
    }
}

#[cfg(feature = "openshmem")]
fn fail(report: &str) -> ! {
    eprintln!("{report}");
    std::process::exit(1)
}
