//! The layout of the staging memory that a PE sets aside for what it sends over one link.
//!
//! Both PEs of the link work the layout out from the matched groups. In order, a block holds:
//!
//! - Two control words, on cache lines of their own.
//! - Two buffers, for even and for odd steps. Each is a stamp, and then the packed data.
//! - The samples for the store tuner, if the link has enough data to need one.

use std::sync::atomic::Ordering::Relaxed;

use super::handshake::PeerParameters;
use super::piece::PieceSide;
use super::store_samples::StoreSamples;
use crate::transport::word_at;

/// Words that different cores write are this far apart, because a core fetches cache lines in pairs.
const LINE_PAIR: usize = 128;

/// Up to this much packed data shares the cache line of its stamp, and so arrives with it.
const INLINE_BYTES: usize = 56;

/// The layout of one sender's block. All offsets count from the start of the block.
#[derive(Clone, Copy)]
pub struct LinkBlock {
    /// The size of the packed data in each buffer.
    pub packed_bytes: usize,
    has_samples: bool,
}

impl LinkBlock {
    /// The control word of a staged link that holds the last step whose direct copies a PE has claimed.
    pub const CLAIMED: usize = 0;
    /// The control word of a staged link that holds the last step whose direct copies are done.
    pub const DONE: usize = LINE_PAIR;

    /// The control word of a one-sided link to which the neighbour posts that it has started `step`. Posts may overtake each
    /// other, so consecutive steps use different words.
    pub fn notice(step: u64) -> usize {
        step as usize % 2 * LINE_PAIR
    }

    /// The layout of this PE's block for [`PieceSide::Send`], and of the neighbour's for [`PieceSide::Receive`].
    pub fn of(parameters: &PeerParameters, side: PieceSide) -> Self {
        let packed_bytes = parameters.bytes_where(side, |group| group.direct_offsets().is_none());
        Self { packed_bytes, has_samples: StoreSamples::are_needed(parameters.larger_side_bytes()) }
    }

    /// The offset of the stamp of `step`.
    pub fn stamp(self, step: u64) -> usize {
        2 * LINE_PAIR + step as usize % 2 * self.buffer_bytes()
    }

    /// The offset of the packed data of `step`.
    pub fn data(self, step: u64) -> usize {
        self.stamp(step) + self.stamp_bytes()
    }

    /// The offset of the samples.
    pub fn samples(self) -> usize {
        2 * LINE_PAIR + 2 * self.buffer_bytes()
    }

    /// The size of the block. It saturates, so that an absurd size fails as an allocation.
    pub fn bytes(self) -> usize {
        if self.packed_bytes > usize::MAX / 8 {
            return usize::MAX;
        }
        self.samples() + if self.has_samples { StoreSamples::BYTES } else { 0 }
    }

    /// The size of a stamp with its padding.
    fn stamp_bytes(self) -> usize {
        if self.packed_bytes <= INLINE_BYTES { size_of::<u64>() } else { LINE_PAIR }
    }

    fn buffer_bytes(self) -> usize {
        (self.stamp_bytes() + self.packed_bytes).next_multiple_of(LINE_PAIR)
    }

    /// Zeroes the control words and the stamps.
    ///
    /// # Safety
    /// The block lies at `address`, and the neighbour doesn't know of it yet.
    pub unsafe fn clear(self, address: usize) {
        for offset in [Self::CLAIMED, Self::DONE, self.stamp(0), self.stamp(1)] {
            // SAFETY: as the caller promises.
            unsafe { word_at(address + offset) }.store(0, Relaxed);
        }
    }
}
