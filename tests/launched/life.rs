//! Starts, waits and ends, as the programs and the job scripts of users make them.

use std::path::Path;

use crate::harness::*;

fn life(pes: usize, steps: &str) -> Job {
    program("life.c").on(pes, steps).capped()
}

/// The steps that start symmap on OpenSHMEM, and on MPI.
const STARTS: [&str; 2] = ["start", "end_mpi_in_a_handler start_mpi start"];

/// Orders of life.c in which the clean-up comes late, and was arranged early.
pub const LATE_CLEAN_UPS: [&str; 7] = [
    "clean_up_in_a_handler start use",
    "clean_up_in_a_destructor start use",
    "end_mpi_in_a_handler clean_up_in_a_handler start_mpi start use",
    "end_mpi_in_a_handler clean_up_in_a_handler start start_mpi use",
    "start_mpi clean_up_in_mpi_finalize start use end_mpi",
    "start_mpi start clean_up_in_mpi_finalize use end_mpi",
    "start start_mpi clean_up_in_mpi_finalize use end_mpi",
];

#[test]
fn an_exit_handler_a_destructor_or_a_callback_may_use_symmap_and_end_it() {
    for steps in LATE_CLEAN_UPS {
        life(2, steps).passes().prints("PE 0 has cleaned up").prints("PE 1 has cleaned up");
    }
}

#[test]
fn a_library_s_start_on_another_thread_leaves_the_program_s_maps_symmetric() {
    life(2, "start nest_a_start_on_another_thread use end").passes();
}

#[test]
fn a_start_fails_on_every_pe_if_one_has_no_device() {
    life(3, "start_mpi fail_to_start_everywhere end_mpi").env_on(1, "OMP_TARGET_OFFLOAD=disabled").passes();
}

#[test]
fn it_is_too_late_to_disable_the_hook_in_main() {
    life(1, "disable_the_hook start").run().fails().says(&["SYMMAP_DISABLE has got hook since the program started"]);
}

/// Demands that the job ends, in whatever way, with its output written.
fn ends_after_a_signal(job: Job) -> Outcome {
    let outcome = job.run().never_says("time limit for job execution").never_says("Segmentation fault");
    outcome.prints("PE 0 has written this").prints("PE 1 has written this")
}

#[test]
fn an_exit_from_a_signal_handler_ends_the_job_in_the_runtime_s_own_work() {
    for build in [program("life.c"), crate::gcc::gcc("life.c")] {
        ends_after_a_signal(build.on(2, "start exit_on_a_signal copy_for_ever").capped());
    }
}

#[test]
fn the_heap_is_closed_to_other_users() {
    let outcome = life(2, "start check_the_heap_s_segment use end").passes();
    assert_eq!(outcome.stdout, "the heap's mode is 600\n".repeat(2));
}

#[test]
fn a_kernel_loses_no_store_to_a_finalize() {
    for start in STARTS {
        life(2, &format!("{start} end_beside_a_kernel")).passes();
    }
}

#[test]
fn a_process_ends_with_its_last_thread() {
    for steps in ["start use end leave_main", "start_mpi start use end end_mpi leave_main"] {
        life(2, steps).passes().prints("PE 1 has outlived main");
    }
}

#[test]
fn polling_with_a_quiet_lets_a_send_complete() {
    for start in ["start start_mpi", "start_mpi start"] {
        life(2, &format!("{start} poll_during_a_send end end_mpi")).passes();
    }
}

#[test]
fn a_pe_that_leaves_a_meeting_strands_no_other() {
    let job = life(3, "start meet_and_then_block end").over(Network::Tcp);
    job.set("FOLDER", scratch("meetings")).passes();
}

#[test]
fn the_environment_is_left_as_it_is() {
    // Open MPI's own start does change it, so this counts only the calls that come from libsymmap.
    let watcher = program("watch_environment.c").shared().build();
    for start in STARTS {
        life(2, &format!("{start} use end")).preloading(&watcher).passes().prints("a library has changed it");
    }
}

#[test]
fn a_start_on_some_ranks_is_reported_and_ended() {
    for steps in ["start_mpi only_rank_0_starts", "only_rank_0_goes_on start"] {
        let outcome = life(2, steps).env("SYMMAP_WARN_AFTER=0.5 SYMMAP_TIMEOUT=1").run().fails();
        outcome
            .says(&["PE 0: warning: has waited 0.5 s for the other PEs in symmap_init", "SYMMAP_TIMEOUT ends the job"]);
    }
}

#[test]
fn an_error_ends_the_job_though_a_thread_waits_for_input() {
    let outcome = life(2, "start fail_beside_a_reader").run().fails();
    outcome.says(&["error in symmap_putmem"]).prints("this waits in a buffer");
}

fn a_stuck_signal_wait_gives_both_values_and_the_caller_and_leaves_a_trace() {
    let path = scratch("ended trace").join("trace.json");
    let job = life(2, "start use last_waits_in_vain").env("SYMMAP_TIMEOUT=4").set("SYMMAP_TRACE", &path);
    let outcome = job.run().fails().says(&["PE 1: error", "to be >= 7, and it is 6. The wait was called from life+0x"]);
    let offset = outcome.stderr.split("life+").nth(1).unwrap().split([',', '.']).next().unwrap();
    let place = output_of(
        std::process::Command::new("llvm-addr2line-22").args(["-f", offset, "-e"]).arg(program("life.c").build()),
    );
    assert!(place.starts_with("last_waits_in_vain"), "{place}");

    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let has = |pe, name| {
        let events = trace["traceEvents"].as_array().unwrap();
        events.iter().any(|event| event["pid"] == pe && event.to_string().contains(name))
    };
    assert!(has(0, "barrier") && has(1, "barrier") && has(1, "to be >= 7") && !has(0, "to be >= 7"), "{trace}");
}
on_each_build!(a_stuck_signal_wait_gives_both_values_and_the_caller_and_leaves_a_trace);

#[test]
fn a_failed_allocation_names_the_program_s_call() {
    let outcome = life(1, "start use allocate_on_another_device").run().fails();
    outcome.says(&["in omp_target_alloc"]).never_says("shmem_partition_malloc");
}

#[test]
fn a_trace_that_is_switched_off_makes_no_file() {
    for (value, files) in [("0", &[][..]), (" OFF ", &[]), ("none", &[]), ("1", &["symmap-trace.json"])] {
        let folder = scratch("trace switch");
        life(1, "start end").set("SYMMAP_TRACE", value).under(&["env", "-C", folder.to_str().unwrap()]).passes();
        assert_eq!(names_in(&folder), files);
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_limit_on_addresses_is_held_against_all_the_heaps_that_a_pe_maps() {
    // The cap is 16 GiB, and on two PEs OpenSHMEM maps three heaps.
    let job = |size| life(2, "start use end").set("SYMMAP_HEAP_SIZE", size);
    job("6G").run().fails().says(&["the system refuses 18.", "ulimit -v"]);
    job("4G").passes();
}

mod matrix {
    use super::*;

    #[test]
    fn a_thread_needs_no_more_than_the_least_stack() {
        for start in STARTS {
            life(2, &format!("{start} use_on_a_small_stack end")).passes();
        }
    }

    #[test]
    fn an_exit_from_a_signal_handler_ends_the_job_in_any_collective_call() {
        for call in ["sum_for_ever", "use_for_ever"] {
            ends_after_a_signal(life(2, &format!("start exit_on_a_signal {call}")));
        }
        let outcome = ends_after_a_signal(life(2, "start exit_on_a_signal first_waits_in_a_barrier"));
        outcome.fails().says(&["signal handler"]);
        // MPI is the program's here, so nothing waits at the exit. The launcher must not kill the PE whose signal comes second.
        let on_mpi = life(2, "start_mpi start exit_on_a_signal sum_for_ever");
        ends_after_a_signal(on_mpi.env("OMPI_MCA_orte_allowed_exit_without_sync=1"));
        ends_after_a_signal(crate::gcc::gcc("life.c").on(2, "start exit_on_a_signal use_for_ever").capped());
    }

    #[test]
    fn an_exit_from_a_signal_handler_ends_the_job_in_any_wait() {
        for call in ["wait_for_a_signal", "exchange_for_ever"] {
            let job = life(2, &format!("start exit_on_a_signal {call}"));
            ends_after_a_signal(job.clone());
            ends_after_a_signal(job.over(Network::Tcp));
        }
    }

    #[test]
    fn a_slow_checkpoint_in_a_signal_handler_is_waited_for() {
        life(2, "start use checkpoint_between_calls").passes().prints("PE 1 has written its checkpoint");
    }

    #[test]
    fn a_rank_that_leaves_mpi_open_ends_the_job() {
        // Its exit pairs with the other's finalize, so it is the library's end that waits.
        let job = life(2, "start start_mpi last_leaves_mpi_open");
        job.run().fails().says(&["PE 1: error", "exited without MPI_Finalize"]);
    }

    #[test]
    fn a_stuck_pe_speaks_whatever_its_number() {
        let job =
            |steps| life(18, steps).env("SYMMAP_HEAP_SIZE=1M SYMMAP_WARN_AFTER=0").env_on(17, "SYMMAP_WARN_AFTER=0.3");
        job("start last_waits_for_a_late_signal end").run().succeeds().says(&["has waited 0.3 s for the signal"]);
        job("start last_is_early_for_a_barrier end")
            .run()
            .succeeds()
            .says(&["PE 17: warning", "for PE 0 in a barrier"]);
    }

    #[test]
    fn the_plugins_that_other_tests_leave_out_are_no_obstacle() {
        for start in STARTS {
            let mut job = life(2, &format!("{start} use end"));
            job.environment.retain(|(name, _)| {
                !["HWLOC_PLUGINS_PATH", "HWLOC_COMPONENTS", "OMPI_MCA_mtl"].contains(&name.as_str())
            });
            job.passes();
        }
    }

    #[test]
    fn an_unlimited_stack_is_no_obstacle() {
        for start in STARTS {
            life(2, &format!("{start} use end")).under(&["prlimit", "--stack=unlimited"]).passes();
        }
    }

    #[test]
    fn address_sanitizer_is_no_obstacle() {
        // Its shadow is terabytes of addresses, so the cap is its own. Open MPI leaks.
        let mut job = crate::gcc::gcc("life.c").flags("-fsanitize=address").on(2, "start use end");
        job.launcher.extend(words("--timeout 40"));
        job.env("ASAN_OPTIONS=detect_leaks=0:hard_rss_limit_mb=4000:disable_coredump=1").passes();
    }
}
