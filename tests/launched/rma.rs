//! Communication over OpenSHMEM, and its refusals.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

fn openshmem_keeps_the_contract(pes: usize) {
    program("rma.c").on(pes, "all").passes().prints("is near");
    program("rma.c").on(pes, "all").over(Network::Tcp).passes().prints(if pes == 1 { "is near" } else { "is far" });
}
variants!(openshmem_keeps_the_contract: on_1_pe(1), on_3_pes(3); matrix: on_2_pes(2), on_8_pes(8));

fn each_mistake_has_its_own_error_and_writes_nothing(llvm: Llvm, network: Network) {
    let cases = "bad_arguments partly_mapped_source freed local_buffers_say_why";
    program("refusals.c").by(llvm).on(2, cases).over(network).passes();
}
variants!(each_mistake_has_its_own_error_and_writes_nothing:
    on_a_node(Llvm::V22, Network::SharedMemory), on_tcp(Llvm::V22, Network::Tcp);
    matrix: with_llvm_19(Llvm::V19, Network::SharedMemory)
);

#[test]
fn by_default_an_error_ends_the_job() {
    let outcome = program("refusals.c").on(3, "by_default_the_job_ends").run().fails();
    outcome.says(&["symmap: PE 1: error in symmap_putmem: 0x", "is not mapped"]);
}

#[test]
fn communication_on_one_node_allocates_nothing() {
    program("no_allocation.c").on(3, "").passes();
}

#[test]
#[ignore = "needs namespaces"]
fn openshmem_keeps_the_contract_on_two_hosts() {
    let job = crate::hosts::on_two_hosts(program("rma.c").on(4, "all"));
    job.passes().prints("is near");
}

#[test]
fn on_a_network_a_signal_is_an_atomic_unless_a_put_is_one() {
    let job = |case| program("library_calls.c").on(2, case).over(Network::Tcp);
    job("by_an_atomic").env("UCX_ATOMIC_MODE=device").passes();
    job("without_waiting_for_the_target").set("SENT", scratch("sent").join("sent")).passes();
}

/// A library to preload, which holds the calls of Open MPI's OpenSHMEM to what stricter libraries demand.
pub fn watcher() -> PathBuf {
    program("watch_shmem.c").shared().build()
}

#[test]
fn the_library_gets_no_address_outside_its_heap() {
    let job = program("rma.c").on(3, "all").over(Network::Tcp).preloading(&watcher());
    job.passes().prints("is far").prints("words were tested");

    // No call that takes a remote address goes round the watcher.
    let symbols = |which: &str, path: &Path| output_of(Command::new("nm").args(["-D", "-j", which]).arg(path));
    let (used, watched) =
        (symbols("--undefined-only", &prefix().join("lib/libsymmap.so.1")), symbols("--defined-only", &watcher()));
    let harmless = "init_thread finalize global_exit query_thread my_pe n_pes info_get_name info_get_version \
        barrier_all fence quiet ctx_quiet";
    for name in used.lines().filter_map(|name| name.strip_prefix("shmem_")) {
        let is_watched = watched.lines().any(|line| line.strip_prefix("shmem_") == Some(name));
        assert!(is_watched || harmless.split(' ').any(|word| word == name), "watch_shmem.c lacks shmem_{name}");
    }
}

#[test]
fn pes_of_a_node_use_loads_and_stores_where_the_library_gives_no_pointer() {
    let job = program("rma.c").on(3, "all").preloading(&watcher()).env("NO_POINTERS=1");
    job.passes().prints("is near");
    // This heap is private memory, as OSHMPI's and Sandia's are.
    job.env("OMPI_MCA_sshmem=mmap").passes().prints("is near");
}

mod matrix {
    use super::*;

    #[test]
    fn openshmem_keeps_the_contract_with_llvm_19() {
        program("rma.c").by(Llvm::V19).on(3, "all").passes();
    }

    #[test]
    fn the_library_gets_no_length_above_1_gib() {
        let job = program("large_put.c").on(2, "1").env("SYMMAP_HEAP_SIZE=1100M").over(Network::Tcp);
        // It touches 2 GiB of fresh pages, and sends as much.
        let job = Job { limit: job.limit * 4, ..job };
        job.preloading(&watcher()).passes().prints("the longest transfer had 1073741824 bytes");
    }
}
