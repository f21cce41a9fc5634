//! One PE makes another call than the rest. All must get an error, and be able to go on.

use super::jobs::{all_clusters, assert_all_equal, run_everywhere, settings};
use super::pattern::{PatternExchange, PiecePair, ring};
use super::pe::TestPe;
use crate::base::error::{Error, Result};
use crate::operator::Op;
use crate::settings::Settings;
use crate::transport::{Transport, threads};

type CollectiveCall = fn(&TestPe) -> Result<()>;

/// No two of these go together.
const CALLS: [CollectiveCall; 13] = [
    |pe| pe.barrier(),
    |pe| pe.allocate(64).map(|buffer| pe.free(buffer)),
    |pe| pe.allocate_signals(8).map(|signals| pe.free(signals)),
    |pe| pe.allreduce(&[1u64], Op::Sum).map(drop),
    |pe| pe.allreduce(&[1u64], Op::Max).map(drop),
    |pe| pe.allreduce(&[1.0], Op::Sum).map(drop),
    |pe| pe.allreduce(&[1u64; 1000], Op::Sum).map(drop),
    |pe| pe.broadcast(&mut [0; 8], 0),
    |pe| pe.broadcast(&mut [0; 8], 1),
    |pe| pe.broadcast(&mut [0; 9000], 0),
    |pe| pe.allgather(&[0u8; 8]).map(drop),
    |pe| pe.alltoall(&vec![0; 8 * pe.n_pes], false).map(drop),
    |pe| PatternExchange::new(pe, &[]).commit(),
];

#[test]
fn different_collective_calls_give_every_pe_the_same_error() {
    run_everywhere(|pe| {
        let mut rng = pe.shared_rng();
        let mut errors = Vec::new();
        for (index, usual_call) in CALLS.iter().enumerate() {
            let odd_call = &CALLS[(index + rng.usize(1..CALLS.len())) % CALLS.len()];
            let odd_pe = rng.usize(..pe.n_pes);
            let error = if pe.me == odd_pe { odd_call(pe) } else { usual_call(pe) }.unwrap_err();
            assert!(matches!(&error, Error::Disagreement(text) if text.contains(&format!("PE {odd_pe} "))), "{error}");
            errors.push(error);
            usual_call(pe).unwrap();
        }
        pe.assert_job_works();
        errors
    });
}

#[test]
fn a_bad_argument_on_one_pe_fails_the_call_on_all() {
    run_everywhere(|pe| {
        let root = if pe.is_odd_one() { pe.n_pes } else { 0 };
        match pe.broadcast(&mut [0; 8], root).unwrap_err() {
            Error::NoSuchPe { .. } if pe.is_odd_one() => {}
            Error::Collective(text) => assert!(text.contains("doesn't exist"), "{text}"),
            error => panic!("{error}"),
        }
        let table = pe.allocate_zeroed(80);
        let index = if pe.is_odd_one() { 10 } else { 9 };
        assert!(pe.add_to_table(table, &[0], &[index], &[1]).is_err());
        pe.assert_job_works();
    });
}

#[test]
fn a_piece_with_no_partner_or_another_size_fails_the_commit_on_all() {
    run_everywhere(|pe| {
        let odd_one = pe.odd_one();
        let neighbour = (odd_one + 1) % pe.n_pes;
        let mut with_extra_send = ring(pe.n_pes, 0, 100);
        with_extra_send.push(PiecePair::contiguous(odd_one, neighbour, 5, 8));
        let mut with_longer_send = ring(pe.n_pes, 0, 100);
        with_longer_send[odd_one].element_bytes += 1;

        for (odd_pattern, expected) in [
            (with_extra_send, format!("PE {odd_one} sends 8 bytes to PE {neighbour} with tag 5, but")),
            (with_longer_send, format!("differ in size: PE {odd_one} sends 101 bytes to PE {neighbour}")),
        ] {
            let pattern = if pe.is_odd_one() { odd_pattern } else { ring(pe.n_pes, 0, 100) };
            let error = PatternExchange::new(pe, &pattern).commit().unwrap_err();
            assert!(matches!(&error, Error::Disagreement(text) if text.contains(&expected)), "{error}");
        }
        PatternExchange::committed(pe, &ring(pe.n_pes, 0, 100)).run_steps(2);
    });
}

#[test]
fn different_settings_fail_the_start_on_all() {
    for cluster in all_clusters() {
        let errors = threads::run(&cluster, |transport| {
            let strict = transport.my_pe().0 == 1;
            TestPe::start(transport, Settings { strict, ..settings() }).err().unwrap().to_string()
        });
        assert!(errors[0].starts_with("SYMMAP_STRICT is off on PE 0, but on on PE 1."), "{}", errors[0]);
        assert_all_equal(&cluster, &errors);
    }
}
