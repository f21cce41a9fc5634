//! The layout of a link's staging memory, which its two PEs each work out from the same terms.

use std::sync::atomic::Ordering::Relaxed;

use super::gauge::{self, Gauge};
use super::handshake::{Message, Side};
use crate::transport::word_at;

/// A core fetches cache lines in pairs.
const APART: usize = 128;

/// What a sender sets aside for one link, as offsets from its start. The claim and the completion of the direct copies
/// come first, and the gauge's samples last. Where the receiver is far, those two words are where it posts its own even and odd steps.
#[derive(Clone, Copy)]
pub struct Area {
    pub packed_bytes: usize,
    has_samples: bool,
}

pub fn bytes_on(messages: &[Message], side: Side, counts: impl Fn(&&Message) -> bool) -> usize {
    messages
        .iter()
        .filter(|message| message.side == side)
        .filter(counts)
        .map(|message| message.bytes)
        .fold(0, usize::saturating_add)
}

/// The bytes in a link's fuller direction.
pub fn most_bytes(messages: &[Message]) -> usize {
    bytes_on(messages, Side::Send, |_| true).max(bytes_on(messages, Side::Receive, |_| true))
}

impl Area {
    pub const CLAIM: usize = 0;
    pub const DONE: usize = APART;

    /// Puts may overtake each other, so two steps in a row don't share a word.
    pub fn posted(step: u64) -> usize {
        [Self::CLAIM, Self::DONE][step as usize % 2]
    }

    pub fn of(messages: &[Message], side: Side) -> Self {
        let packed_bytes = bytes_on(messages, side, |message| message.their_offset.is_none());
        Self { packed_bytes, has_samples: Gauge::is_needed(most_bytes(messages)) }
    }

    /// From a stamp to its data. Little data shares its cache line, and so comes with it.
    pub fn head(self) -> usize {
        if self.packed_bytes <= 56 { size_of::<u64>() } else { APART }
    }

    pub fn stamp(self, buffer: usize) -> usize {
        2 * APART + buffer * (self.head() + self.packed_bytes).next_multiple_of(APART)
    }

    pub fn bytes(self) -> usize {
        if self.packed_bytes > usize::MAX / 8 {
            usize::MAX
        } else {
            self.stamp(2) + usize::from(self.has_samples) * gauge::BYTES
        }
    }

    /// # Safety
    /// The area lies at `start`, and no neighbour knows of it yet.
    pub unsafe fn clear(self, start: usize) {
        for offset in [Self::CLAIM, Self::DONE, self.stamp(0), self.stamp(1)] {
            // SAFETY: as the caller promises.
            unsafe { word_at(start + offset) }.store(0, Relaxed);
        }
    }
}
