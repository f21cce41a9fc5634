//! Mailboxes: how leaders send each other the messages of a gather where the library has only puts.
//!
//! Each PE has one mailbox for each round, twice over: gathers use the two sets in turn. A PE can't begin the next but one gather
//! before its partners have finished this one, so a mailbox is always read before it is written again.
//!
//! A message is one put, whose words may land in any order. With its checksum, it needs neither a fence nor a flag. Nor need the
//! mailboxes start empty.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::block::TeamBlock;
use crate::base::digest::mix;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::base::size::WORD_BYTES;
use crate::transport::word_at;

/// The most words that one message holds.
pub const MAX_WORDS: usize = 510;

/// Enough for any job, as each round doubles the number of PEs that have been heard from.
const MAX_ROUNDS: usize = 32;

/// A message starts with a stamp, which holds the gather's number and the message's length, and then the checksum.
const HEAD_WORDS: usize = 2;
const LENGTH_BITS: u32 = u16::BITS;

const MAILBOX_BYTES: usize = (HEAD_WORDS + MAX_WORDS) * WORD_BYTES;

/// What the mailboxes take, from the start of each member's block.
pub const BYTES: usize = 2 * MAX_ROUNDS * MAILBOX_BYTES;

/// One round of one gather.
#[derive(Clone, Copy)]
pub struct Round {
    /// How many gathers the team has begun, with this one.
    pub gather: u64,
    pub index: usize,
}

impl Round {
    fn mailbox_offset(self) -> usize {
        (self.index * 2 + (self.gather & 1) as usize) * MAILBOX_BYTES
    }
}

fn checksum(stamp: u64, words: &[u64]) -> u64 {
    words.iter().fold(mix(0, stamp), |sum, &word| mix(sum, word))
}

/// What each word of a message is xored with, so that it differs from the word that it replaces. Otherwise the checksum could hold
/// while an unchanged word is still on its way, and that word could land on a later message.
fn mask(stamp: u64) -> u64 {
    mix(1, stamp)
}

/// Removes what an earlier team has left in the mailboxes at `address`, whose messages would pass for this one's.
///
/// # Safety
/// They are this PE's, and no other is using them yet.
pub unsafe fn clear(address: usize, n_pes: usize) {
    // An extra rank adds a round at either end.
    let rounds = n_pes.ilog2() as usize + 2;
    for word in 0..2 * rounds * MAILBOX_BYTES / WORD_BYTES {
        // SAFETY: as the caller promises.
        unsafe { word_at(address + word * WORD_BYTES) }.store(0, Relaxed);
    }
}

/// Sends `words`. `scratch` is where the put is assembled.
pub fn send(block: &TeamBlock, to: Pe, round: Round, words: &[u64], scratch: &mut Vec<u64>) -> Result<()> {
    assert!(words.len() <= MAX_WORDS);
    let stamp = round.gather << LENGTH_BITS | words.len() as u64;
    scratch.clear();
    scratch.extend([stamp, checksum(stamp, words)]);
    scratch.extend(words.iter().map(|word| word ^ mask(stamp)));
    block.post(to, round.mailbox_offset(), scratch)
}

/// Replaces `words` by this round's message, and says whether that has come. `address` is that of this PE's mailboxes.
///
/// # Safety
/// There are [`BYTES`] at `address`.
pub unsafe fn poll(address: usize, round: Round, words: &mut Vec<u64>) -> bool {
    // SAFETY: no index below is beyond the mailbox.
    let word = |index: usize| unsafe { word_at(address + round.mailbox_offset() + index * WORD_BYTES) }.load(Acquire);
    let stamp = word(0);
    let length = usize::from(stamp as u16);
    if stamp >> LENGTH_BITS != round.gather || length > MAX_WORDS {
        return false;
    }
    words.clear();
    words.extend((0..length).map(|index| word(HEAD_WORDS + index) ^ mask(stamp)));
    word(1) == checksum(stamp, words)
}
