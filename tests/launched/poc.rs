//! Programs written for the proof of concept run unchanged.

use crate::harness::*;

#[test]
fn runs_on_1_2_3_and_8_pes_on_both_networks_and_both_llvms() {
    for llvm in BOTH_LLVMS {
        for network in BOTH_NETWORKS {
            for pes in [1, 2, 3, 8] {
                program("poc.cpp").by(llvm).on(pes, "all").over(network).passes();
            }
        }
    }
}

#[test]
fn runs_as_one_pe_with_no_launcher() {
    program("poc.cpp").on(0, "all").passes();
}
