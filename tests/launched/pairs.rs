//! PEs that could pair the wrong buffers either don't, or are told.

use crate::fortran::gfortran;
use crate::gcc::gcc;
use crate::harness::*;

/// Demands that the buffers of `case` serve exchanges and references, and that a put into one is an error with all of `parts`.
#[track_caller]
fn is_doubted(build: &Build, case: &str, parts: &[&str]) {
    let unharmed = "every_remote_use_is_refused an_exchange_and_a_reference_work later_maps_are_sound";
    build.on(2, &format!("{case} {unharmed}")).checked().passes();
    build.on(2, &format!("{case} put")).run().fails().says(&["error in symmap_putmem"]).says(parts);
    build.on(2, case).env("SYMMAP_STRICT=1").run().fails().says(&["on all 2 PEs"]);
}

fn valid_programs_neither_hang_nor_are_warned(build: Build) {
    let cases = "all_lack_the_same_species one_looks_pointers_up all_grow_the_same_vector \
        one_maps_members_that_point_to_present_data pointers_are_data_only_in_an_array each_unmaps_another_small_item \
        one_construct_is_inlined_twice a_thread_goes_on_while_a_map_waits";
    build.on(2, cases).env("SYMMAP_STRICT=1").passes();
    build.on(2, "each_unmaps_another_buffer_after_a_barrier").env("SYMMAP_STRICT=1").passes();
    build.on(2, "the_pes_group_their_items_differently").passes();
}
with_each_c_compiler!(valid_programs_neither_hang_nor_are_warned, "pairs.c");

fn buffers_are_doubted_after_an_item_that_is_empty_on_some_pes(build: Build) {
    let name = if build.compiler == "gcc" { "list item 1" } else { "`species[0:counts[s]]`" };
    is_doubted(
        &build,
        "each_lacks_another_species",
        &[name, "was empty on PE 0, but not on PE 1", "Map at least one element"],
    );
    is_doubted(&build, "each_lacks_the_halo_at_its_edge", &["was empty on PE 0"]);
    build.on(2, "one_lacks_the_last_species").run().fails().says(&["PE 0 finalizes", "was empty on PE 0"]);
}
with_each_c_compiler!(buffers_are_doubted_after_an_item_that_is_empty_on_some_pes, "pairs.c");

const UNDER_AN_IF: &str = "each_maps_only_the_halo_that_it_has";
const DIFFERENT_CONSTRUCTS: &str = "the PEs map different items, from different constructs";

fn maps_under_an_if_are_doubted_unless_a_scope_pairs_them(build: Build) {
    is_doubted(
        &build,
        UNDER_AN_IF,
        &[DIFFERENT_CONSTRUCTS, "SYMMAP_SCOPE_ASYMMETRIC", "symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC)"],
    );
    is_doubted(&build, &format!("{UNDER_AN_IF}_of_any_length"), &[DIFFERENT_CONSTRUCTS, "(pairs.c:"]);
    build.on(2, "a_scope_says_that_two_constructs_are_a_pair").env("SYMMAP_STRICT=1").passes();
    build
        .flags("-DWITH_OPENSHMEM")
        .on(2, UNDER_AN_IF)
        .run()
        .fails()
        .says(&["error on all 2 PEs", DIFFERENT_CONSTRUCTS]);
}
with_each_c_compiler!(maps_under_an_if_are_doubted_unless_a_scope_pairs_them, "pairs.c");

fn a_map_s_data_is_there_on_every_pe_when_it_returns(build: Build) {
    for network in BOTH_NETWORKS {
        build.on(2, "a_map_s_data_is_there_when_it_returns").over(network).passes();
    }
}
with_each_c_compiler!(a_map_s_data_is_there_on_every_pe_when_it_returns, "pairs.c");

fn a_symmetric_scope_in_a_single_works_with_clang(llvm: Llvm) {
    program("pairs.c").by(llvm).on(2, "another_thread_wins_each_single").passes();
}
with_each_llvm!(a_symmetric_scope_in_a_single_works_with_clang);

#[test]
fn a_symmetric_scope_that_cannot_work_in_a_parallel_region_is_told_of() {
    let told = ["is local in spite of its symmetric scope", "omp masked"];
    gcc("pairs.c").on(2, "another_thread_wins_each_single").run().succeeds().says(&told);
    program("pairs.c").on(2, "every_thread_opens_a_scope").run().succeeds().says(&told).says(&["`own` (pairs.c:"]);
    program("pairs.c").on(2, "a_scope_encloses_the_team").run().succeeds().says(&told);
    is_doubted(&program("pairs.c"), "singles_run_in_another_order", &["different constructs in a single"]);
}

#[test]
fn lists_from_different_compilers_are_doubted() {
    // PE 1 runs `other`.
    let beside = |first: Build, other: &Build, case| {
        let script = r#"[ "$OMPI_COMM_WORLD_RANK" = 0 ] && exec "$0" "$@"; exec "$OTHER" "$@""#;
        first.on(2, case).under(&["sh", "-c", script]).set("OTHER", other.build())
    };
    let (by_gcc, by_gfortran) = (gcc("pairs.c"), gfortran("tests/programs/two_items.f90"));
    for (first, other) in [(program("pairs.c"), &by_gcc), (by_gcc.clone(), &by_gfortran)] {
        let outcome = beside(first, other, "two_items_in_a_directive put").run().fails();
        outcome.says(&["from code of different compilers", "a directive of its own"]);
    }
    beside(program("pairs.c"), &by_gcc, "a_directive_for_each_item").passes();
}

fn vectors_that_grow_apart_are_doubted(build: Build) {
    is_doubted(&build, "each_grows_another_vector", &["containers grow through one allocator"]);
}
with_each_c_compiler!(vectors_that_grow_apart_are_doubted, "pairs.c");

fn the_heap_size_that_is_advised_holds_the_whole_construct(build: Build) {
    let job = build.on(2, "four_items_of_2_mib");
    job.clone().env("SYMMAP_HEAP_SIZE=4M").run().fails().says(&["Raise SYMMAP_HEAP_SIZE to at least 9M."]);
    job.env("SYMMAP_HEAP_SIZE=9M").passes();
}
with_each_c_compiler!(the_heap_size_that_is_advised_holds_the_whole_construct, "pairs.c");

mod matrix {
    use super::*;

    #[test]
    fn maps_under_an_if_are_told_apart_with_optimisation_and_without_names() {
        is_doubted(&gcc("pairs.c").flags("-g0 -O2"), UNDER_AN_IF, &[DIFFERENT_CONSTRUCTS, "(pairs+0x"]);
        is_doubted(&gcc("pairs.c").flags("-O2"), &format!("{UNDER_AN_IF}_of_any_length"), &[DIFFERENT_CONSTRUCTS]);
        program("pairs.c").on(2, "two_constructs_map_one_name").passes();
        let without_names = program("pairs.c").flags("-g0").on(2, &format!("{UNDER_AN_IF} put")).run().succeeds();
        without_names.says_times("warning: the PEs map from different constructs", 1);
    }
}
