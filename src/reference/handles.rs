//! The handle table, by which the owner of a buffer tells those who have a reference whether the buffer is still there.
//!
//! A slot is two words of the control window: a generation that no other buffer ever has, and a count of leases. A free ends the
//! handle at once, and waits for nobody. The slot and the buffer's block are reused only when no hazard and no lease is left.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::hazards::Hazards;
use crate::base::address::Offset;
use crate::base::id_allocator::IdAllocator;
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;
use crate::transport::{Segment, Segments};

pub const SLOT_BYTES: usize = 16;

/// Where the count of leases is in a slot.
pub(super) const LEASES_OFFSET: usize = 8;

/// Every generation has these top bits, by which most garbage is told from a stale reference.
const MARK: u64 = 0xa5c3 << 48;
const COUNTER_BITS: u64 = (1 << 48) - 1;

/// A look at the hazards interrupts all PEs of the node. So it waits for this many ended handles, or for this many bytes of their
/// blocks. In a small heap it waits for fewer bytes.
const BATCH: usize = 64;
const BATCH_BYTES: usize = 1 << 20;

/// Whether `word` could be the generation of some handle.
#[inline(always)]
pub fn is_generation(word: u64) -> bool {
    word & !COUNTER_BITS == MARK
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub slot: u32,
    /// What the slot shows while the buffer lives.
    pub generation: u64,
}

/// Whether [`HandleTable::reclaim`] waits for the copies that threads of this node have begun.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reclaiming {
    Blocking,
    NonBlocking,
}

/// Where the CPU finds the heap in host memory and the handle table of another PE. Both are 0 where it doesn't.
#[derive(Clone, Copy, Default)]
pub struct DirectAddresses {
    pub heap: usize,
    pub slots: usize,
}

/// A handle whose buffer has been freed, and which a peer may still be using.
struct Ended {
    handle: Handle,
    /// The offsets of its block, if that is asymmetric. A symmetric one is reused only after a sync round anyway.
    block: Option<Range<Offset>>,
}

struct State {
    slots: IdAllocator,
    /// The slots from this one on have never been used, and may hold anything.
    first_unused: u32,
    latest_generation: u64,
    ended: Vec<Ended>,
    /// How many of those were still in use at the last look.
    still_used: usize,
    /// The bytes of the blocks whose handles have ended since then.
    new_bytes: usize,
}

pub struct HandleTable {
    pub hazards: Hazards,
    pub slots: u32,
    /// For each PE. With `heap_bytes`, it is all that the quickest path of a transfer reads.
    pub direct: Box<[DirectAddresses]>,
    /// The size of the heap's window in host memory.
    pub heap_bytes: usize,
    window: &'static Segment,
    start: Offset,
    batch_bytes: usize,
    state: Mutex<State>,
    has_ended: AtomicBool,
    has_ended_leased: AtomicBool,
}

impl HandleTable {
    /// What a table of so many `slots` takes. After them comes the word of [`ends_offset`](Self::ends_offset).
    pub fn bytes(slots: u32) -> usize {
        (slots as usize + 1) * SLOT_BYTES
    }

    /// A table at `start` in the control window.
    pub fn new(segments: &Segments, n_pes: usize, start: Offset, slots: u32, hazards: Hazards) -> Self {
        let &Segments { control, host, .. } = segments;
        let direct = |pe| {
            Some(DirectAddresses {
                heap: host?.direct_address(Pe(pe), Offset::ZERO)?,
                slots: control.direct_address(Pe(pe), start)?,
            })
        };
        let state = State {
            slots: IdAllocator::new(slots),
            first_unused: 0,
            // With a random start, a reference that an earlier job has left in a file is stale.
            latest_generation: RandomState::new().hash_one(control.base()),
            ended: Vec::new(),
            still_used: 0,
            new_bytes: 0,
        };
        Self {
            hazards,
            slots,
            direct: (0..n_pes).map(|pe| direct(pe).unwrap_or_default()).collect(),
            heap_bytes: host.map_or(0, Segment::bytes),
            window: control,
            start,
            batch_bytes: host.map_or(BATCH_BYTES, |host| BATCH_BYTES.min(host.bytes() / 64)),
            state: Mutex::new(state),
            has_ended: AtomicBool::new(false),
            has_ended_leased: AtomicBool::new(false),
        }
    }

    /// Where `slot` is in every PE's control window.
    #[inline(always)]
    pub fn offset(&self, slot: u32) -> Offset {
        self.start + slot as usize * SLOT_BYTES
    }

    /// Where every PE has a word that changes whenever one of its handles ends.
    pub(super) fn ends_offset(&self) -> Offset {
        self.offset(self.slots)
    }

    fn generation_word(&self, slot: u32) -> &AtomicU64 {
        self.window.word(self.offset(slot))
    }

    fn leases_word(&self, slot: u32) -> &AtomicU64 {
        self.window.word(self.offset(slot) + LEASES_OFFSET)
    }

    /// The live handle in `slot`.
    pub fn handle_in(&self, slot: u32) -> Handle {
        Handle { slot, generation: self.generation_word(slot).load(Relaxed) }
    }

    /// Makes a new handle, and gives its slot, unless all are taken.
    pub fn issue(&self) -> Option<u32> {
        let state = &mut *self.state.lock();
        let slot = state.slots.take_lowest()?;
        // A slot that has been used keeps its count, as a PE with a stale reference raises that for a moment.
        if slot == state.first_unused {
            state.first_unused += 1;
            self.leases_word(slot).store(0, Relaxed);
        }
        state.latest_generation = state.latest_generation.wrapping_add(1);
        self.generation_word(slot).store(MARK | state.latest_generation & COUNTER_BITS, Release);
        Some(slot)
    }

    /// Ends the handle in `slot`, and keeps `block` until nobody uses it. Says whether it is time to [reclaim](Self::reclaim).
    pub fn end(&self, slot: u32, block: Option<Range<Offset>>) -> bool {
        let state = &mut *self.state.lock();
        let generation = self.generation_word(slot).swap(0, SeqCst);
        // A peer raises the count and then reads the generation, so one of the two sees the other.
        let is_leased = self.leases_word(slot).load(SeqCst) != 0;
        self.window.word(self.ends_offset()).fetch_add(1, Release);
        state.new_bytes += block.as_ref().map_or(0, |block| block.end - block.start);
        state.ended.push(Ended { handle: Handle { slot, generation }, block });
        self.has_ended.store(true, Release);
        if is_leased {
            self.has_ended_leased.store(true, Release);
        }
        state.ended.len() >= BATCH + 2 * state.still_used || state.new_bytes >= self.batch_bytes
    }

    /// Whether any handle has ended since the last call. It clears that flag, and the one for leased handles.
    #[inline]
    pub fn take_ended_flags(&self) -> bool {
        if self.has_ended_leased() {
            self.has_ended_leased.store(false, SeqCst);
        }
        self.has_ended.load(Acquire) && self.has_ended.swap(false, Acquire)
    }

    /// Whether a handle that some PE has a lease on has ended since the last [`take_ended_flags`](Self::take_ended_flags).
    #[inline(always)]
    pub fn has_ended_leased(&self) -> bool {
        self.has_ended_leased.load(Acquire)
    }

    /// Whether any handle has ended and is not yet reclaimed.
    pub fn has_unreclaimed(&self) -> bool {
        !self.state.lock().ended.is_empty()
    }

    /// Frees the slots of the ended handles that nobody uses, and gives their blocks.
    pub fn reclaim(&self, reclaiming: Reclaiming) -> Vec<Range<Offset>> {
        let State { slots, ended, still_used, new_bytes, .. } = &mut *self.state.lock();
        if ended.is_empty() {
            return Vec::new();
        }
        let mut hazards = self.hazards.current();
        while reclaiming == Reclaiming::Blocking && ended.iter().any(|ended| hazards.contains(&ended.handle.generation))
        {
            std::thread::yield_now();
            hazards = self.hazards.current();
        }
        let is_unused = |&mut Ended { handle, .. }: &mut Ended| {
            !hazards.contains(&handle.generation) && self.leases_word(handle.slot).load(Acquire) == 0
        };
        let mut blocks = Vec::new();
        for Ended { handle, block } in ended.extract_if(.., is_unused) {
            slots.release(handle.slot);
            blocks.extend(block);
        }
        *still_used = ended.len();
        *new_bytes = 0;
        blocks
    }
}
