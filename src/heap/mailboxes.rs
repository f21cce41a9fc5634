//! The [`Mesh`] of a real job, in the control window.

use std::sync::atomic::Ordering::Acquire;

use crate::agreement::{MAX_ROUNDS, MAX_WORDS, Mesh, Turn};
use crate::digest::mix;
use crate::error::Result;
use crate::ids::Pe;
use crate::transport::Segment;
use crate::transport::wait::Waiter;
use crate::transport::watchdog::{self, Absent};

const WORD: usize = size_of::<u64>();
const MAILBOX_BYTES: usize = (1 + MAX_WORDS) * WORD;
pub const BYTES: usize = 2 * MAX_ROUNDS * MAILBOX_BYTES;

/// A message starts with a checksum over its epoch and its words. So it is one put, with no fence and no flag,
/// and its bytes may land in any order.
pub struct Mailboxes {
    control: &'static Segment,
    waiter: Waiter,
    outgoing: Vec<u64>,
}

impl Mailboxes {
    /// The mailboxes are the first [`BYTES`] of `control`.
    pub fn new(control: &'static Segment, waiter: Waiter) -> Self {
        Self { control, waiter, outgoing: Vec::with_capacity(1 + MAX_WORDS) }
    }
}

fn offset(turn: Turn) -> usize {
    (turn.round * 2 + (turn.epoch & 1) as usize) * MAILBOX_BYTES
}

fn checksum(turn: Turn, words: &[u64]) -> u64 {
    words.iter().fold(mix(0, turn.epoch), |sum, &word| mix(sum, word))
}

impl Mesh for Mailboxes {
    fn my_pe(&self) -> Pe {
        self.waiter.transport.my_pe()
    }

    fn n_pes(&self) -> usize {
        self.waiter.transport.n_pes()
    }

    fn send(&mut self, to: Pe, turn: Turn, words: &[u64]) -> Result<()> {
        self.outgoing.clear();
        self.outgoing.push(checksum(turn, words));
        self.outgoing.extend(words);
        self.control.post(to, offset(turn), &self.outgoing)
    }

    fn receive(&mut self, from: Pe, turn: Turn, words: &mut [u64]) {
        watchdog::note_absent(if turn.round == 0 { Absent::Pe(from) } else { Absent::FurtherOn });
        self.waiter.until(
            || None,
            || {
                for (index, word) in words.iter_mut().enumerate() {
                    *word = self.control.word(offset(turn) + (1 + index) * WORD).load(Acquire);
                }
                (self.control.word(offset(turn)).load(Acquire) == checksum(turn, words)).then_some(())
            },
        );
        watchdog::note_absent(Absent::Unknown);
    }
}
