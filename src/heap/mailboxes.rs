//! The [`Mesh`] of a real job: mailboxes in the control window, and messages to the PEs that stores don't reach.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::pipes::{Pipes, end_job_for_lost_message};
use crate::agreement::{Cube, MAX_ROUNDS, MAX_WORDS, Mesh, Turn};
use crate::base::digest::mix;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::watchdog::{self, Absent};
use crate::transport::{Segment, word_at};

const WORD: usize = size_of::<u64>();

/// A message starts with a stamp, which is its epoch and its length, and a checksum. That is for one that comes by a put,
/// which then needs no fence and no flag, as its bytes may land in any order.
const HEAD_WORDS: usize = 2;
const MAILBOX_BYTES: usize = (HEAD_WORDS + MAX_WORDS) * WORD;
pub const BYTES: usize = 2 * MAX_ROUNDS * MAILBOX_BYTES;

pub struct Mailboxes {
    /// The mailboxes are the first [`BYTES`] of their control window.
    pub pipes: Pipes,
    /// Whether they were cleared before any PE used them. A window may hold anything that the program has left there.
    is_cleared: bool,
    outgoing: Vec<u64>,
}

fn offset(turn: Turn) -> usize {
    (turn.round * 2 + (turn.epoch & 1) as usize) * MAILBOX_BYTES
}

fn checksum(stamp: u64, words: &[u64]) -> u64 {
    words.iter().fold(mix(0, stamp), |sum, &word| mix(sum, word))
}

/// Empties this PE's mailboxes in `control`, which no other PE may be using yet.
pub fn clear(control: &Segment, cube: Cube) {
    (0..2 * (cube.dimensions + 2)).for_each(|mailbox| control.word(mailbox * MAILBOX_BYTES).store(0, Relaxed));
}

impl Mailboxes {
    pub fn new(pipes: Pipes, is_cleared: bool) -> Self {
        Self { pipes, is_cleared, outgoing: Vec::with_capacity(HEAD_WORDS + MAX_WORDS) }
    }

    #[inline]
    fn send(&mut self, to: Pe, turn: Turn, words: &[u64]) -> Result<()> {
        assert!(words.len() <= MAX_WORDS);
        let stamp = turn.epoch << 16 | words.len() as u64;
        let Some(mailbox) = self.pipes.control.direct_address(to, offset(turn)).filter(|_| self.is_cleared) else {
            self.outgoing.clear();
            self.outgoing.extend([stamp, checksum(stamp, words)].iter().chain(words));
            return self.pipes.control.post(to, offset(turn), &self.outgoing);
        };
        for (index, &word) in words.iter().enumerate() {
            // SAFETY: the words fit the mailbox.
            unsafe { word_at(mailbox + (HEAD_WORDS + index) * WORD) }.store(word, Relaxed);
        }
        // SAFETY: as above.
        unsafe { word_at(mailbox) }.store(stamp, Release);
        Ok(())
    }

    #[inline]
    fn receive(&self, from: Pe, turn: Turn, words: &mut [u64]) -> usize {
        let Pipes { control, waiter, activity, .. } = &self.pipes;
        let (mailbox, is_whole) =
            (control.base() + offset(turn), self.is_cleared && control.direct_address(from, 0).is_some());
        // SAFETY: no index below is beyond the mailbox.
        let word = |index: usize| unsafe { word_at(mailbox + index * WORD) }.load(Acquire);
        waiter.until(
            || *activity,
            || {
                let stamp = Some(word(0)).filter(|stamp| stamp >> 16 == turn.epoch)?;
                let words = words.get_mut(..(stamp as u16).into())?;
                words.iter_mut().enumerate().for_each(|(index, place)| *place = word(HEAD_WORDS + index));
                (is_whole || word(1) == checksum(stamp, words)).then_some(words.len())
            },
        )
    }
}

impl Mesh for Mailboxes {
    fn my_pe(&self) -> Pe {
        self.pipes.waiter.transport.my_pe()
    }

    fn n_pes(&self) -> usize {
        self.pipes.waiter.transport.n_pes()
    }

    #[inline]
    fn pass(&mut self, peer: Pe, turn: Turn, outgoing: Option<&[u64]>, incoming: Option<&mut [u64]>) -> Result<usize> {
        watchdog::note_absent(if turn.is_peer_s_first { Absent::Pe(peer) } else { Absent::FurtherOn });
        let length = if self.pipes.messenger_to(peer).is_some() {
            self.pipes.swap_slices(outgoing.map(|words| (peer, words)), incoming.map(|words| (peer, words)))
        } else {
            outgoing
                .map_or(Ok(()), |words| self.send(peer, turn, words))
                .unwrap_or_else(|error| end_job_for_lost_message(error));
            incoming.map_or(0, |words| self.receive(peer, turn, words))
        };
        watchdog::note_absent(Absent::Unknown);
        Ok(length)
    }
}
