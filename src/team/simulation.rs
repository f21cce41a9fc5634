//! Coordinators on threads, with seeded delays, and with mailboxes that notice when they are overwritten too early.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use fastrand::Rng;

use super::channel::RoundChannel;
use super::checker::{CallKind, explain_mismatch};
use super::coordinator::{Coordinator, DataCall, InlinePayload};
use super::mailboxes::MAX_WORDS;
pub use super::mailboxes::Round;
use crate::base::ids::Pe;

struct Letter {
    reduction: u64,
    sender: Pe,
    words: Vec<u64>,
}

/// One PE's mailboxes. As with the real ones, each holds one message, and serves every second reduction.
#[derive(Default)]
struct Inbox {
    mailboxes: Mutex<BTreeMap<(u64, usize), Letter>>,
    arrival: Condvar,
}

pub struct SimulatedChannel {
    me: Pe,
    inboxes: Arc<Vec<Inbox>>,
    schedule: Rng,
    pub words_sent: usize,
}

impl RoundChannel for SimulatedChannel {
    fn my_pe(&self) -> Pe {
        self.me
    }

    fn n_pes(&self) -> usize {
        self.inboxes.len()
    }

    fn pass(&mut self, peer: Pe, round: Round, outgoing: Option<&[u64]>, incoming: Option<&mut [u64]>) -> usize {
        if let Some(words) = outgoing {
            self.send(peer, round, words);
        }
        incoming.map_or(0, |words| self.receive(peer, round, words))
    }
}

impl SimulatedChannel {
    fn send(&mut self, to: Pe, round: Round, words: &[u64]) {
        match self.schedule.u32(..200) {
            0 => std::thread::sleep(Duration::from_micros(300)),
            1..40 => std::thread::yield_now(),
            _ => {}
        }
        assert!(words.len() <= MAX_WORDS);
        self.words_sent += words.len();
        let inbox = &self.inboxes[to.0];
        let letter = Letter { reduction: round.reduction, sender: self.me, words: words.to_vec() };
        let unread = inbox.mailboxes.lock().unwrap().insert((round.reduction & 1, round.index), letter);
        assert!(unread.is_none(), "a message was overwritten before it was read");
        inbox.arrival.notify_one();
    }

    fn receive(&mut self, from: Pe, round: Round, words: &mut [u64]) -> usize {
        let inbox = &self.inboxes[self.me.0];
        let key = (round.reduction & 1, round.index);
        let is_empty = |mailboxes: &mut BTreeMap<_, _>| !mailboxes.contains_key(&key);
        let waited =
            inbox.arrival.wait_timeout_while(inbox.mailboxes.lock().unwrap(), Duration::from_secs(60), is_empty);
        let letter = waited.unwrap().0.remove(&key).expect("a message comes");
        assert_eq!((letter.reduction, letter.sender), (round.reduction, from));
        words[..letter.words.len()].copy_from_slice(&letter.words);
        letter.words.len()
    }
}

/// Runs `program` as each of `n_pes` PEs, with its number and its coordinator.
pub fn simulate<T: Send>(
    n_pes: usize,
    seed: u64,
    program: impl Fn(usize, &mut Coordinator<SimulatedChannel>) -> T + Sync,
) -> Vec<T> {
    let inboxes = Arc::new((0..n_pes).map(|_| Inbox::default()).collect::<Vec<_>>());
    std::thread::scope(|threads| {
        let start = |me: usize| {
            let schedule = Rng::with_seed(seed << 8 | me as u64);
            let channel = SimulatedChannel { me: Pe(me), inboxes: inboxes.clone(), schedule, words_sent: 0 };
            let program = &program;
            threads.spawn(move || program(me, &mut Coordinator::new(channel)))
        };
        let threads: Vec<_> = (0..n_pes).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn a_sum_has_the_same_bits_on_every_pe_and_counts_each_once() {
    for n_pes in [1, 2, 3, 5, 6, 7, 12] {
        let sums = simulate(n_pes, 0, |me, coordinator| {
            let fill = |words: &mut [u64]| words.copy_from_slice(&[(0.1 * 7f64.powi(me as i32)).to_bits(), 1 << me]);
            let merge = |ours: &mut [u64], theirs: &[u64]| {
                // The order of these operands shows in the result.
                ours[0] = (f64::from_bits(ours[0]) - f64::from_bits(theirs[0])).to_bits();
                ours[1] += theirs[1];
            };
            let outcome =
                coordinator.begin_data_call(Some(1), me == n_pes - 1, InlinePayload { words: 2, fill, merge });
            assert_eq!(outcome, DataCall::Matched { any_wants_sync: true });
            coordinator.merged_payload().to_vec()
        });
        assert!(sums.iter().all(|sum| *sum == [sums[0][0], (1 << n_pes) - 1]), "{sums:?}");
    }
}

#[test]
fn whichever_pe_is_in_another_call_all_are_told() {
    let odd_calls = [CallKind::Sync { cure: None }, CallKind::Data { digest: 9 }, CallKind::Refused];
    for (n_pes, odd_one) in (2..8).flat_map(|n_pes| (0..n_pes).map(move |odd_one| (n_pes, odd_one))) {
        for odd_call in odd_calls {
            let errors = simulate(n_pes, 0, |me, coordinator| {
                let call = if me == odd_one { odd_call } else { CallKind::Data { digest: 4 } };
                let mut begin = |digest: Option<u64>| {
                    let none = InlinePayload::none();
                    let payload = InlinePayload { words: digest.unwrap_or(0) as usize, ..none };
                    assert_eq!(coordinator.begin_data_call(digest, false, payload), DataCall::Mismatched);
                };
                match call {
                    CallKind::Data { digest } => begin(Some(digest)),
                    CallKind::Refused => begin(None),
                    CallKind::Sync { .. } => assert!(coordinator.compare(0, [0; 3]).is_none()),
                }
                explain_mismatch(coordinator, call, &|| "is a thread".into())
            });
            assert!(
                errors.iter().all(|error| *error == errors[0] && error.to_string().contains(&format!("PE {odd_one}")))
            );
        }
    }
}
