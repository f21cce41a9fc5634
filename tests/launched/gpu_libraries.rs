//! symmap does no harm to a program's other libraries on a GPU, and copes with how nodes are set up.

use crate::gcc::gcc;
use crate::gpu::{NO_PEER_ACCESS, OWN_GPUS, for_gpu, on_driver, on_gpus};
use crate::gpu_costs::with_aware_mpi;
use crate::harness::*;
use crate::nvshmem::chosen;

pub const MPI_CALLS: &str = "mpi_takes_buffers_of_every_scope";

fn libraries(pes: usize, cases: &str) -> Job {
    on_driver("gpu_libraries.c", pes, cases).env("WITH_MPI=1")
}

fn put() -> Job {
    libraries(2, "a_put_reaches_the_next_gpu").env(OWN_GPUS)
}

#[test]
fn the_program_s_own_mpi_takes_mapped_buffers_on_both_heaps() {
    let job = with_aware_mpi(libraries(2, &format!("{MPI_CALLS} every_buffer_has_an_ipc_handle_and_no_seam")));
    for job in [job.clone(), chosen(job)] {
        job.env(OWN_GPUS).passes().prints("MPI was given GPU memory").never_says("stand-in");
    }
}

fn an_unmap_waits_for_the_gpu(build: Build) {
    let job = on_gpus(build.on(1, "an_asynchronous_call_may_outlive_its_map"));
    job.passes().never_says("stand-in");
    chosen(job).passes().never_says("stand-in");
}
variants!(an_unmap_waits_for_the_gpu:
    with_llvm_22(for_gpu("gpu_libraries.c", Llvm::V22)), with_gcc(gcc("gpu_libraries.c"));
    matrix: with_llvm_19(for_gpu("gpu_libraries.c", Llvm::V19))
);

#[test]
fn a_buffer_may_be_copied_to_a_second_gpu() {
    let job = libraries(2, "a_buffer_may_be_copied_to_a_second_gpu");
    for job in [job.clone().env(OWN_GPUS), job.clone().env(NO_PEER_ACCESS), chosen(job).env(OWN_GPUS)] {
        assert_eq!(job.passes().never_says("stand-in").stdout, "");
    }
}

#[test]
fn the_heap_s_addresses_may_be_used_after_the_finalize() {
    // On a GPU that is hardly larger than the heap, the stand-in soon comes back to those addresses.
    let job = libraries(2, "the_heap_s_addresses_may_be_used_after_the_finalize").env("STANDIN_CUDA_MEMORY=1100M");
    job.passes().never_says("stand-in");
}

#[test]
fn puts_avoid_peer_access_that_drops_writes_or_is_disabled() {
    put().passes().prints("has peer access");
    for job in [put(), chosen(put())] {
        job.clone().env("SYMMAP_DISABLE=p2p").passes().prints("lacks peer access");
        let outcome = job.env("STANDIN_CUDA_DROPS_WRITES=1").run().succeeds();
        outcome.says(&["has not arrived", "SYMMAP_DISABLE=p2p"]).prints("lacks peer access");
    }
}

fn each_pe_gets_a_gpu_in_exclusive_process_mode(llvm: Llvm) {
    let folder = scratch(&format!("exclusive GPUs {llvm:?}"));
    let job = |pes| {
        let job = on_gpus(for_gpu("gpu_libraries.c", llvm).on(pes, "a_put_reaches_the_next_gpu"));
        job.env(OWN_GPUS).set("STANDIN_CUDA_EXCLUSIVE", &folder)
    };
    job(2).passes().prints("PE 0 has 1 device(s), and has peer access").prints("PE 1 has 1 device(s)");
    // These are all that `srun` says of a task's place on its node.
    let as_srun = r#"export SLURM_LOCALID=$OMPI_COMM_WORLD_LOCAL_RANK SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=2
        unset OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE; exec "$0" "$@""#;
    job(2).under(&["sh", "-c", as_srun]).passes().prints("PE 0 has 1 device(s)").prints("PE 1 has 1 device(s)");
    job(3).run().fails().says(&["exclusive-process mode", "no more PEs on a node than it has GPUs"]);
}
with_each_llvm!(each_pe_gets_a_gpu_in_exclusive_process_mode);

#[test]
fn a_heap_that_is_too_small_is_told_a_size_that_will_do() {
    let job = libraries(2, "every_buffer_has_an_ipc_handle_and_no_seam");
    let outcome = job.clone().env("SYMMAP_HEAP_SIZE=100M").run().fails();
    let advice =
        outcome.stderr.split_once("SYMMAP_HEAP_SIZE to at least ").map(|(_, rest)| rest.split(['.', ' ']).next());
    job.set("SYMMAP_HEAP_SIZE", advice.flatten().unwrap_or_else(|| panic!("{}", outcome.log))).passes();
}
