//! The hard test. It is quick unless `TEST_LONG=1`, and each run has new random programs unless `TEST_SEED` is set.

use std::sync::LazyLock;
use std::time::Duration;

use crate::harness::*;
use crate::hosts::on_two_hosts;

pub fn is_long() -> bool {
    std::env::var("TEST_LONG").is_ok_and(|value| value == "1")
}

/// The seed of this run's random programs. It is printed for a test that fails.
pub fn seed() -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| match std::env::var("TEST_SEED") {
        Ok(seed) => seed.parse().expect("TEST_SEED is a whole number"),
        Err(_) => fastrand::u32(..).into(),
    });
    eprintln!("to draw the same programs again, run scripts/test with TEST_SEED={}", *SEED);
    *SEED
}

/// The jobs of one case: one in a quick run, and several with more steps in a long one.
fn seeded(job: Job, quick_steps: u64) -> impl Iterator<Item = Job> {
    let mut seeds = fastrand::Rng::with_seed(seed() ^ (job.pes as u64) << 32);
    let (runs, steps) = if is_long() { (3, quick_steps * 10) } else { (1, quick_steps) };
    let limit = if is_long() { Duration::from_secs(1800) } else { 3 * job.limit };
    // The heap is small, so that blocks must be used again and again.
    let job = Job { limit, ..job }.env(&format!("TEST_STEPS={steps} SYMMAP_HEAP_SIZE=8M"));
    (0..runs).map(move |_| job.clone().set("TEST_SEED", seeds.u64(..).to_string()))
}

fn endure(job: Job, quick_steps: u64) {
    seeded(job, quick_steps).for_each(|job| drop(job.passes()));
}

#[test]
fn a_short_random_program_matches_the_model() {
    endure(program("random_program.c").on(3, ""), 40);
}

#[test]
fn short_random_exchanges_match_the_model() {
    random_exchanges(program("random_exchange.c").on(2, ""), 10);
    random_exchanges(program("random_halo.c").on(4, ""), 7);
}

/// Its arrays are larger.
fn random_exchanges(job: Job, quick_steps: u64) {
    seeded(job, quick_steps).for_each(|job| drop(job.env("SYMMAP_HEAP_SIZE=200M").passes()));
}

mod matrix {
    use super::*;

    /// The programs that draw exchanges: of any pieces, and of grids.
    const RANDOM_EXCHANGES: [&str; 2] = ["random_exchange.c", "random_halo.c"];

    #[test]
    fn random_programs_match_the_model_on_2_to_16_pes() {
        for pes in if is_long() { (2..=16).collect() } else { vec![2, 3, 16] } {
            let llvm = if pes % 2 == 0 { Llvm::V22 } else { Llvm::V19 };
            endure(program("random_program.c").by(llvm).on(pes, ""), 2400 / (pes * pes) as u64 + 40);
        }
    }

    #[test]
    fn random_exchanges_match_the_model_on_1_to_16_pes() {
        for pes in if is_long() { vec![1, 2, 3, 5, 16] } else { vec![1, 2, 5, 9] } {
            random_exchanges(program("random_exchange.c").on(pes, ""), 120 / pes as u64 + 20);
        }
        for pes in if is_long() { vec![1, 2, 6, 12, 16] } else { vec![1, 2, 12] } {
            random_exchanges(program("random_halo.c").on(pes, ""), 21);
        }
    }

    #[test]
    fn memory_stays_flat_over_a_million_maps() {
        // Two PEs that must share a core with other tests take a time slice for each agreement.
        endure(program("endurance.c").on(1, "cycles"), 1_000_000);
        endure(program("endurance.c").on(2, "cycles"), 30_000);
    }

    fn under_valgrind(pes: usize, cases: &str) -> Outcome {
        let suppressions = format!("--suppressions={ROOT}/tests/programs/memcheck.supp");
        // Debian 12's Valgrind can't read clang's DWARF 5.
        let job = program("memcheck.c").flags("-gdwarf-4").on(pes, cases).env("SYMMAP_HEAP_SIZE=4M");
        let job = job.env("SHMEM_SYMMETRIC_SIZE=16M");
        let valgrind = ["valgrind", "-q", "--error-exitcode=9", "--read-inline-info=no", &suppressions];
        Job { limit: Duration::from_secs(400), ..job }.under(&valgrind).run()
    }

    #[test]
    fn valgrind_finds_no_error_in_the_hook_or_the_c_interface() {
        under_valgrind(2, "hook communication queries_and_errors").succeeds();
    }

    #[test]
    fn valgrind_would_notice_an_error_in_either() {
        let expected = ["Invalid write", "symmap_getmem", "Invalid read", "inside a block of size 4,321 free'd"];
        assert_eq!(under_valgrind(1, "mistakes").says(&expected).status, Some(9));
    }

    #[test]
    fn the_c_interface_holds_under_debug_assertions_and_overflow_checks() {
        let uses_checked_library =
            Job::new("ldd", 0).arguments([program("rma.c").build().display().to_string()]).checked();
        uses_checked_library.passes().prints("checked/libsymmap.so.1");
        program("rma.c").on(3, "all").checked().passes();
        program("references.c").on(3, crate::asymmetric::REFERENCES).checked().passes();
    }

    #[test]
    fn threads_map_and_communicate_while_the_main_thread_allocates() {
        for llvm in [Llvm::V19, Llvm::V22] {
            endure(program("endurance.c").by(llvm).on(3, "threads"), 200);
        }
    }

    #[test]
    fn nowait_chains_run_beside_symmetric_maps() {
        for llvm in [Llvm::V19, Llvm::V22] {
            endure(program("endurance.c").by(llvm).on(3, "nowait_chains"), 200);
        }
    }

    #[test]
    fn random_programs_match_the_model_under_debug_assertions() {
        endure(program("random_program.c").on(4, "").checked(), 200);
    }

    #[test]
    fn random_programs_match_the_model_over_tcp() {
        for pes in if is_long() { vec![2, 3, 5, 8, 16] } else { vec![2, 3] } {
            endure(program("random_program.c").on(pes, "").over(Network::Tcp), 240 / (pes * pes) as u64 + 30);
        }
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn random_programs_match_the_model_on_two_hosts() {
        let job = on_two_hosts(program("random_program.c").on(4, ""));
        endure(job, 30);
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn puts_signals_and_atomics_mix_the_paths_of_two_hosts() {
        let job = on_two_hosts(program("mixed_paths.c").on(4, "all"));
        job.passes();
        // With this, even an atomic to a neighbour takes the network.
        job.env("UCX_ATOMIC_MODE=device").passes();
    }

    #[test]
    fn random_exchanges_match_the_model_on_each_route() {
        for name in RANDOM_EXCHANGES {
            let job = program(name).on(3, "");
            random_exchanges(job.clone().env("WITH_MPI=1").checked(), 30);
            random_exchanges(job.clone().env("NO_HEAP=1"), 30);
            random_exchanges(job.clone().over(Network::Tcp).env("OMPI_MCA_btl=self,tcp"), 30);
            random_exchanges(crate::teams::as_if_between_nodes(job).env("NO_HEAP=1 THREADS=multiple"), 15);
            random_exchanges(crate::gpu::on_driver(name, 2, "").env("SMALL=1"), 20);
        }
    }

    #[test]
    #[ignore = "needs namespaces"]
    fn random_exchanges_match_the_model_on_two_hosts() {
        for name in RANDOM_EXCHANGES {
            random_exchanges(on_two_hosts(program(name).on(6, "")), 14);
        }
    }

    #[test]
    fn threads_map_and_communicate_over_tcp() {
        endure(program("endurance.c").on(2, "threads").over(Network::Tcp), 40);
    }

    #[test]
    fn nowait_chains_run_with_no_helper_threads() {
        endure(program("endurance.c").on(2, "nowait_chains").env("LIBOMP_USE_HIDDEN_HELPER_TASK=0"), 200);
    }

    #[test]
    fn a_late_put_never_lands_in_a_new_buffer() {
        endure(program("endurance.c").on(4, "late_puts").over(Network::Tcp), 10);
    }
}
