//! Communication over OpenSHMEM, and its refusals.

use crate::harness::*;

#[test]
fn openshmem_keeps_the_contract() {
    for pes in [1, 2, 3, 8] {
        program("rma.c").on(pes, "all").passes().prints("is near");
        program("rma.c").on(pes, "all").over(Network::Tcp).passes().prints(if pes == 1 { "is near" } else { "is far" });
    }
    program("rma.c").by(Llvm::V19).on(3, "all").passes();
}

#[test]
fn each_mistake_has_its_own_error_and_writes_nothing() {
    let cases = "bad_arguments partly_mapped_source freed local_buffers_say_why";
    for (llvm, network) in
        [(Llvm::V22, Network::SharedMemory), (Llvm::V22, Network::Tcp), (Llvm::V19, Network::SharedMemory)]
    {
        program("refusals.c").by(llvm).on(2, cases).over(network).passes();
    }
}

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
