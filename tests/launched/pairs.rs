//! PEs that could pair the wrong buffers either don't, or are told.

use crate::fortran::gfortran;
use crate::gcc::gcc;
use crate::harness::*;

fn all_compilers() -> [Build; 3] {
    [program("pairs.c"), program("pairs.c").by(Llvm::V19), gcc("pairs.c")]
}

#[test]
fn valid_programs_neither_hang_nor_are_warned() {
    let cases = "all_lack_the_same_species one_looks_pointers_up all_grow_the_same_vector \
        one_maps_members_that_point_to_present_data pointers_are_data_only_in_an_array a_thread_goes_on_while_a_map_waits";
    for build in all_compilers() {
        build.on(2, cases).env("SYMMAP_STRICT=1").passes();
    }
}

#[test]
fn an_item_that_is_empty_on_some_pes_is_named_once_and_under_strict_is_an_error() {
    for (build, name) in
        all_compilers().into_iter().zip(["`species[0:counts[s]]`", "`species[0:counts[s]]`", "list item 1"])
    {
        let job = build.on(2, "each_lacks_another_species each_lacks_another_species");
        let parts = [name, "was empty on PE 0, but not on PE 1", "Map at least one element"];
        job.run().succeeds().says(&parts).says_times("warning", 1);
        job.env("SYMMAP_STRICT=1").run().fails().says(&parts);
        build.on(2, "each_lacks_the_halo_at_its_edge").run().succeeds().says(&["was empty on PE 0"]);
        build.on(2, "one_lacks_the_last_species").run().fails().says(&["PE 0 finalizes", "was empty on PE 0"]);
    }
}

#[test]
fn a_symmetric_scope_in_a_single_works_with_clang_and_is_told_of_with_gcc() {
    let told = ["is local in spite of its symmetric scope", "omp masked"];
    for llvm in BOTH_LLVMS {
        program("pairs.c").by(llvm).on(2, "another_thread_wins_each_single").passes();
    }
    gcc("pairs.c").on(2, "another_thread_wins_each_single").run().succeeds().says(&told);
    program("pairs.c").on(2, "every_thread_opens_a_scope").run().succeeds().says(&told).says(&["`own` (pairs.c:"]);
    program("pairs.c").on(2, "a_scope_encloses_the_team").run().succeeds().says(&told);
    program("pairs.c")
        .on(2, "singles_run_in_another_order")
        .run()
        .succeeds()
        .says(&["different constructs in a single"]);
}

#[test]
fn lists_from_different_compilers_are_warned_of() {
    // PE 1 runs `other`.
    let beside = |first: Build, other: &Build, case| {
        let script = r#"[ "$OMPI_COMM_WORLD_RANK" = 0 ] && exec "$0" "$@"; exec "$OTHER" "$@""#;
        first.on(2, case).under(&["sh", "-c", script]).set("OTHER", other.build())
    };
    let (by_gcc, by_gfortran) = (gcc("pairs.c"), gfortran("gfortran", "tests/programs/two_items.f90"));
    for (first, other) in [(program("pairs.c"), &by_gcc), (by_gcc.clone(), &by_gfortran)] {
        let outcome = beside(first, other, "two_items_in_a_directive").run().succeeds();
        outcome.says(&["from code of different compilers", "a directive of its own"]);
    }
    beside(program("pairs.c"), &by_gcc, "a_directive_for_each_item").passes();
}

#[test]
fn vectors_that_grow_apart_are_warned_of() {
    for build in all_compilers() {
        build.on(2, "each_grows_another_vector").run().succeeds().says(&["containers grow through one allocator"]);
    }
}

#[test]
fn the_heap_size_that_is_advised_holds_the_whole_construct() {
    for build in all_compilers() {
        let job = build.on(2, "four_items_of_2_mib");
        job.clone().env("SYMMAP_HEAP_SIZE=4M").run().fails().says(&["Raise SYMMAP_HEAP_SIZE to at least 9M."]);
        job.env("SYMMAP_HEAP_SIZE=9M").passes();
    }
}
