//! The layout of the staging memory that a PE sets aside at the commit, for what it sends over one link.
//!
//! Both PEs of the link work the layout out from the matched groups. In order, a block holds:
//!
//! - Two control words, on cache lines of their own.
//! - Two buffers for one array, for even and for odd steps. Each follows its [`Stamp`].
//! - The timings for the link's tuner, if it has enough data to need one.
//! - For even and for odd steps, where the buffers have [moved](super::link_buffers) to, if a start may have more arrays.
//! - The [words for GPUs](GpuWords), if some PE's data may be on one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::method_tuner::TIMINGS_BYTES;
use crate::device::ExportedMemory;
use crate::team::LinkMemoryHandle;
use crate::transport::word_at;

/// Words that different cores write are this far apart, because a core fetches cache lines in pairs.
pub const LINE_PAIR: usize = 128;

/// A buffer of up to this size shares the cache line of its stamp, and so arrives with it.
const INLINE_BYTES: usize = 56;

/// The word by which a PE tells its neighbour that it has started a step, and how.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Stamp {
    /// The low bits of the step's number. They need only tell it from the step before the last.
    step: u32,
    pub arrays: u16,
    flags: u16,
}

impl Stamp {
    /// The sender's buffers have moved with this step.
    pub const IS_RELOCATED: u16 = 1;
    /// The sender has not packed the groups that may be copied directly.
    pub const IS_DIRECT: u16 = 2;
    /// All of the PE's arrays lie in the window.
    pub const IS_IN_WINDOW: u16 = 4;
    /// The receiver is to unpack by streaming stores.
    pub const RECEIVER_STREAMS: u16 = 8;
    /// The packed data is in the receiver's [inbox](super::gpu_inbox), and not in the sender's buffer.
    pub const IS_IN_INBOX: u16 = 16;
    /// The sender's buffer tells where its large pieces are, for [copies between GPUs](super::gpu_copies).
    pub const HAS_EXPORTS: u16 = 32;
    /// The sender has left some of its sends for such copies.
    pub const HAS_DEFERRED_COPIES: u16 = 64;
    /// The PE's GPU can make such copies.
    pub const MAKES_COPIES: u16 = 128;
    /// The PE has found that it has no peer access, and will never use an inbox.
    pub const REFUSES_INBOX: u16 = 256;

    #[inline(always)]
    pub fn new(step: u64, arrays: usize) -> Self {
        Self { step: step as u32, arrays: arrays as u16, flags: 0 }
    }

    #[inline(always)]
    pub fn with(self, flag: u16, is_set: bool) -> Self {
        Self { flags: self.flags | if is_set { flag } else { 0 }, ..self }
    }

    #[inline(always)]
    pub fn has(self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn to_word(self) -> u64 {
        bytemuck::cast(self)
    }

    /// The word that becomes this stamp when a GPU stores [`first_half`](Self::first_half) at its address.
    pub fn to_unfinished_word(self) -> u64 {
        Self { step: self.step.wrapping_sub(2), ..self }.to_word()
    }

    pub fn first_half(self) -> u32 {
        self.step
    }

    /// The stamp in `word`, if it is that of `step`.
    #[inline(always)]
    pub fn of_step(step: u64, word: u64) -> Option<Self> {
        Some(bytemuck::cast::<_, Self>(word)).filter(|stamp| stamp.step == step as u32)
    }
}

/// Tells the neighbour where a link's buffers have moved to.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct BufferRelocation {
    /// How many arrays each has room for.
    pub arrays: u64,
    pub memory: LinkMemoryHandle,
}

/// Tells the neighbour of an [inbox](super::gpu_inbox).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct InboxOffer {
    /// How many arrays each of its two buffers has room for.
    pub arrays: usize,
    pub memory: ExportedMemory,
}

#[repr(C)]
pub struct OfferSlot {
    /// The first step in which the offer holds. It is written last, and is 0 before the first offer.
    pub first_step: AtomicU64,
    pub offer: std::cell::UnsafeCell<InboxOffer>,
}

/// The part of a block that is for GPUs.
#[repr(C)]
pub struct GpuWords {
    /// The last step in which the neighbour has used this PE's inbox, or [`u64::MAX`] once this PE has given that up.
    pub inbox_use: AtomicU64,
    /// The last step in which a PE has claimed the copies of this PE's sends.
    pub claimed: AtomicU64,
    /// For each of this PE's sides, what its GPU has stored after the last copies that it has made.
    pub done: [AtomicU32; 2],
    /// Offers take turns, so that the one that holds is never overwritten.
    pub offers: [OfferSlot; 2],
}

/// What one buffer holds: a word for each array if it `has_offsets` or `exports`, then so many of those for each array, and then
/// `packed_bytes` for each array.
#[derive(Clone, Copy)]
pub struct BufferLayout {
    pub packed_bytes: usize,
    /// Whether the sender tells its arrays' offsets in the window, for direct copies in either direction.
    pub has_offsets: bool,
    pub exports: usize,
}

impl BufferLayout {
    /// Where the packed data starts, in a buffer for so many `arrays`.
    pub fn data_offset(self, arrays: usize) -> usize {
        let head_bytes = arrays * (size_of::<u64>() + self.exports * size_of::<ExportedMemory>());
        if self.has_offsets || self.exports > 0 { head_bytes.next_multiple_of(LINE_PAIR) } else { 0 }
    }

    /// The size of a buffer for so many `arrays`. An absurd size is capped, and still fails as an allocation.
    pub fn bytes(self, arrays: usize) -> usize {
        self.data_offset(arrays) + self.packed_bytes.saturating_mul(arrays).min(usize::MAX / 8)
    }
}

/// The layout of one sender's block. All offsets count from the start of the block.
#[derive(Clone, Copy)]
pub struct LinkBlock {
    pub buffer: BufferLayout,
    pub is_tuned: bool,
    /// Whether a start may have more arrays than one.
    pub may_move: bool,
    pub has_gpu_words: bool,
}

impl LinkBlock {
    /// The control word of a staged link that holds the last step whose direct copies a PE has claimed.
    pub const CLAIMED: usize = 0;
    /// The control word of a staged link that tells the last step whose direct copies are done.
    pub const DONE: usize = LINE_PAIR;

    /// The control word of a one-sided link to which the neighbour posts its stamp of `step`. Posts may overtake each other, so
    /// consecutive steps use different words.
    pub fn notice(step: u64) -> usize {
        step as usize % 2 * LINE_PAIR
    }

    /// The offset of the stamp of `step`.
    pub fn stamp(self, step: u64) -> usize {
        2 * LINE_PAIR + step as usize % 2 * self.stamp_distance()
    }

    /// The offset of the buffer of `step`.
    pub fn buffer(self, step: u64) -> usize {
        self.stamp(step) + self.stamp_bytes()
    }

    /// The offset of the tuner's timings.
    pub fn timings(self) -> usize {
        2 * LINE_PAIR + 2 * self.stamp_distance()
    }

    /// The offset of the [`BufferRelocation`] of `step`.
    pub fn move_of(self, step: u64) -> usize {
        self.moves() + step as usize % 2 * size_of::<BufferRelocation>()
    }

    pub fn bytes(self) -> usize {
        self.gpu_words() + if self.has_gpu_words { size_of::<GpuWords>().next_multiple_of(LINE_PAIR) } else { 0 }
    }

    /// The offset of the [`GpuWords`].
    pub fn gpu_words(self) -> usize {
        self.moves() + if self.may_move { (2 * size_of::<BufferRelocation>()).next_multiple_of(LINE_PAIR) } else { 0 }
    }

    fn moves(self) -> usize {
        self.timings() + if self.is_tuned { TIMINGS_BYTES.next_multiple_of(LINE_PAIR) } else { 0 }
    }

    /// The size of a stamp with its padding.
    fn stamp_bytes(self) -> usize {
        if self.buffer.bytes(1) <= INLINE_BYTES { size_of::<Stamp>() } else { LINE_PAIR }
    }

    fn stamp_distance(self) -> usize {
        (self.stamp_bytes() + self.buffer.bytes(1)).next_multiple_of(LINE_PAIR)
    }

    /// Zeroes the control words, the stamps, the timings and the words for GPUs.
    ///
    /// # Safety
    /// The block lies at `address`, and the neighbour doesn't know of it yet.
    pub unsafe fn clear(self, address: usize) {
        let words =
            [self.timings()..self.moves(), self.gpu_words()..self.bytes()].map(|it| it.step_by(size_of::<u64>()));
        for offset in
            [Self::CLAIMED, Self::DONE, self.stamp(0), self.stamp(1)].into_iter().chain(words.into_iter().flatten())
        {
            // SAFETY: as the caller promises.
            unsafe { word_at(address + offset) }.store(0, Relaxed);
        }
    }
}
