//! Programs written for the proof of concept run unchanged.

use crate::harness::*;

fn runs_on_both_networks(llvm: Llvm, pes_on_a_node: usize, pes_on_tcp: usize) {
    program("poc.cpp").by(llvm).on(pes_on_a_node, "all").passes();
    program("poc.cpp").by(llvm).on(pes_on_tcp, "all").over(Network::Tcp).passes();
}
variants!(runs_on_both_networks:
    on_3_and_2_pes(Llvm::V22, 3, 2);
    matrix:
        on_8_and_3_pes(Llvm::V22, 8, 3),
        with_llvm_19_on_1_and_2_pes(Llvm::V19, 1, 2),
        with_llvm_19_on_3_and_8_pes(Llvm::V19, 3, 8)
);

#[test]
fn runs_as_one_pe_with_no_launcher() {
    program("poc.cpp").on(0, "all").passes();
}
