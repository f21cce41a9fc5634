//! The shared memory through which the members of a [group](super::groups) read each other's messages.
//!
//! Each member has two buffers, which it uses in turn, one in each *step*. It writes its message, and then a stamp with the step's
//! number. A member can't get two steps ahead of one that reads its buffers, so a message is always read before it is overwritten.
//!
//! A short message is then copied into the cache line of its stamp, and the others read only that. So the line that they poll is
//! written in one burst, and its writer never needs it back.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::TeamBlock;
use super::message::{MessageBuffer, Part};
use crate::base::ids::Pe;
use crate::base::size::WORD_BYTES;
use crate::transport::word_at;

/// The most data that a member shows its group in one step.
pub const GROUP_STEP_BYTES: usize = 128 << 10;

/// The most words that one message holds: that data, and a margin for what describes it.
pub const MAX_WORDS: usize = (GROUP_STEP_BYTES + (4 << 10) - MESSAGE_OFFSET) / WORD_BYTES;

/// A stamp holds the step's number, above so many bits for the message's length.
const LENGTH_BITS: u32 = 16;
const _: () = assert!(MAX_WORDS < 1 << LENGTH_BITS);

/// The most words that fit in the stamp's cache line.
const SHORT_WORDS: usize = 7;

/// Where the message starts in its buffer. CPUs fetch lines in pairs, so it leaves the stamp two.
const MESSAGE_OFFSET: usize = 128;

const BUFFER_BYTES: usize = MESSAGE_OFFSET + MAX_WORDS * WORD_BYTES;

/// After the buffers comes a word with the last step that the leader has arrived in.
const ARRIVAL: usize = 2 * BUFFER_BYTES;

/// What they take of each member's block.
pub const BYTES: usize = ARRIVAL + 4096;

pub struct GroupBuffers {
    /// The members of this PE's group.
    pub group: Range<usize>,
    /// The address of each one's buffers. It is empty for a group of one, which needs none.
    addresses: Box<[usize]>,
    own_address: usize,
    step: u64,
}

impl GroupBuffers {
    /// The buffers lie at `offset` in `block`, which must outlive this.
    pub fn new(block: &TeamBlock, offset: usize, group: Range<usize>, my_pe: Pe) -> Self {
        let address = |pe| block.direct_address(Pe(pe)).expect("a group shares memory") + offset;
        let addresses: Box<[usize]> = if group.len() > 1 { group.clone().map(address).collect() } else { [].into() };
        let own_address = addresses.get(my_pe.0 - group.start).copied().unwrap_or(0);
        Self { group, addresses, own_address, step: 0 }
    }

    /// Empties the buffers at `address`.
    ///
    /// # Safety
    /// They are this PE's, and no other is using them yet.
    pub unsafe fn clear(address: usize) {
        for offset in [0, BUFFER_BYTES, ARRIVAL] {
            // SAFETY: as the caller promises.
            unsafe { word_at(address + offset) }.store(0, Relaxed);
        }
    }

    /// Begins the next step. Every member of the group must then [`publish`](Self::publish), and wait for some other's message.
    #[inline(always)]
    pub fn next_step(&mut self) {
        self.step += 1;
    }

    #[inline(always)]
    fn buffer_offset(&self) -> usize {
        self.step as usize % 2 * BUFFER_BYTES
    }

    /// Has `fill` write this step's message, and shows it to the group. The result is that message, as the one of `pes`.
    #[inline(always)]
    pub fn publish(&mut self, pes: Range<usize>, fill: impl FnOnce(&mut MessageBuffer)) -> Part {
        assert!(self.own_address != 0, "the group has other members");
        let buffer = self.own_address + self.buffer_offset();
        // SAFETY: every reader has finished with the step before the last, which was in this buffer.
        let mut message = unsafe { MessageBuffer::new(buffer + MESSAGE_OFFSET, MAX_WORDS, true) };
        fill(&mut message);
        if message.len() <= SHORT_WORDS {
            for (index, &word) in message.iter().enumerate() {
                // SAFETY: the word is in the stamp's line.
                unsafe { word_at(buffer + (1 + index) * WORD_BYTES) }.store(word, Relaxed);
            }
        }
        // SAFETY: the stamp is the buffer's first word.
        unsafe { word_at(buffer) }.store(self.step << LENGTH_BITS | message.len() as u64, Release);
        message.into_part(pes)
    }

    /// The message that the member `from` has published in this step, if it has, as the one of `pes`. It stays until this PE
    /// publishes in the next step.
    #[inline(always)]
    pub fn poll(&self, from: Pe, pes: Range<usize>) -> Option<Part> {
        let buffer = self.addresses[from.0 - self.group.start] + self.buffer_offset();
        // SAFETY: the stamp is the buffer's first word.
        let stamp = unsafe { word_at(buffer) }.load(Acquire);
        let words = stamp as usize & ((1 << LENGTH_BITS) - 1);
        let start = buffer + if words <= SHORT_WORDS { WORD_BYTES } else { MESSAGE_OFFSET };
        // SAFETY: the stamp says that so many words are written, and their writer waits for this PE before it writes there again.
        (stamp >> LENGTH_BITS == self.step).then(|| unsafe { Part::new(pes, start, words) })
    }

    /// For a leader that will publish only after it has heard from other groups: shows that it has begun this step. That lets its
    /// group tell the watchdog who is late.
    pub fn note_arrival(&self) {
        // SAFETY: the word follows the leader's buffers.
        unsafe { word_at(self.addresses[0] + ARRIVAL) }.store(self.step, Relaxed);
    }

    pub fn has_leader_arrived(&self) -> bool {
        // SAFETY: the word follows the leader's buffers.
        unsafe { word_at(self.addresses[0] + ARRIVAL) }.load(Relaxed) >= self.step
    }
}
