//! Programs that were written against a release keep working. tests/released holds them.

use std::path::{Path, PathBuf};

use crate::harness::*;

fn of_1_0(path: &str) -> PathBuf {
    Path::new(ROOT).join("tests/released/1.0").join(path)
}

/// The release's headers come before today's on the search path.
fn c_example(name: &str) -> Build {
    let mut build = Build::of(of_1_0(&format!("examples/{name}.c"))).before(&["-lm"]);
    build.flags.insert(0, format!("-I{}", of_1_0("include").display()));
    build
}

#[test]
fn the_c_examples_of_1_0_run() {
    c_example("ring").on(3, "").passes().prints("PE 0 got 2");
    c_example("peer_store").on(3, "").passes().prints("by stores from its kernel");
    for name in ["latency", "all_to_all", "gups", "heat", "matmul", "fft"] {
        let outcome = c_example(name).on(3, "--size 16 --steps 5 --rounds 2 --raw").passes();
        outcome.prints("\tpoc\t").prints("\tsymmap\t");
    }
}

#[test]
fn the_fortran_example_of_1_0_runs_with_its_own_module() {
    let example = of_1_0("examples/halo.f90");
    let sources = vec![of_1_0("include/symmap.f90"), example.clone()];
    let build = Build { compiler: "mpifort".into(), flags: words("-g -O2"), sources, ..Build::of(example) };
    build.offload("-fopenmp -foffload=disable").on(3, "").passes().prints("correct on 3 ranks");
}

#[test]
fn the_rust_examples_of_1_0_run() {
    Job::new(rust_example("ring_1_0"), 3).passes().prints("PE 0 heard from PE 2");
    let mut kernels = Build::of(of_1_0("examples/driver/kernels.c")).flags("-shared -fPIC");
    kernels.libraries.clear();
    let driver = Job::new(rust_example("driver_1_0"), 3).arguments([kernels.build().display().to_string()]);
    driver.passes().prints("PE 2 has 30");
    // Its kernel needs a real GPU.
    assert!(rust_example("cuda_kernel_1_0").exists());
}
