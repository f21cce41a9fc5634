//! Asymmetric maps, and references.

use crate::gcc::gcc;
use crate::gpu::on_driver;
use crate::harness::*;
use crate::hosts::on_two_hosts;
use crate::mpi::over_tcp;

const MAPS: &str = "any_thread_maps_alone a_scope_follows_its_nowait_maps symmetric_maps_between_them_still_pair \
    structs_and_blocks_are_asymmetric_too only_a_reference_names_a_peer_s_buffer a_forked_child_has_its_own_copy";

/// The cases of references.c that must pass on every transport.
pub const REFERENCES: &str = "they_travel_by_any_means a_signal_follows_a_put a_bad_one_writes_nothing \
    a_stale_one_fails_after_a_barrier a_stale_one_fails_after_any_collective_call there_may_be_many";

/// Its heap is a small part of what it maps in all.
pub fn with_no_meetings(job: Job) -> Job {
    job.arguments(["a_stale_one_never_reaches_another_buffer"]).env("SYMMAP_HEAP_SIZE=4M")
}

fn asymmetric_maps_involve_no_other_pe(build: Build) {
    build.on(3, &format!("an_exchange_copies_straight_across {MAPS}")).passes();
}
with_each_c_compiler!(asymmetric_maps_involve_no_other_pe, "asymmetric.c");

#[test]
fn the_same_holds_over_mpi_on_tcp_and_with_no_helper_threads() {
    program("asymmetric.c").flags("-DWITH_MPI").on(2, &format!("an_exchange_copies_straight_across {MAPS}")).passes();
    program("asymmetric.c").on(2, MAPS).over(Network::Tcp).passes();
    program("asymmetric.c").on(2, MAPS).env("LIBOMP_USE_HIDDEN_HELPER_TASK=0").passes();
}

#[test]
fn a_size_that_is_set_limits_both_kinds_together() {
    for build in [program("asymmetric.c"), gcc("asymmetric.c")] {
        build.on(3, "a_map_with_no_room_is_local").env("SYMMAP_HEAP_SIZE=4M").passes();
    }
}

#[test]
fn the_variable_overrides_the_program_s_default_scope() {
    program("asymmetric.c").on(2, "the_variable_wins").set("SYMMAP_DEFAULT_SCOPE", " Symmetric ").passes();
}

#[test]
fn references_reach_their_buffers_and_no_other_on_a_node() {
    let cases = format!("{REFERENCES} a_stale_one_fails_at_once");
    for (build, pes) in
        [(program("references.c"), 0), (program("references.c").flags("-DWITH_MPI"), 3), (gcc("references.c"), 2)]
    {
        build.on(pes, &cases).passes();
    }
    let dirt = program("dirty_windows.c").shared().build();
    with_no_meetings(program("references.c").on(3, &cases)).preloading(&dirt).passes();
}

#[test]
fn references_work_on_tcp() {
    with_no_meetings(program("references.c").on(2, REFERENCES)).over(Network::Tcp).passes();
    program("references.c").on(2, "a_stale_one_fails_at_once").env("SYMMAP_STRICT=1").over(Network::Tcp).passes();
}

#[test]
fn references_work_on_the_stand_in_gpu() {
    with_no_meetings(on_driver("references.c", 2, &format!("{REFERENCES} a_stale_one_fails_at_once"))).passes();
}

fn fortran_has_references(build: Build) {
    build.on(3, "").passes();
}
with_each_fortran_compiler!(fortran_has_references, "tests/programs/references.f90");

#[test]
fn safe_rust_has_references() {
    let job = |pes| Job::new(rust_example("rust_references"), pes);
    for job in [job(0), job(3), job(2).over(Network::Tcp)] {
        job.passes();
    }
}

mod matrix {
    use super::*;

    #[test]
    fn an_unmap_may_race_with_a_put_through_a_reference() {
        program("references.c").on(2, "an_unmap_may_race_with_a_put").passes();
    }

    #[test]
    fn the_number_of_references_has_a_limit() {
        program("references.c").on(1, "their_number_has_a_limit").passes();
    }

    #[test]
    fn threads_may_share_an_asymmetric_map() {
        for build in [program("asymmetric.c"), gcc("asymmetric.c")] {
            build.on(1, "threads_share_a_map").passes();
        }
    }

    #[test]
    fn references_need_no_membarrier() {
        let refusal = program("no_membarrier.c").build().display().to_string();
        let cases = format!("{REFERENCES} a_stale_one_fails_at_once an_unmap_may_race_with_a_put");
        program("references.c").on(2, &cases).under(&[&refusal]).passes();
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn references_work_on_two_hosts() {
        on_two_hosts(with_no_meetings(program("references.c").on(3, REFERENCES))).passes();
        on_two_hosts(over_tcp(with_no_meetings(program("references.c").flags("-DWITH_MPI").on(3, REFERENCES))))
            .passes();
    }
}
