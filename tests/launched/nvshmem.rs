//! The heap on a GPU, from the stand-in NVSHMEM.

use crate::asymmetric::{REFERENCES, with_no_meetings};
use crate::gpu::{self, OWN_GPUS, cuda_kernel, for_gpu, on_driver};
use crate::harness::*;
use crate::hosts::on_two_hosts;

fn installed(job: Job) -> Job {
    job.with_standins(&["cuda", "nvshmem"])
}

pub fn chosen(job: Job) -> Job {
    installed(job).env("SYMMAP_GPU_TRANSPORT=nvshmem")
}

/// symmap leaves the network out where all PEs share a node, unless the user names one.
fn with_network(job: Job, settings: &str) -> Job {
    chosen(job).env("NVSHMEM_REMOTE_TRANSPORT=ibrc").env(settings)
}

fn gpu(pes: usize, case: &str) -> Job {
    chosen(gpu::gpu(pes, case))
}

#[test]
fn it_keeps_the_contract_with_near_and_far_peers() {
    let mixed = with_network(on_driver("rma.c", 4, "all"), "STANDIN_NVSHMEM_PES_PER_NODE=2").env(OWN_GPUS);
    mixed.passes().prints("is near").prints("is far");
    let over_mpi = for_gpu("rma.c", Llvm::V22).flags("-DWITH_MPI").on(2, "all").env("ON_GPU=1");
    with_network(over_mpi, "STANDIN_NVSHMEM_NETWORK=2").passes().prints("is far");
    with_network(for_gpu("poc.cpp", Llvm::V22).on(2, "all"), "STANDIN_NVSHMEM_NETWORK=1").passes();
    with_network(gpu(2, "plain_openshmem_is_routed"), "STANDIN_NVSHMEM_NETWORK=2").passes();
    with_network(cuda_kernel(2), "STANDIN_NVSHMEM_NETWORK=2").passes().prints("got what the kernel of PE 0 wrote");
}

#[test]
fn signals_follow_their_data_on_libfabric() {
    let job = chosen(on_driver("rma.c", 2, "signals_follow_their_data puts_and_gets"));
    job.env("STANDIN_NVSHMEM_NETWORK=1 NVSHMEM_REMOTE_TRANSPORT=libfabric").passes();
}

#[test]
fn exchanges_updates_and_references_work_on_its_heap() {
    chosen(on_driver("gpu_exchange.c", 2, "all")).env(OWN_GPUS).passes().never_says("stand-in");
    let job = on_driver("references.c", 2, &format!("an_early_map_is_local {REFERENCES}"));
    chosen(job.clone()).passes();
    with_network(with_no_meetings(job), "STANDIN_NVSHMEM_NETWORK=1").passes();
}

#[test]
#[ignore = "needs namespaces"]
fn it_is_chosen_on_two_hosts() {
    let job = installed(on_two_hosts(on_driver("gpu_exchange.c", 4, "all")));
    job.clone().env("SYMMAP_GPU_TRANSPORT=driver").run().fails().says(&["is driver, but the PEs are on several nodes"]);
    job.with_standins(&["cuda"]).run().fails().says(&["needs NVSHMEM 3, because the PEs are on several nodes"]);
    // Exchanges and collective calls need no heap on the GPU.
    on_two_hosts(on_driver("gpu_exchange.c", 4, "the_driver_s_own_memory_will_do")).passes();
}

#[test]
fn no_proxy_spins_where_there_is_no_network() {
    let job = || on_driver("gpu_watched.c", 2, "tell_of_nvshmem_s_proxy");
    chosen(job()).passes().prints("there is no proxy");
    with_network(job(), "").passes().prints("there is a proxy");
}

#[test]
fn every_pe_stops_with_the_cause_and_the_cure() {
    let stops = |job: Job, parts: &[&str]| job.run().fails().says(parts).never_says("stand-in");
    let map = || gpu(3, "map_one");
    stops(map().with_standins(&["cuda"]), &["on all 3 PEs", "because SYMMAP_GPU_TRANSPORT asks", "LD_LIBRARY_PATH"]);
    stops(
        map().env("SYMMAP_HEAP_SIZE=1G").env_on(1, "STANDIN_CUDA_MEMORY=4G"),
        &["on PE 1, CUDA device 0 has", "on each of 3 PE(s)", "Lower SYMMAP_HEAP_SIZE"],
    );
    stops(map().env("NVSHMEM_DISABLE_CUDA_VMM=0"), &["MPI can't use a mapped buffer", "NVSHMEM_DISABLE_CUDA_VMM=1"]);
    for (failure, parts) in [
        ("uniqueid", ["nvshmemx_get_uniqueid failed", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"]),
        ("bootstrap:2", ["PE 2: error: NVSHMEM failed to start", "code 7"]),
        ("init:1", ["PE 1: error: NVSHMEM failed to start", "status 1"]),
        ("late:1", ["PE 1: error: NVSHMEM failed to start", "in its last steps"]),
        ("renumber", ["NVSHMEM calls this process PE 1 of 3, but it is PE 0", "wrong PE"]),
        ("malloc", ["NVSHMEM's heap has no room", "Lower SYMMAP_HEAP_SIZE"]),
    ] {
        stops(map().set("STANDIN_NVSHMEM_FAIL", failure), &parts);
    }
}

#[test]
fn it_serves_a_program_that_has_started_it_and_may_end_it_before_or_after_symmap() {
    for ending in ["finalize_symmap_first", "end_nvshmem", ""] {
        let job = installed(gpu::gpu(1, &format!("use_the_program_s_nvshmem {ending}")));
        job.env("NVSHMEM_DISABLE_CUDA_VMM=1 NVSHMEM_SYMMETRIC_SIZE=2G").passes().never_says("stand-in");
    }
}
