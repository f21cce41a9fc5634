//! What a job is told when its PEs disagree or fail.

use crate::harness::*;

fn disagree(pes: usize, case: &str) -> Job {
    program("disagree.c").on(pes, case)
}

/// The line of disagree.c that holds `text`, as messages name it.
fn place_of(text: &str) -> String {
    let source = std::fs::read_to_string(format!("{ROOT}/tests/programs/disagree.c")).unwrap();
    format!("(disagree.c:{})", source.lines().position(|line| line.ends_with(text)).unwrap() + 1)
}

const DIFFERENT_ITEMS: &str = "error on all 3 PEs: the PEs map different list items in the same construct";

#[test]
fn different_list_items_in_one_construct_are_an_error() {
    for network in BOTH_NETWORKS {
        let place = place_of("a[0 : n], b)");
        let sides = [format!("PE 0 maps `a[0:n]` {place}, 800 bytes"), format!("PE 2 maps `b` {place}, 800 bytes")];
        disagree(3, "first_item_is_empty").over(network).run().fails().says(&[
            DIFFERENT_ITEMS,
            &sides[0],
            &sides[1],
            "zero length",
        ]);
    }
    disagree(3, "last_item_is_empty").run().fails().says(&[DIFFERENT_ITEMS, "new in this construct: `a`, `b[0:n]`"]);
    disagree(3, "an_item_is_present").run().fails().says(&[
        DIFFERENT_ITEMS,
        "PE 0 maps `a`",
        "PE 2 maps `b`",
        "already present",
    ]);
}

#[test]
fn different_constructs_and_sizes_are_an_error_with_lines_and_else_one_warning() {
    let (case, headline) =
        ("different_constructs_and_sizes", "the PEs allocate different sizes from different constructs");
    let sides = [
        format!("PE 0 maps `a[0:n]` {}, 80 bytes", place_of("map(to : a[0 : n])")),
        format!("PE 2 maps `b[0:n]` {}, 160 bytes", place_of("map(to : b[0 : n])")),
    ];
    for network in BOTH_NETWORKS {
        disagree(3, case).over(network).run().fails().says(&[headline, &sides[0], &sides[1], "SYMMAP_SCOPE_LOCAL"]);
        let job = program("disagree.c").flags("-g0").on(3, case).over(network);
        job.run().succeeds().says_times(&format!("warning: {headline}"), 1).says(&["(disagree+0x", "160 bytes"]);
        job.env("SYMMAP_STRICT=yes").run().fails().says(&[headline]);
    }
}

#[test]
fn maps_from_different_constructs_of_equal_sizes_fail_at_once_only_if_strict() {
    for network in BOTH_NETWORKS {
        let job = disagree(2, "different_constructs_equal_sizes").over(network);
        job.passes();
        job.env("SYMMAP_STRICT=1").run().fails().says(&["which SYMMAP_STRICT forbids", "PE 0 maps `a", "PE 1 maps `b"]);
    }
}

#[test]
fn different_constructs_in_a_symmetric_scope_are_a_pair() {
    for network in BOTH_NETWORKS {
        disagree(2, "different_constructs_in_a_scope").over(network).env("SYMMAP_STRICT=1").passes();
    }
}

#[test]
fn a_finalize_or_a_barrier_against_an_allocation_is_an_error_at_once() {
    for network in BOTH_NETWORKS {
        disagree(3, "one_finalizes")
            .over(network)
            .run()
            .fails()
            .says(&["PE 0 maps `a[0:n]`", "PE 2 finalizes"])
            .never_says("waited");
    }
    disagree(3, "one_is_in_a_barrier").run().fails().says(&["PE 2 is in a barrier"]);
    disagree(3, "errors_can_return").passes();
}

#[test]
fn struct_members_that_cannot_line_up_are_an_error() {
    let outcome = disagree(2, "members_at_different_offsets").run().fails();
    outcome.says(&["the PEs map struct members at different offsets", "Map through a pointer to the struct"]);
}

#[test]
fn an_item_that_a_thread_maps_meanwhile_ends_the_job() {
    // On a busy machine the thread may come too late, and the job is then rightly fine.
    let mut runs = (0..10).map(|_| disagree(2, "a_thread_maps_an_item_meanwhile").run());
    let outcome = runs.find(|outcome| outcome.status != Some(0)).expect("the thread comes in time once").fails();
    outcome.says(&["PE 1: error: `b` (disagree.c:", "mapped or unmapped by another thread"]);
}

#[test]
fn each_waiter_warns_of_a_pe_that_does_not_come() {
    for network in BOTH_NETWORKS {
        let outcome = disagree(3, "one_is_late").env("SYMMAP_WARN_AFTER=0.4").over(network).run().succeeds();
        let outcome =
            outcome.says(&["PE 0: warning: has waited 0.4 s for", "PE 1: warning: has waited", "to allocate `a[0:n]`"]);
        let outcome = outcome.says_times("symmap_scope_begin(SYMMAP_SCOPE_LOCAL)", 2);
        let outcome = outcome.says_times("SYMMAP_SCOPE_ASYMMETRIC", 2);
        if network == Network::SharedMemory {
            outcome.says(&["PE 0: warning: has waited 0.4 s for PE 2"]);
        }
        disagree(2, "one_never_comes")
            .env("SYMMAP_TIMEOUT=1")
            .over(network)
            .run()
            .fails()
            .says(&["SYMMAP_TIMEOUT ends the job"]);
    }
    disagree(2, "no_signal_comes")
        .env("SYMMAP_TIMEOUT=1")
        .run()
        .fails()
        .says(&["PE 1: error: has waited 1 s for the signal at"]);
}

#[test]
fn a_failure_on_one_pe_ends_the_job_with_its_cause() {
    let on_one = |settings| disagree(3, "nothing").env_on(1, settings).run().fails();
    on_one("SYMMAP_HEAP_SIZE=2G").says(&["SYMMAP_HEAP_SIZE is not set on PE 0, but 2 GiB on PE 1"]);
    on_one("SYMMAP_STRICT=on").says(&["SYMMAP_STRICT is off on PE 0, but on on PE 1"]);
    on_one("SYMMAP_DEFAULT_SCOPE=symmetric").says(&["SYMMAP_DEFAULT_SCOPE is not set on PE 0, but symmetric on PE 1"]);
    on_one("SYMMAP_DISABLE=hook,p2p").says(&["SYMMAP_DISABLE is none on PE 0, but p2p,hook on PE 1"]);
    on_one("SYMMAP_TIMEOUT=soon").says(&["on PE 1, SYMMAP_TIMEOUT=\"soon\" is malformed"]);
    let limited = ["sh", "-c", r#"[ "$OMPI_COMM_WORLD_RANK" != 1 ] || ulimit -v 4000000; exec "$0" "$@""#];
    let job = disagree(3, "nothing").env("SYMMAP_HEAP_SIZE=6G").under(&limited);
    job.run().fails().says(&["PE 1: error in symmap_init: the system refuses 6.", "Lower SYMMAP_HEAP_SIZE"]);
    for network in BOTH_NETWORKS {
        disagree(3, "one_is_killed").over(network).run().fails().says(&["rank 2", "signal 9"]).never_says("waited");
    }
}

#[test]
fn bad_settings_are_named_once() {
    let with = |settings| disagree(3, "nothing").env(settings).run();
    with("SYMMAP_HEAP_SIZE=1,5G").fails().says_times("SYMMAP_HEAP_SIZE=\"1,5G\" is malformed. Set it to a size", 1);
    with("SHMEM_SYMMETRIC_PARTITION0=KIND=LIBOMP")
        .fails()
        .says(&["SHMEM_SYMMETRIC_PARTITION0=\"KIND=LIBOMP\" is malformed"]);
    with("SHMEM_SYMMETRIC_SIZE=lots").fails().says(&["SHMEM_SYMMETRIC_SIZE=\"lots\" is malformed"]);
    with("SYMMAP_HEAP_SIZE=9000T").fails().says(&["Lower SYMMAP_HEAP_SIZE"]);
    with("SYMMAP_TRACE=/no/such/folder/trace")
        .fails()
        .says(&["SYMMAP_TRACE=\"/no/such/folder/trace\" can't be written"]);
    with("SYMMAP_STRICKT=1")
        .succeeds()
        .says_times("SYMMAP_STRICKT is not a setting, and has no effect. Did you mean SYMMAP_STRICT?", 1);
}

fn unified_shared_memory_is_explained(llvm: Llvm) {
    let outcome = program("shared_memory.c").by(llvm).on(1, "").run().fails();
    outcome.says(&["warning: the program requires unified_shared_memory", "is not mapped: the program requires"]);
}
with_each_llvm!(unified_shared_memory_is_explained);

fn a_put_under_a_nowait_task_on_its_buffer_is_warned_of_once(llvm: Llvm) {
    let job = program("disagree.c").by(llvm).on(1, "put_before_taskwait");
    job.run().succeeds().says(&["`u[0:100]` (disagree.c:"]).says_times("put a taskwait before the call", 1);
    job.env("OTHER_BUFFER=1").passes();
}
with_each_llvm!(a_put_under_a_nowait_task_on_its_buffer_is_warned_of_once);

#[test]
fn that_warning_covers_every_kind_of_buffer_by_either_address() {
    for build in [program("disagree.c"), crate::gcc::gcc("disagree.c").flags("-Wno-unused-variable")] {
        // A symmetric map, an asymmetric map, a local map and a local block.
        for buffer in ["KIND=0 BY_DEVICE=1", "KIND=2", "KIND=4", "KIND=4 BY_DEVICE=1", "KIND=5 BY_DEVICE=1"] {
            let job = build.on(1, "start_before_taskwait").env(buffer);
            job.run().succeeds().says_times("put a taskwait before the call", 1);
        }
        build.on(1, "start_before_taskwait").env("KIND=4 IN_TIME=1").passes();
    }
}

#[test]
fn a_cancelled_nowait_task_is_not_run_in_the_place_of_a_later_one() {
    disagree(1, "a_task_is_cancelled").env("OMP_CANCELLATION=true LIBOMP_USE_HIDDEN_HELPER_TASK=0").passes();
}

#[test]
fn a_strict_job_hears_once_of_each_thing_that_a_gpu_would_refuse() {
    for build in [program("disagree.c"), crate::gcc::gcc("disagree.c").flags("-Wno-unused-variable")] {
        let job = build.on(1, "what_a_gpu_refuses");
        job.passes();
        job.env("SYMMAP_STRICT=1").run().succeeds().says_times("works on a CPU device, but a GPU would refuse it", 2);
    }
}

#[test]
fn a_runtime_that_can_be_neither_hooked_nor_asked_is_named() {
    for (file, name) in [("libnvomp.so", "NVHPC"), ("libcrayacc_amdgpu.so.1", "Cray"), ("rocm/libomptarget.so", "AMD")]
    {
        // Only its name matters here.
        let path = scratch("vendor").join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let soname = format!("-DALONE -Wl,-soname,{}", path.file_name().unwrap().display());
        std::fs::copy(program("foreign.c").shared().flags(&soname).build(), &path).unwrap();
        let job = program("mpi_orders.c").offload("-fopenmp");
        job.on(1, "start").preloading(&path).run().fails().says(&[
            "the OpenMP runtime of",
            name,
            file,
            "It lacks the routines",
        ]);
    }
}

mod matrix {
    use super::*;

    #[test]
    fn items_are_named_by_number_with_no_lines_from_llvm_19() {
        let without_lines = program("disagree.c").by(Llvm::V19).flags("-g0").on(3, "first_item_is_empty");
        without_lines.run().fails().says(&[
            DIFFERENT_ITEMS,
            "PE 0 maps list item 1 (disagree+0x",
            "PE 2 maps list item 2 (disagree+0x",
        ]);
    }

    #[test]
    fn a_large_job_does_not_repeat_itself() {
        let small_heap = "SYMMAP_HEAP_SIZE=1M SYMMAP_HEAP_SIZ=1";
        let outcome = disagree(20, "first_item_is_empty").env(small_heap).run().fails();
        outcome.says_times("different list items", 1).says_times("is not a setting", 1);
        let outcome = disagree(20, "one_is_late").env(small_heap).env("SYMMAP_WARN_AFTER=0.4").run().succeeds();
        let outcome = outcome.says(&["for PE 19 to allocate"]);
        assert!(outcome.stderr.matches("to allocate").count() <= 6, "{}", outcome.log);
        let outcome = program("refusals.c").on(20, "on_every_pe_the_job_ends").env(small_heap).run().fails();
        assert!((1..=8).contains(&outcome.stderr.matches("is not mapped").count()), "{}", outcome.log);
    }
}
