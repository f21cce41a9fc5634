//! Exchanges, collective calls on data, batched updates and typed atomics.

use serde_json::Value;

use crate::gpu::on_driver;
use crate::harness::*;
use crate::hosts::on_two_hosts;
use crate::mpi::over_tcp;

/// The programs whose every case must pass on every transport.
pub const CONTRACT: [&str; 2] = ["exchange.c", "collectives.c"];

const MISTAKES: &str = "bad_pieces bad_partners overlaps calls_out_of_turn buffers_that_have_gone \
    pieces_in_a_block_of_a_memory_kind";

/// MPI's messages take TCP too.
fn far(job: Job) -> Job {
    job.over(Network::Tcp).env("OMPI_MCA_btl=self,tcp")
}

fn exchanges_and_collectives_keep_their_promises_on_a_node(pes: usize) {
    for name in CONTRACT {
        program(name).on(pes, "all").passes();
    }
}
variants!(exchanges_and_collectives_keep_their_promises_on_a_node:
    with_no_launcher(0), on_2_pes(2);
    matrix: on_5_pes(5)
);

#[test]
fn exchanges_and_collectives_keep_their_promises_over_mpi() {
    for name in CONTRACT {
        program(name).flags("-DWITH_MPI").on(4, "all").checked().passes();
    }
}

#[test]
fn exchanges_keep_their_promises_under_gcc() {
    crate::gcc::gcc("exchange.c").on(2, "all").passes();
}

#[test]
fn exchanges_and_collectives_keep_their_promises_on_tcp() {
    for name in CONTRACT {
        far(program(name).on(2, "all")).passes();
        program(name).on(3, "all").over(Network::Tcp).checked().passes();
    }
}

#[test]
#[ignore = "needs namespaces"]
fn near_and_far_peers_mix_on_two_hosts() {
    for name in CONTRACT {
        on_two_hosts(program(name).on(3, "all")).passes();
    }
}

#[test]
fn they_work_on_the_stand_in_gpu() {
    let on_gpu = |name, cases| on_driver(name, 2, cases);
    for name in CONTRACT {
        on_gpu(name, "all").passes();
    }
    on_gpu("exchange_mistakes.c", MISTAKES).passes();
}

#[test]
fn each_mistake_with_an_exchange_has_its_own_error() {
    let job = program("exchange_mistakes.c").on(3, MISTAKES);
    job.clone().checked().passes();
    far(job).passes();
    let job = program("exchange_mistakes.c").on(2, "no_room_for_staging").env("SYMMAP_HEAP_SIZE=4M");
    job.run().fails().says(&["an exchange's staging memory", "Raise SYMMAP_HEAP_SIZE to at least 9M"]);
}

#[test]
fn a_stuck_wait_names_the_missing_neighbour() {
    let stuck =
        |case| program("exchange_mistakes.c").on(3, case).capped().env("SYMMAP_WARN_AFTER=0.5 SYMMAP_TIMEOUT=4");
    for job in ["the_last_never_starts", "the_others_test_in_vain"].map(stuck) {
        for job in [job.clone(), far(job)] {
            let warning = "PE 0: warning: has waited 0.5 s for PE 2 in exchange 1. The wait was called from";
            job.run().fails().says(&[warning, "SYMMAP_TIMEOUT ends the job"]);
        }
    }
}

#[test]
fn an_exchange_that_is_under_way_keeps_its_buffers() {
    let ends = "unmap_a_symmetric_buffer unmap_an_asymmetric_buffer unmap_a_local_buffer free_an_asymmetric_block \
        free_a_local_block";
    let cure = "is under way. Call symmap_exchange_wait() first";
    for build in [program("under_way.c"), crate::gcc::gcc("under_way.c")] {
        let returning = build.on(2, &format!("{ends} free_a_block_of_a_kind finalize")).env("ERRORS_RETURN=1");
        for job in [returning.clone().checked(), far(returning.clone()), returning.env("WITH_BASE=1")] {
            job.passes();
        }
        for case in ends.split_whitespace() {
            build.on(2, case).capped().run().fails().says(&["PE 0: error", cure]);
        }
        build
            .on(2, "unmap_an_asymmetric_buffer")
            .env("WITH_BASE=1")
            .capped()
            .run()
            .fails()
            .says(&["PE 0: error", cure]);
        build
            .on(2, "finalize")
            .capped()
            .run()
            .fails()
            .says(&["PE 0: error", "exchange 1 is under way at the finalize"]);
    }
    on_driver("under_way.c", 2, ends).env("ERRORS_RETURN=1").passes();
}

#[test]
fn short_rows_do_not_cost_a_message_each() {
    far(program("rows.c").on(3, "")).passes();
}

fn events_of(job: Job, name: &str) -> (Outcome, Vec<Value>) {
    let path = scratch(name).join("trace.json");
    let outcome = job.set("SYMMAP_TRACE", &path).run().succeeds();
    let mut trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    (outcome, std::mem::take(trace["traceEvents"].as_array_mut().unwrap()))
}

#[test]
fn statistics_and_the_trace_cover_them() {
    // Each PE sends 1 MiB by the exchange, and PE 0 a quarter of that by the broadcast.
    let job = program("commit_cost.c").on(2, "").env("SYMMAP_STATS=1");
    far(job.clone()).run().succeeds().says(&["mark: 0 bytes", "0 bytes by shared memory, 2.25 MiB by the network"]);
    let (outcome, events) = events_of(job, "pattern trace");
    outcome.says(&["high-water mark: 256.75 KiB", "2.25 MiB by shared memory"]);
    let names = ["symmap_exchange_commit", "exchange start", "exchange wait", "symmap_allreduce", "symmap_broadcast"];
    assert_eq!(names.map(|name| events.iter().filter(|event| event["name"] == name).count()), [2, 16, 16, 2, 2]);
}

fn fortran_passes_sections_as_they_are(build: Build) {
    build.on(3, "").passes();
}
with_each_fortran_compiler!(fortran_passes_sections_as_they_are, "tests/programs/patterns.f90");

#[test]
fn safe_rust_has_them_too() {
    let job = |pes| Job::new(rust_example("rust_patterns"), pes);
    for job in [job(0), job(3), far(job(2))] {
        job.passes();
    }
}

mod matrix {
    use super::*;

    #[test]
    fn a_commit_on_many_pes_costs_little_more_than_on_8() {
        let cost = |pes| {
            let mut job = program("commit_cost.c").on(pes, "").env("SYMMAP_HEAP_SIZE=8M SHMEM_SYMMETRIC_SIZE=1M");
            job.limit *= 4;
            // The trace takes memory of its own, to find the line of the call.
            let outcome = job.passes();
            let (_, events) = events_of(job, "commit cost");
            let most = |name| events.iter().filter_map(|event| event["args"][name].as_u64()).max().unwrap();
            (most("messages"), most("staging bytes"), outcome.stdout.trim().parse::<u64>().unwrap())
        };
        // Two swaps with each neighbour, and two gathers, which each take one message in a group of up to 32 PEs, and one more
        // between two groups. Staging is twice the piece, and the links' own words.
        let groups = if crate::stress::is_long() { 2 } else { 1 };
        let (small, large) = (cost(8), cost(32 * groups));
        assert_eq!((small.0, large.0), (4 + 2, 4 + 2 * groups as u64));
        assert!(
            small.1 == large.1 && small.1 <= (256 + 2 * 9) << 10 && small.2 == large.2 && small.2 < 8192,
            "{small:?} {large:?}"
        );
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn exchanges_and_collectives_over_mpi_and_mistakes_are_the_same_on_two_hosts() {
        for name in CONTRACT {
            on_two_hosts(over_tcp(program(name).flags("-DWITH_MPI").on(4, "all"))).passes();
        }
        on_two_hosts(program("exchange_mistakes.c").on(4, MISTAKES)).passes();
        on_two_hosts(over_tcp(program("rows.c").flags("-DWITH_MPI").on(2, ""))).passes();
    }

    #[test]
    fn windows_need_not_be_zeros_at_first() {
        let dirt = program("dirty_windows.c").shared().build();
        for name in CONTRACT {
            program(name).on(3, "all").env("SYMMAP_HEAP_SIZE=32M").preloading(&dirt).passes();
        }
        far(program("rows.c").on(2, "")).env("SYMMAP_HEAP_SIZE=32M").preloading(&dirt).passes();
    }

    #[test]
    fn work_between_two_tests_is_no_wait() {
        program("exchange_mistakes.c").on(2, "work_lies_between_the_tests").env_on(0, "SYMMAP_TIMEOUT=2.5").passes();
    }

    #[test]
    fn an_exchange_that_is_built_anew_at_every_step_leaks_nothing() {
        let job = program("exchange.c").on(2, "one_for_each_step_leaks_nothing").env("TURNS=4000 SYMMAP_HEAP_SIZE=1M");
        job.passes();
        // Open MPI would allocate, and keep, a buffer whenever a message of a new size came before its receive.
        far(job).env("OMPI_MCA_pml_ob1_unexpected_limit=65536 OMPI_MCA_pml_ob1_free_list_num=32").passes();
    }

    #[test]
    fn a_sum_has_the_same_bits_in_every_run_and_on_every_route() {
        let job = program("collectives.c").on(5, "a_sum_has_the_same_bits_everywhere");
        assert_eq!(job.passes().prints("a sum is").stdout, job.over(Network::Tcp).passes().stdout);
    }
}
