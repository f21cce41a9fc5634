//! The symmetric heap over OpenSHMEM, from its start to the end of the process.

use crate::harness::*;

const PLACEMENT: &str = "uneven_sizes partly_mapped_structs different_sections_of_one_member mappers \
    a_source_on_another_device_is_its_device_copy frees_never_wait \
    a_late_put_never_lands_in_a_new_buffer kernels_and_threads_stay_local scopes_nest";

fn blocks_have_the_same_offsets_on_every_pe(llvm: Llvm, pes_on_a_node: usize, pes_on_tcp: usize) {
    program("heap.c").by(llvm).on(pes_on_a_node, PLACEMENT).passes();
    program("heap.c").by(llvm).on(pes_on_tcp, PLACEMENT).over(Network::Tcp).passes();
}
variants!(blocks_have_the_same_offsets_on_every_pe:
    on_3_and_2_pes(Llvm::V22, 3, 2);
    matrix: on_8_and_3_pes(Llvm::V22, 8, 3), on_1_and_8_pes(Llvm::V22, 1, 8), with_llvm_19(Llvm::V19, 3, 2)
);

#[test]
fn a_library_s_start_and_finalize_nest_in_the_program_s() {
    program("lifetime.cpp").on(2, "a_library_comes_and_goes").passes();
}

#[test]
fn an_error_after_the_finalize_ends_the_job_cleanly() {
    let outcome = program("lifetime.cpp").on(2, "a_barrier_after_the_finalize").run().fails();
    assert_eq!(outcome.says(&["error in symmap_barrier_all: symmap is already finalized"]).status, Some(1));
}

#[test]
fn symmetry_can_be_opt_in() {
    program("heap.c").on(2, "scopes_nest").env("SYMMAP_DEFAULT_SCOPE=local").passes();
}

#[test]
fn blocks_may_be_larger_than_4_gib() {
    for network in BOTH_NETWORKS {
        program("heap.c").on(2, "blocks_above_4_gib").env("SYMMAP_HEAP_SIZE=5G").over(network).passes();
    }
}

#[test]
fn a_full_heap_names_the_request_and_the_setting() {
    program("heap.c").on(3, "a_full_heap_gives_null_and_recovers").env("SYMMAP_HEAP_SIZE=1M").passes();
    for network in BOTH_NETWORKS {
        let outcome = program("heap.c").on(3, "a_full_heap_ends_a_map").env("SYMMAP_HEAP_SIZE=1M").over(network).run();
        outcome.fails().says(&["error on all 3 PEs: can't allocate `u[0:n]` (heap.c:"]).says_times(
            "2 MiB asked, the largest free block is 1 MiB of 1 MiB. Raise SYMMAP_HEAP_SIZE to at least 2M.",
            1,
        );
    }
}

#[test]
fn a_second_device_is_an_error_on_every_pe() {
    let outcome = program("heap.c").on(3, "a_second_device_is_an_error").run().fails();
    outcome.says(&["on all 3 PEs: on PE 1, `b` (heap.c:", "is for device 3, but the symmetric heap is on device 1"]);
}

#[test]
fn the_program_keeps_the_openshmem_heap_that_it_asked_for() {
    for settings in
        ["OWN_MIB=250", "OWN_MIB=700 SHMEM_SYMMETRIC_SIZE=0.7g", "OWN_MIB=700 SHMEM_SYMMETRIC_HEAP_SIZE=720M"]
    {
        program("heap.c").on(2, "the_program_keeps_its_own_heap").env(settings).passes();
    }
}

fn every_job_exits_with_0(pes: usize, network: Network) {
    for case in [
        "a_destructor_copies_back_after_the_finalize",
        "no_finalize",
        "a_region_encloses_shmem_finalize",
        "openshmem_outlives_symmap",
        "a_forked_child_is_no_pe",
    ] {
        program("lifetime.cpp").on(pes, case).over(network).passes();
    }
}
variants!(every_job_exits_with_0:
    on_a_node(3, Network::SharedMemory);
    matrix: with_no_launcher(0, Network::SharedMemory), on_tcp(2, Network::Tcp)
);

#[test]
fn a_global_exit_with_0_ends_the_job_with_0() {
    program("lifetime.cpp").on(2, "global_exit_with_0").passes();
}

#[test]
fn the_user_s_own_open_mpi_settings_stand() {
    for setting in ["OMPI_MCA_memory=patcher", "OMPI_MCA_memory=^patcher"] {
        program("lifetime.cpp").on(2, "no_finalize").env(setting).passes();
    }
}

#[test]
fn a_failing_exit_waits_for_no_pe() {
    assert_eq!(program("lifetime.cpp").on(2, "one_pe_exits_with_7").run().status, Some(7));
}

mod matrix {
    use super::*;

    #[test]
    fn threads_that_share_a_map_get_its_live_device_address() {
        for llvm in [Llvm::V19, Llvm::V22] {
            program("heap.c").by(llvm).on(1, "threads_share_a_map").passes();
        }
    }
}
