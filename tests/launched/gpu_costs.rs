//! What steps and collective calls cost on a GPU, as the stand-in driver counts it.

use crate::gpu::{NO_PEER_ACCESS, OWN_GPUS, on_driver};
use crate::harness::*;
use crate::hosts::on_two_hosts;

pub const STEPS: &str = "a_halo_on_two_fields_that_swap a_sum_on_receipt a_large_piece_crosses_in_one_copy \
    large_arrays_come_and_go a_wait_needs_only_the_neighbour_s_start";
pub const COLLECTIVES: &str = "large_collectives_stay_on_the_gpus";

fn costs(pes: usize, cases: &str, route: &str) -> Job {
    on_driver("gpu_costs.c", pes, cases).env("WITH_MPI=1").set("ROUTE", route)
}

/// The stand-in tells of each call that breaks the driver's rules.
#[track_caller]
fn passes(job: Job) -> Outcome {
    job.passes().never_says("stand-in")
}

pub fn with_aware_mpi(job: Job) -> Job {
    job.preloading(&program("aware_mpi.c").shared().build())
}

fn on_tcp(job: Job) -> Job {
    job.over(Network::Tcp).env("OMPI_MCA_btl=self,tcp")
}

#[test]
fn with_peer_access_a_start_waits_for_nothing_and_no_data_passes_the_host() {
    let cases = format!("{STEPS} memory_that_cannot_be_exported_will_do {COLLECTIVES}");
    passes(costs(3, &cases, "peers").env("STANDIN_CUDA_DEVICES=3"));
    passes(costs(2, &cases, "peers").env(OWN_GPUS).env("NO_HEAP=1"));
    // Here the PEs share one GPU.
    passes(costs(2, &cases, "peers").env("SYMMAP_DISABLE=hook NO_HEAP=1"));
}

#[test]
fn a_neighbour_s_arrays_are_mapped_once_or_else_packed() {
    let job = |case| costs(2, case, "peers").env(OWN_GPUS);
    passes(job("many_arrays_that_take_turns_stay_mapped"));
    job("arrays_that_cannot_be_mapped_will_do")
        .run()
        .succeeds()
        .says(&["array can't be mapped"])
        .never_says("stand-in");
}

#[test]
fn staging_memory_may_be_page_locked_already_or_never() {
    passes(costs(2, "lock_the_window a_halo_on_two_fields_that_swap", "peers"));
    let job =
        on_driver("gpu_costs.c", 2, STEPS).env("NO_HEAP=1").env_on(1, "STANDIN_CUDA_FAIL=cuMemHostRegister_v2:0:1");
    job.run().succeeds().says_times("can't write their staging memory", 1).never_says("stand-in");
}

#[test]
fn nvshmem_s_heap_has_the_same_routes() {
    let job = costs(2, &format!("{STEPS} {COLLECTIVES}"), "peers").env(OWN_GPUS);
    passes(job.with_standins(&["cuda", "nvshmem"]).env("SYMMAP_GPU_TRANSPORT=nvshmem"));
}

#[test]
fn without_peer_access_a_start_still_waits_for_nothing() {
    let job = costs(2, &format!("{STEPS} {COLLECTIVES}"), "host");
    passes(job.clone().env(NO_PEER_ACCESS));
    passes(job.env(OWN_GPUS).env("SYMMAP_DISABLE=p2p NO_HEAP=1"));
}

#[test]
fn peer_access_that_drops_writes_is_not_used() {
    let job = costs(2, &format!("{STEPS} {COLLECTIVES}"), "host").env(OWN_GPUS).env("STANDIN_CUDA_DROPS_WRITES=1");
    for heap in ["", "NO_HEAP=1"] {
        job.clone().env(heap).run().succeeds().says_times("has not arrived", 2).never_says("stand-in");
    }
}

#[test]
fn between_nodes_gpu_memory_goes_only_to_an_mpi_that_takes_it() {
    let job = on_tcp(costs(2, &format!("{STEPS} {COLLECTIVES}"), "network")).env("NO_HEAP=1 SYMMAP_DISABLE=shm");
    // The system's MPI would fault on a device address.
    passes(job.clone());
    passes(with_aware_mpi(job).env("MPI_TAKES_GPU_MEMORY=1")).prints("MPI was given GPU memory");
}

#[test]
fn an_mpi_whose_ucx_lacks_cuda_is_given_no_gpu_memory() {
    let job = costs(2, "a_halo_on_two_fields_that_swap", "network").env("NO_HEAP=1 SYMMAP_DISABLE=shm");
    let on_ucx = "OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any";
    assert_eq!(passes(with_aware_mpi(job).over(Network::Tcp).env(on_ucx)).stdout, "");
}

mod matrix {
    use super::*;

    #[test]
    fn huge_collectives_allocate_nothing() {
        let case = "huge_collectives_allocate_nothing";
        passes(costs(3, case, "peers").env(OWN_GPUS));
        passes(costs(2, case, "host").env(NO_PEER_ACCESS));
    }

    #[test]
    fn collectives_keep_their_bits_on_many_pes() {
        for pes in [1, 4, 5, 7] {
            passes(costs(pes, COLLECTIVES, "peers").env("STANDIN_CUDA_DEVICES=4 NO_HEAP=1"));
        }
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn two_hosts_use_peer_access_and_mpi_in_one_call_in_namespaces() {
        let job = with_aware_mpi(costs(4, &format!("{STEPS} {COLLECTIVES}"), "network")).env(OWN_GPUS);
        passes(on_two_hosts(job).env("NO_HEAP=1 MPI_TAKES_GPU_MEMORY=1")).prints("MPI was given GPU memory");
    }
}
