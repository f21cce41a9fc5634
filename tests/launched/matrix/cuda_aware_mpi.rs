//! A real CUDA-aware MPI on the stand-in driver: conda-forge's Open MPI 5.
#![cfg(feature = "cuda")]

use std::path::PathBuf;

use super::builds::open_mpi_5;
use super::cpu_builds::{cpu_build_of, for_sm_90};
use crate::examples::example;
use crate::gpu::{OWN_GPUS, for_gpu, on_gpus};
use crate::gpu_costs::{COLLECTIVES, STEPS};
use crate::gpu_libraries::MPI_CALLS;
use crate::harness::*;
use crate::nvshmem::chosen;

/// This route sends between the GPUs of a node by CUDA's IPC.
const CUDA_AWARE: &str =
    "OMPI_MCA_opal_cuda_support=true OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,smcuda STANDIN_CUDA_REPORT=1";

fn job(name: &str, pes: usize, cases: &str) -> Job {
    on_gpus(open_mpi_5().job(for_gpu(name, Llvm::V22), pes, cases)).env(CUDA_AWARE).env(OWN_GPUS)
}

/// The sums, over the PEs, of what the stand-in reports.
#[derive(Debug)]
struct Counts {
    launches: u64,
    waits: u64,
    bytes_with_host: u64,
    bytes_on_gpus: u64,
}

#[track_caller]
fn counts_of(job: Job) -> Counts {
    let outcome = job.passes().never_says("stand-in").prints("counts: ");
    let reports = || outcome.stdout.lines().filter_map(|line| line.strip_prefix("counts: "));
    let number =
        |report: &str, index| report.split(' ').filter_map(|word| word.parse::<u64>().ok()).nth(index).unwrap();
    let [launches, waits, bytes_with_host, bytes_on_gpus] =
        [0, 1, 2, 3].map(|index| reports().map(|report| number(report, index)).sum());
    Counts { launches, waits, bytes_with_host, bytes_on_gpus }
}

#[test]
#[ignore = "needs micromamba and namespaces"]
fn it_takes_mapped_buffers_of_every_scope_from_conda_forge_in_namespaces() {
    let calls = job("gpu_libraries.c", 2, MPI_CALLS).env("WITH_MPI=1");
    for on_either_heap in [calls.clone(), chosen(calls)] {
        // Each PE sends 5 MiB from six kinds of buffer.
        assert!(counts_of(on_either_heap).bytes_on_gpus >= 2 * 6 * (5 << 20));
    }
}

#[test]
#[ignore = "needs micromamba and namespaces"]
fn symmap_hands_it_gpu_memory_from_conda_forge_in_namespaces() {
    // So symmap takes its PEs for those of different nodes.
    let far = |pes, cases: &str| job("gpu_costs.c", pes, cases).env("NO_HEAP=1 SYMMAP_DISABLE=shm");
    counts_of(far(3, &format!("{STEPS} {COLLECTIVES}")));
    let large = far(2, "a_large_piece_crosses_in_one_copy");
    assert!(counts_of(large.clone()).bytes_on_gpus >= 100 << 20);
    assert_eq!(counts_of(large.env("SYMMAP_GPU_MPI=0")).bytes_on_gpus, 0);
}

/// It makes the table in docs/benchmarks.md.
#[test]
#[ignore = "needs micromamba and namespaces"]
fn a_step_of_the_heat_solver_costs_what_the_manual_says_from_conda_forge_in_namespaces() {
    const PES: usize = 2;
    const MORE_STEPS: usize = 10;
    let build = for_sm_90(example("heat"));
    let manual = std::fs::read_to_string(PathBuf::from(ROOT).join("docs/benchmarks.md")).unwrap();
    let rows = [("symmap", "symmap"), ("mpi", "MPI")].map(|(way, name)| {
        let [fewer, more] = [10, 10 + MORE_STEPS].map(|steps| {
            let job =
                open_mpi_5().job(build.clone(), PES, &format!("--size 64 --rounds 1 --steps {steps} --ways {way}"));
            counts_of(cpu_build_of(&build, job).env(CUDA_AWARE).env("STANDIN_CUDA_DEVICES=1"))
        });
        let of_a_step = |count: fn(&Counts) -> u64| (count(&more) - count(&fewer)) as f64 / (PES * MORE_STEPS) as f64;
        format!(
            "| {name} | {:.0} | {:.0} | {:.0} | {:.0} |",
            of_a_step(|counts| counts.launches),
            of_a_step(|counts| counts.waits),
            of_a_step(|counts| counts.bytes_on_gpus),
            of_a_step(|counts| counts.bytes_with_host)
        )
    });
    assert!(rows.iter().all(|row| manual.contains(row)), "{rows:#?}");
}
