//! Programs that were written against a release keep working. tests/released holds them.

use std::path::{Path, PathBuf};

use crate::examples::SMALL;
use crate::gpu::on_gpus;
use crate::harness::*;

const RELEASES: [&str; 2] = ["1.0", "1.1"];

fn file_of(release: &str, path: &str) -> PathBuf {
    Path::new(ROOT).join("tests/released").join(release).join(path)
}

/// The release's headers come before today's on the search path.
fn c_example(release: &str, name: &str) -> Build {
    let mut build = Build::of(file_of(release, &format!("examples/{name}.c")));
    build.flags.insert(0, format!("-I{}", file_of(release, "include").display()));
    build
}

fn rust_example_of(release: &str, name: &str) -> PathBuf {
    rust_example(&format!("{name}_{}", release.replace('.', "_")))
}

#[test]
fn the_c_examples_of_each_release_run() {
    for release in RELEASES {
        c_example(release, "ring").on(3, "").passes().prints("PE 0 got 2");
        c_example(release, "peer_store").on(3, "").passes().prints("by stores from its kernel");
        for name in ["latency", "all_to_all", "gups", "heat", "matmul", "fft"] {
            let outcome = c_example(release, name).on(3, &format!("{SMALL} --raw")).passes();
            outcome.prints("\tpoc\t").prints("\tsymmap\t");
        }
    }
}

#[test]
fn the_c_examples_that_came_with_1_1_run() {
    c_example("1.1", "halo").on(3, "").passes().prints("PE 0 has the right answer");
    for name in ["cg", "particles", "persistent"] {
        c_example("1.1", name).on(2, &format!("{SMALL} --raw")).passes().prints("\tsymmap\t");
    }
}

#[test]
fn the_fortran_example_of_each_release_runs_with_its_own_module() {
    for release in RELEASES {
        let example = file_of(release, "examples/halo.f90");
        let sources = vec![file_of(release, "include/symmap.f90"), example.clone()];
        let build = Build { compiler: "mpifort".into(), flags: words("-g -O2"), sources, ..Build::of(example) };
        build.offload("-fopenmp -foffload=disable").on(3, "").passes().prints("correct on 3 ranks");
    }
}

#[test]
fn the_rust_examples_of_each_release_run() {
    for release in RELEASES {
        Job::new(rust_example_of(release, "ring"), 3).passes().prints("PE 0 heard from PE 2");

        let mut kernels = Build::of(file_of(release, "examples/driver/kernels.c")).flags("-shared -fPIC");
        kernels.libraries.clear();
        let driver = Job::new(rust_example_of(release, "driver"), 3).arguments([kernels.build().display().to_string()]);
        driver.passes().prints("PE 2 has 30");

        let on_stand_in = on_gpus(Job::new(rust_example_of(release, "cuda_kernel"), 2));
        on_stand_in.passes().prints("got what the kernel of PE 0 wrote");
    }
}
