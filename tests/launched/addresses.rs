//! What an address means, which frees are refused, and what a forked child can do.

use crate::gcc::gcc;
use crate::harness::*;

fn no_look_up_outlives_what_it_describes_or_overruns_a_global(build: Build) {
    let cases = "a_kernel_s_own_copy_never_counts a_kernel_s_copy_counts_while_a_data_construct_keeps_it \
        an_association_counts_until_it_ends a_range_may_be_associated_with_itself \
        a_put_from_plain_memory_never_asks_the_runtime a_global_has_its_own_size";
    build.on(2, cases).passes();
}
with_each_c_compiler!(no_look_up_outlives_what_it_describes_or_overruns_a_global, "addresses.c");

fn the_table_of_indirect_functions_is_no_list_item(llvm: Llvm) {
    let library = Build { libraries: Vec::new(), ..program("indirect.c").by(llvm) };
    let library = library.flags("-shared -fPIC -fopenmp-version=52").build();
    program("addresses.c").by(llvm).on(2, "a_late_library_s_table_is_no_list_item").set("LIBRARY", library).passes();
}
with_each_llvm!(the_table_of_indirect_functions_is_no_list_item);

#[test]
fn symmap_at_reaches_into_a_larger_peer_and_strict_warns_of_an_index_that_might() {
    for network in BOTH_NETWORKS {
        let job = |way| program("larger_peer.c").on(2, way).over(network);
        job("at").env("SYMMAP_STRICT=1").passes();
        job("index").passes();
        let outcome = job("index").env("SYMMAP_STRICT=1").run().succeeds().says_times("symmap_at", 1);
        outcome.says(&["lies in `solution[0:1000]`", "4000 bytes from the start of `inbox[0:n]`"]);
    }
}

fn a_wrong_free_is_refused_and_changes_nothing(build: Build) {
    build.on(2, "refusals_change_nothing").passes();
    build.on(1, "twice").run().fails().says(&["error in omp_target_free", "already freed. Free it once."]);
}
with_each_c_compiler!(a_wrong_free_is_refused_and_changes_nothing, "frees.c");

#[test]
fn a_forked_child_never_touches_its_parent_s_buffers() {
    for (build, network) in [(program("frees.c"), Network::SharedMemory), (gcc("frees.c"), Network::Tcp)] {
        let job = build
            .on(2, "children_are_no_pes a_child_keeps_what_was_there_at_the_fork a_child_after_the_finalize")
            .over(network)
            .under(&["prlimit", "--as=8000000000"]);
        job.run().succeeds().says_times("error in symmap_putmem: this process is a forked child", 2);
        build.on(2, "a_child_of_a_large_heap").capped().run().succeeds().says_times("too large to copy", 4);
    }
}
