//! The same suites on an NVIDIA GPU, with no stand-in. Where there is none, each test fails.
//!
//! `CLANG` names a compiler that can build for the GPU, and `GPU_ARCH` an architecture other than this machine's.
//! NVSHMEM's test needs it on the loader's path.

use std::path::Path;
use std::process::Command;

use crate::examples::EXAMPLES;
use crate::gpu::cuda_kernel;
use crate::harness::*;
use crate::matrix::bundle::unpack_into;

#[track_caller]
fn gpu_count() -> usize {
    let listing = Job::new("nvidia-smi", 0).arguments(["-L"]).run();
    let count = listing.stdout.lines().filter(|line| line.starts_with("GPU ")).count();
    assert!(count > 0, "`nvidia-smi -L` finds no GPU. Run this where an NVIDIA GPU and its driver are installed.");
    std::env::var("CUDA_VISIBLE_DEVICES").map_or(count, |list| list.split(',').count().min(count))
}

fn for_gpu(source: &str) -> Build {
    let architecture = std::env::var("GPU_ARCH").unwrap_or("native".into());
    let offload = format!("-fopenmp --offload-arch={architecture} -Wno-unknown-cuda-version");
    Build::of(Path::new(ROOT).join(source)).offload(&offload)
}

#[track_caller]
fn passes(job: Job) -> Outcome {
    let job = job.set("LD_LIBRARY_PATH", std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default());
    let job = job.env("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo NVSHMEM_REMOTE_TRANSPORT=none");
    Job { limit: 5 * job.limit, ..job }.passes()
}

fn keeps_the_contract(transport: &str) {
    let settings = format!("ON_GPU={} SYMMAP_GPU_TRANSPORT={transport}", gpu_count());
    for pes in 1..=3 {
        passes(for_gpu("tests/programs/rma.c").on(pes, "all").env(&settings));
    }
    passes(for_gpu("tests/programs/rma.c").flags("-DWITH_MPI").on(2, "all").env(&settings));
}

#[test]
#[ignore = "needs a GPU: scripts/test --gpu"]
fn the_driver_s_heap_keeps_the_contract() {
    keeps_the_contract("driver");
}

#[test]
#[ignore = "needs a GPU: scripts/test --gpu"]
fn nvshmem_keeps_the_contract() {
    keeps_the_contract("nvshmem");
}

#[test]
#[ignore = "needs a GPU: scripts/test --gpu"]
fn the_proof_of_concept_s_programs_run_unchanged() {
    gpu_count();
    for pes in 1..=3 {
        passes(for_gpu("tests/programs/poc.cpp").on(pes, "all"));
    }
}

#[test]
#[ignore = "needs a GPU: scripts/test --gpu"]
fn each_example_gets_the_right_answer() {
    gpu_count();
    for name in EXAMPLES {
        passes(for_gpu(&format!("examples/{name}.c")).on(2, "--size 16 --steps 5 --rounds 2"));
    }
}

#[test]
#[ignore = "needs a GPU: scripts/test --gpu"]
fn kernels_communicate() {
    let settings = format!("ON_GPU={} TURNS=40", gpu_count());
    let cases = "all a_bad_call_writes_nothing_and_is_reported every_thread_of_every_team_takes_part";
    for pes in 1..=2 {
        passes(for_gpu("tests/programs/in_kernel.c").on(pes, cases).env(&settings));
    }
}

#[test]
#[ignore = "needs a GPU: scripts/test --gpu"]
fn kinds_and_pins_work_on_the_driver() {
    gpu_count();
    for name in ["memory_kinds.c", "memory_pins.c"] {
        passes(Build { compiler: "cc".into(), ..program(name) }.offload("-pthread").on(0, "all")).prints("with CUDA");
    }
}

#[test]
#[ignore = "needs a GPU: scripts/test --gpu"]
fn a_rust_program_launches_its_own_kernel_on_a_symmetric_buffer() {
    gpu_count();
    for pes in 1..=3 {
        passes(cuda_kernel(pes)).prints("got what the kernel of PE 0 wrote");
    }
}

#[test]
#[ignore = "needs a GPU: scripts/test --gpu"]
fn the_bundle_passes() {
    gpu_count();
    let capabilities = output_of(Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv,noheader"]));
    let own = format!("sm_{}", words(&capabilities)[0].replace('.', ""));
    let folder = scratch("gpu bundle");
    unpack_into(&folder, &std::env::var("GPU_ARCH").unwrap_or(own));
    let report = folder.join("report.md").display().to_string();
    let mut job = Job::new(folder.join("symmap-gpu-checks/run"), 0).arguments(["--report", &report]);
    job.limit *= 2;
    assert!(!passes(job).prints(" 0 failed").stdout.contains("STAND-IN"));
}
