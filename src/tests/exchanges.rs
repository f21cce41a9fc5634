//! Exchanges on every kind of link: a PE's own, staged on a node with and without direct copies, posted, and staged between nodes.

use fastrand::Rng;

use super::jobs::{HEAP_BYTES, rounds, run, run_everywhere};
use super::pattern::{PatternExchange, PiecePair, ring};
use super::pe::TestPe;
use crate::base::error::Error;
use crate::operator::Op;
use crate::transport::threads::{Cluster, LibraryKind, Pace};

/// Runs a step, in which the PEs are out of time with each other, and some poll by tests.
fn ragged_step(pe: &TestPe, exchange: &mut PatternExchange, rng: &mut Rng) {
    pe.dawdle(rng);
    exchange.start().unwrap();
    pe.dawdle(rng);
    if rng.bool() {
        while !exchange.exchange.test().unwrap() {}
    }
    exchange.wait().unwrap();
}

fn random_pattern(rng: &mut Rng, n_pes: usize) -> Vec<PiecePair> {
    (0..rng.usize(..=4 * n_pes)).map(|_| PiecePair::random(rng, n_pes)).collect()
}

#[test]
fn random_patterns_match_the_model_and_leak_no_staging_memory() {
    run_everywhere(|pe| {
        let mut shared_rng = pe.shared_rng();
        let mut own_rng = pe.own_rng();
        for _ in 0..6 {
            let mut exchange = PatternExchange::committed(pe, &random_pattern(&mut shared_rng, pe.n_pes));
            for _ in 0..shared_rng.usize(..7) {
                ragged_step(pe, &mut exchange, &mut own_rng);
            }
            exchange.free();
        }
        pe.allocate(HEAP_BYTES).unwrap();
    });
}

#[test]
fn a_sender_that_receives_nothing_never_overruns_its_receiver() {
    run_everywhere(|pe| {
        let mut rng = pe.own_rng();
        // The sizes are those of a piece beside its stamp, a packed one, a direct copy, and a message of its own.
        for bytes in [8, 1000, 10_000, 70_000] {
            let chain: Vec<_> = (1..pe.n_pes).map(|to| PiecePair::contiguous(to - 1, to, 0, bytes)).collect();
            let mut exchange = PatternExchange::committed(pe, &chain);
            for _ in 0..10 {
                ragged_step(pe, &mut exchange, &mut rng);
            }
            exchange.free();
        }
    });
}

#[test]
fn exchanges_overlap_each_other_and_collective_calls() {
    run_everywhere(|pe| {
        let mut rng = pe.own_rng();
        // They have the same neighbours and the same tag.
        let mut exchanges = [100, 200, 9000].map(|bytes| PatternExchange::committed(pe, &ring(pe.n_pes, 0, bytes)));
        for _ in 0..8 {
            rng.shuffle(&mut exchanges);
            for exchange in &mut exchanges {
                exchange.start().unwrap();
            }
            assert_eq!(pe.allreduce(&[1u64; 600], Op::Sum).unwrap(), [pe.n_pes as u64; 600]);
            rng.shuffle(&mut exchanges);
            for exchange in &mut exchanges {
                exchange.wait().unwrap();
            }
        }
    });
}

#[test]
fn a_job_of_one_pe_exchanges_with_itself() {
    for mut rng in rounds() {
        let cluster = Cluster { nodes: vec![0], library: LibraryKind::Mpi, pace: Pace::InTurns, seed: rng.u64(..) };
        run(&cluster, |pe| {
            let mut rng = pe.shared_rng();
            let pattern: Vec<_> = (0..5).map(|_| PiecePair::random(&mut rng, 1)).collect();
            PatternExchange::committed(pe, &pattern).run_steps(3);
            pe.assert_job_works();
        });
    }
}

#[test]
fn an_exchange_whose_buffer_is_freed_does_not_start() {
    run_everywhere(|pe| {
        let mut exchange = PatternExchange::committed(pe, &ring(pe.n_pes, 0, 100));
        exchange.run_steps(1);
        pe.free(exchange.first_buffer());
        assert!(matches!(exchange.exchange.start(), Err(Error::Freed(_))));
        pe.assert_job_works();
    });
}
