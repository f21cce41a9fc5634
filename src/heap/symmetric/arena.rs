//! The allocator that every PE holds a copy of, and the sync round that keeps the copies equal.

use std::ops::Range;

use super::call::{BlockRequest, HeapBlock, LocalChanges, NO_SLOT, SizeSlot, SyncCall, SyncKind};
use super::frees::{FreeCounts, PendingFrees};
use super::pairing::{Growth, PairChecker, Pairing};
use crate::base::address::Offset;
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::id_allocator::IdAllocator;
use crate::base::range::{IdleBytes, RangeAllocator};
use crate::base::size::Size;
use crate::team::checker::{CallKind, explain_mismatch};
use crate::team::{Comparison, Coordinator};

/// Every block's offset and length are multiples of this.
pub const ALIGNMENT: usize = 256;

/// Signals have an arena of their own. Its offsets count from here, so that one list of frees serves both arenas.
pub const SIGNALS_START: Offset = Offset::new(1 << 62);

/// A block that has just been placed, with what is known of its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub block: HeapBlock,
    /// The buffer's size on the PE where it is smallest, and where it is largest.
    pub least_bytes: u64,
    pub most_bytes: u64,
    /// How far into the block the buffer starts.
    pub lead: usize,
}

#[derive(Clone, Copy)]
pub struct ArenaSizes {
    pub heap_bytes: usize,
    pub signal_bytes: usize,
    /// How many live buffers may have sizes that differ between PEs.
    pub slots: SizeSlot,
}

impl ArenaSizes {
    fn heap_end(&self) -> Offset {
        Offset::new(self.heap_bytes)
    }
}

/// What the PEs know of their calls after the first step of a round.
struct Compared {
    /// The least and the most bytes that any PE asks for in its first block.
    least_bytes: u64,
    most_bytes: u64,
    /// Whether all are in the same construct, with the same items.
    is_same_call: bool,
    /// Whether all ask for the same sizes in their other blocks.
    are_later_sizes_equal: bool,
}

pub struct SymmetricArena {
    sizes: ArenaSizes,
    heap: RangeAllocator<Offset>,
    signals: RangeAllocator<Offset>,
    size_slots: IdAllocator,
    pending: PendingFrees,
    pub checker: PairChecker,
    /// The input of the next round. A round empties its list of freed blocks.
    pub changes: LocalChanges,
    /// The blocks of the latest allocation, and how the PEs' buffers in them pair up.
    pub placed: Vec<Placed>,
    pub pairing: Pairing,
    // A round sets the next three, alike on every PE, and whoever acts on one clears it.
    /// Whether blocks have become free.
    pub has_released: bool,
    pub any_has_leased_frees: bool,
    pub growth: Option<Growth>,
    pub idle: IdleBytes,
}

/// The length of the block for a buffer of `bytes` that starts `lead` bytes into it.
pub fn block_length(bytes: u64, lead: usize) -> usize {
    (bytes as usize).saturating_add(lead).max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

fn total(lengths: impl Iterator<Item = u64>) -> u64 {
    lengths.fold(0, u64::saturating_add)
}

impl SymmetricArena {
    pub fn new(sizes: ArenaSizes, checker: PairChecker) -> Self {
        Self {
            sizes,
            heap: RangeAllocator::new(Offset::ZERO..sizes.heap_end()),
            signals: RangeAllocator::new(SIGNALS_START..SIGNALS_START + sizes.signal_bytes),
            size_slots: IdAllocator::new(sizes.slots),
            pending: PendingFrees::default(),
            checker,
            changes: LocalChanges::default(),
            placed: Vec::new(),
            pairing: Pairing::default(),
            has_released: false,
            any_has_leased_frees: false,
            growth: None,
            idle: IdleBytes::default(),
        }
    }

    /// The ranges of at least `length` that are free on every PE.
    pub fn free_ranges(&self, length: usize) -> impl Iterator<Item = Range<Offset>> {
        self.heap.free_ranges(length)
    }

    /// Where the highest block ends.
    pub fn blocks_end(&self) -> Offset {
        self.sizes.heap_end() - self.heap.free_before(self.sizes.heap_end())
    }

    /// A round that allocates nothing. Collective.
    #[inline]
    pub fn sync(&mut self, coordinator: &mut Coordinator, call: &SyncCall) -> Result<()> {
        self.compare(coordinator, call).map(drop)
    }

    /// A round that fills [`placed`](Self::placed) with the blocks of `call`. It places the first alone where the PEs' lists differ,
    /// or there is no room for all side by side. Collective.
    ///
    /// `publish` stores a size of this PE's in a slot. That comes before the PEs synchronize, so that any PE can look the size up as
    /// soon as it has returned.
    pub fn allocate(
        &mut self,
        coordinator: &mut Coordinator,
        call: &SyncCall,
        publish: impl Fn(SizeSlot, u64),
    ) -> Result<()> {
        self.placed.clear();
        let result = self.agree_on_sizes(coordinator, call, publish).and_then(|is_same_call| {
            self.place(call.kind).ok_or_else(|| self.why_full(coordinator, call, is_same_call))
        });
        let count = *result.as_ref().unwrap_or(&0);
        for (index, placed) in self.placed.iter_mut().enumerate() {
            let needs_slot = index < count && placed.least_bytes != placed.most_bytes;
            if !needs_slot && placed.block.slot != NO_SLOT {
                self.size_slots.release(std::mem::replace(&mut placed.block.slot, NO_SLOT));
            }
        }
        self.placed.truncate(count);
        result.map(drop)
    }

    /// The first step of every round: checks that the PEs' calls go together, and releases the blocks that all have freed.
    fn compare(&mut self, coordinator: &mut Coordinator, call: &SyncCall) -> Result<Compared> {
        // A PE with leased frees makes its digest of frees differ from all others, so that they take the longer way and ask.
        let own_mark = if self.changes.has_leased_frees { mix(1, coordinator.my_pe().0 as u64) } else { 0 };
        let add_block =
            |sum: u64, block: &HeapBlock| sum.wrapping_add(mix(mix(0, block.offset.to_word()), block.length as u64));
        let frees = self.changes.freed.iter().fold(own_mark, add_block);
        let later_sizes = call.blocks.iter().skip(1).fold(0, |digest, block| mix(digest, block.bytes));

        let digests = [call.digest(&self.changes), frees, later_sizes];
        let Some(Comparison { least, most, are_equal }) = coordinator.compare(call.first_block().bytes, digests) else {
            let cure = self.checker.why_out_of_step();
            let kind = if call.kind == SyncKind::Refuse { CallKind::Refused } else { CallKind::Sync { cure } };
            return Err(explain_mismatch(coordinator, kind, call.describe));
        };
        let [is_same_call, are_frees_equal, are_later_sizes_equal] = are_equal;

        // If all have freed the same blocks since the last round, those are free everywhere, and no pending one has become so.
        let growth_check = if are_frees_equal { Ok(()) } else { self.reconcile_frees(coordinator) };
        self.any_has_leased_frees |= std::mem::take(&mut self.changes.has_leased_frees);
        self.release_freed();
        growth_check?;

        self.pairing = self.checker.check(coordinator, call, &self.changes, is_same_call)?;
        Ok(Compared { least_bytes: least, most_bytes: most, is_same_call, are_later_sizes_equal })
    }

    /// For PEs that have freed different blocks: leaves in the list of freed blocks those that all have freed by now. The error is
    /// that of containers which have grown out of step.
    fn reconcile_frees(&mut self, coordinator: &mut Coordinator) -> Result<()> {
        const NONE_REPLACED: u64 = u64::MAX;
        let changes = &mut self.changes;
        let new = changes.freed.len() as u64;
        let replaced = changes.replaced.map_or(NONE_REPLACED, |replaced| replaced.old_offset.to_word());
        let [total, new, replaced, has_leased_frees] =
            coordinator.spreads([self.pending.len() as u64 + new, new, replaced, changes.has_leased_frees.into()]);
        self.any_has_leased_frees |= has_leased_frees.high.value == 1;

        let have_all_replaced_one = replaced.high.value != NONE_REPLACED;
        let ours = changes.replaced.filter(|_| have_all_replaced_one && replaced.differs());
        let growth = ours.map(|ours| self.checker.check_growth(coordinator, ours, replaced));
        self.pending.exchange(coordinator, &mut changes.freed, FreeCounts { new, total });
        self.growth = growth.transpose()?;
        Ok(())
    }

    /// Releases the freed blocks, and empties their list. Blocks that lie side by side go back as one range.
    fn release_freed(&mut self) {
        let blocks = &mut self.changes.freed;
        blocks.sort_unstable_by_key(|block| block.offset);
        for run in blocks.chunk_by(|a, b| a.offset + a.length == b.offset) {
            let offsets = run[0].offset..run[run.len() - 1].offsets().end;
            self.idle.freed(offsets.end - offsets.start);
            self.has_released = true;
            let allocator = if offsets.start >= SIGNALS_START { &mut self.signals } else { &mut self.heap };
            allocator.release(offsets).expect("each PE frees a block once");
        }
        for block in blocks.drain(..).filter(|block| block.slot != NO_SLOT) {
            self.size_slots.release(block.slot);
        }
    }

    /// Fills `placed` with the sizes of the buffers, and a slot for each that may need one. Says whether the calls are the same.
    fn agree_on_sizes(
        &mut self,
        coordinator: &mut Coordinator,
        call: &SyncCall,
        publish: impl Fn(SizeSlot, u64),
    ) -> Result<bool> {
        let add = |arena: &mut Self, BlockRequest { bytes, lead, .. }, may_differ: bool| {
            let slot = if may_differ { arena.size_slots.take_lowest() } else { None };
            if let Some(slot) = slot {
                publish(slot, bytes);
            }
            let block = HeapBlock { offset: Offset::ZERO, length: 0, slot: slot.unwrap_or(NO_SLOT) };
            arena.placed.push(Placed { block, least_bytes: bytes, most_bytes: bytes, lead });
        };
        add(self, call.first_block(), true);
        let Compared { least_bytes, most_bytes, is_same_call, are_later_sizes_equal } =
            self.compare(coordinator, call)?;
        self.placed[0] = Placed { lead: self.pairing.lead, least_bytes, most_bytes, ..self.placed[0] };
        if !is_same_call {
            return Ok(false);
        }
        for &block in &call.blocks[1..] {
            add(self, block, !are_later_sizes_equal);
        }
        if !are_later_sizes_equal {
            // The largest of the inverted sizes is the least size.
            let mut extremes: Vec<_> = call.blocks[1..].iter().map(|block| [!block.bytes, block.bytes]).collect();
            coordinator.max(extremes.as_flattened_mut());
            for (placed, [inverted_least, most]) in self.placed[1..].iter_mut().zip(extremes) {
                placed.least_bytes = !inverted_least;
                placed.most_bytes = most;
            }
        }
        Ok(true)
    }

    /// Gives all of `placed` their offsets, side by side, or else the first alone. Says how many, unless not even the first fits.
    fn place(&mut self, kind: SyncKind) -> Option<usize> {
        for placed in &mut self.placed {
            placed.block.length = block_length(placed.most_bytes, placed.lead);
        }
        let is_in_control_window = matches!(kind, SyncKind::AllocateSignals | SyncKind::AllocateStaging);
        let allocator = if is_in_control_window { &mut self.signals } else { &mut self.heap };
        for count in [self.placed.len(), 1] {
            let blocks = &mut self.placed[..count];
            if blocks.iter().any(lacks_slot) {
                continue;
            }
            let length = blocks.iter().map(|placed| placed.block.length).fold(0, usize::saturating_add);
            // The top of the window is spared where possible, as it may hold asymmetric buffers.
            let Some(mut offset) = allocator.allocate_sparing(length, ALIGNMENT, self.sizes.heap_end()) else {
                continue;
            };
            for placed in blocks {
                placed.block.offset = offset;
                offset += placed.block.length;
            }
            self.idle.allocated(length);
            return Some(count);
        }
        None
    }

    /// The error for a call of which nothing could be placed. Collective.
    #[cold]
    fn why_full(&self, coordinator: &mut Coordinator, call: &SyncCall, is_same_call: bool) -> Error {
        let name = (call.name)(0);
        if lacks_slot(&self.placed[0]) {
            return Error::Collective(format!(
                "can't allocate {name}: {} live blocks have sizes that differ between PEs, which is the limit. \
                 Free some, or give them equal sizes.",
                self.sizes.slots
            ));
        }
        if call.kind == SyncKind::AllocateSignals {
            return Error::Collective(format!(
                "can't allocate {} signals: there is room for {} in a row, of {}. Free some, or keep them in a mapped buffer.",
                self.placed[0].most_bytes / 8,
                self.signals.largest_free() / 8,
                self.sizes.signal_bytes / 8
            ));
        }
        if call.kind == SyncKind::AllocateStaging {
            return Error::Collective(format!(
                "the exchanges need more than the {} of staging memory that is left beside a GPU. Free some, or send less at once.",
                Size(self.signals.largest_free() as u64)
            ));
        }
        // The advice covers the whole construct, or else each of its items would cost the user a run.
        let later = call.blocks.iter().skip(self.placed.len());
        let bytes = self.placed.iter().map(|placed| placed.most_bytes).chain(later.clone().map(|block| block.bytes));
        let later_lengths = later.map(|block| block_length(block.bytes, block.lead));
        let lengths = self.placed.iter().map(|placed| placed.block.length).chain(later_lengths);
        let mut totals = [total(bytes), total(lengths.map(|length| length as u64))];
        if !is_same_call {
            coordinator.max(&mut totals);
        }
        let [bytes, length] = totals;
        Error::HeapFull {
            buffer: match call.blocks.len() - 1 {
                0 => name,
                more => format!("{name} and {more} more of its construct's items"),
            },
            bytes,
            largest_free: self.heap.largest_free() as u64,
            capacity: self.sizes.heap_bytes as u64,
            needed: self.blocks_end().to_word().saturating_add(length),
            cure: None,
        }
    }
}

/// Whether a buffer's sizes differ between PEs, and no slot was left to tell them in.
fn lacks_slot(placed: &Placed) -> bool {
    placed.least_bytes != placed.most_bytes && placed.block.slot == NO_SLOT
}
