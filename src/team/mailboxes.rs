//! Mailboxes: the quickest way for the short messages of a reduction's rounds. On a node, a message is one cache line.
//!
//! Each PE has one mailbox for each round, twice over: reductions use the two sets in turn. A PE can't begin the next but one
//! reduction before its partners have finished this one, so a mailbox is always read before it is written again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::hypercube::Hypercube;
use crate::base::address::Offset;
use crate::base::digest::mix;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::transport::{Segment, word_at};

/// The most words that one message holds.
pub const MAX_WORDS: usize = 510;

/// Enough for any job, as each round doubles the number of PEs that have been heard from.
const MAX_ROUNDS: usize = 32;

const WORD_BYTES: usize = size_of::<u64>();

/// A message starts with two words. The stamp holds the reduction's number and the message's length. The checksum is for a message
/// that comes by a put: its words may land in any order, and with the checksum it needs neither a fence nor a flag.
const HEAD_WORDS: usize = 2;
const LENGTH_BITS: u32 = u16::BITS;

const MAILBOX_BYTES: usize = (HEAD_WORDS + MAX_WORDS) * WORD_BYTES;

/// What the mailboxes take, from the start of their window.
pub const BYTES: usize = 2 * MAX_ROUNDS * MAILBOX_BYTES;

/// One round of one reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    /// How many reductions the team has begun, with this one.
    pub reduction: u64,
    pub index: usize,
    /// Whether the peer sends its message of this round before it waits for any. If that message is late, the peer itself is.
    pub is_peer_s_first: bool,
}

impl Round {
    fn mailbox_offset(self) -> Offset {
        Offset::new((self.index * 2 + (self.reduction & 1) as usize) * MAILBOX_BYTES)
    }
}

fn checksum(stamp: u64, words: &[u64]) -> u64 {
    words.iter().fold(mix(0, stamp), |sum, &word| mix(sum, word))
}

/// What each word of a message that goes by a put is xored with, so that it differs from the word that it replaces. Otherwise the
/// checksum could hold while an unchanged word is still on its way, and that word could land on a later message.
fn mask(stamp: u64) -> u64 {
    mix(1, stamp)
}

pub struct Mailboxes {
    window: &'static Segment,
    /// Whether every PE has cleared its mailboxes. Otherwise one may hold anything, and only the checksum tells a message.
    are_cleared: bool,
    /// Where a message for a put is assembled.
    outgoing: Vec<u64>,
}

impl Mailboxes {
    pub fn new(window: &'static Segment, are_cleared: bool) -> Self {
        Self { window, are_cleared, outgoing: Vec::with_capacity(HEAD_WORDS + MAX_WORDS) }
    }

    /// Empties this PE's mailboxes in `window`, which no other PE may be using yet.
    pub fn clear(window: &Segment, hypercube: Hypercube) {
        // An extra rank adds a round at either end.
        for mailbox in 0..2 * (hypercube.dimensions + 2) {
            window.word(Offset::new(mailbox * MAILBOX_BYTES)).store(0, Relaxed);
        }
    }

    #[inline]
    pub fn send(&mut self, to: Pe, round: Round, words: &[u64]) -> Result<()> {
        assert!(words.len() <= MAX_WORDS);
        let stamp = round.reduction << LENGTH_BITS | words.len() as u64;
        let Some(mailbox) = self.window.direct_address(to, round.mailbox_offset()).filter(|_| self.are_cleared) else {
            self.outgoing.clear();
            self.outgoing.extend([stamp, checksum(stamp, words)]);
            self.outgoing.extend(words.iter().map(|word| word ^ mask(stamp)));
            return self.window.post(to, round.mailbox_offset(), &self.outgoing);
        };
        for (index, &word) in words.iter().enumerate() {
            // SAFETY: the words fit the mailbox.
            unsafe { word_at(mailbox + (HEAD_WORDS + index) * WORD_BYTES) }.store(word, Relaxed);
        }
        // SAFETY: the stamp is the mailbox's first word.
        unsafe { word_at(mailbox) }.store(stamp, Release);
        Ok(())
    }

    /// Gives a function that polls for the message of `from`. Once that has come, it is in `words`, and the result is its length.
    #[inline]
    pub fn receiver(&self, from: Pe, round: Round, words: &mut [u64]) -> impl FnMut() -> Option<usize> {
        let mailbox = self.window.own_address(round.mailbox_offset());
        let is_stamp_last = self.are_cleared && self.window.is_direct(from);
        // SAFETY: no index below is beyond the mailbox.
        let word = move |index: usize| unsafe { word_at(mailbox + index * WORD_BYTES) }.load(Acquire);
        move || {
            let stamp = Some(word(0)).filter(|stamp| stamp >> LENGTH_BITS == round.reduction)?;
            let words = words.get_mut(..(stamp as u16).into())?;
            for (index, place) in words.iter_mut().enumerate() {
                *place = word(HEAD_WORDS + index);
            }
            if is_stamp_last {
                return Some(words.len());
            }
            for word in words.iter_mut() {
                *word ^= mask(stamp);
            }
            (word(1) == checksum(stamp, words)).then_some(words.len())
        }
    }
}
