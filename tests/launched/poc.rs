//! Programs written for the proof of concept run unchanged.

use crate::harness::*;

#[test]
fn runs_on_1_2_3_and_8_pes_on_both_networks_and_both_llvms() {
    for (llvm, near, far) in [(Llvm::V22, 8, 3), (Llvm::V19, 1, 2), (Llvm::V19, 3, 8)] {
        program("poc.cpp").by(llvm).on(near, "all").passes();
        program("poc.cpp").by(llvm).on(far, "all").over(Network::Tcp).passes();
    }
}

#[test]
fn runs_as_one_pe_with_no_launcher() {
    program("poc.cpp").on(0, "all").passes();
}
