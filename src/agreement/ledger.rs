//! The division of the heap. Every PE holds the same allocators, and changes them only by what all have learned together.

use super::call::{Call, Extent, HeapBlock, Operation, Recent};
use super::frees::Pending;
use super::group::{Group, Mesh};
use super::slots::{NO_SLOT, SizeSlot, SizeSlots};
use super::verdict::{Growth, Judge, Verdict};
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::range::{Idle, RangeAllocator};

pub const ALIGNMENT: u64 = 256;

/// Offsets from here on are in the signals' arena, and those below in the heap's.
pub const SIGNALS_START: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub block: HeapBlock,
    pub least_bytes: u64,
    pub most_bytes: u64,
    pub lead: u64,
}

pub struct Limits {
    pub heap_bytes: u64,
    pub signal_bytes: u64,
    pub slots: SizeSlot,
}

/// What the PEs know after they have met.
pub struct Met {
    verdict: Verdict,
    /// These two are of the call's first item.
    least_bytes: u64,
    most_bytes: u64,
    /// Whether all are in the same construct, with the same items, and then with the same sizes for the later ones.
    is_same_call: bool,
    is_same_later: bool,
}

pub struct Agreement<M> {
    pub group: Group<M>,
    pub judge: Judge,
    limits: Limits,
    heap: RangeAllocator,
    signals: RangeAllocator,
    slots: SizeSlots,
    pending: Pending,
    /// The blocks of the latest allocation.
    pub placed: Vec<Placed>,
    /// Why those may be the wrong pairs, and whether any PE copies data into its own.
    pub doubt: Option<String>,
    pub copies_in: bool,
    /// These three are set by a meeting, alike on every PE, and cleared by whoever acts on them.
    pub has_released: bool,
    pub have_references_ended: bool,
    pub growth: Option<Growth>,
    pub idle: Idle,
}

pub fn block_length(bytes: u64, lead: u64) -> u64 {
    bytes.saturating_add(lead).max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX)
}

fn total(lengths: impl Iterator<Item = u64>) -> u64 {
    lengths.fold(0, u64::saturating_add)
}

impl<M: Mesh> Agreement<M> {
    pub fn new(group: Group<M>, limits: Limits, strict: bool) -> Self {
        Self {
            group,
            judge: Judge::new(strict),
            heap: RangeAllocator::new(0..limits.heap_bytes),
            signals: RangeAllocator::new(SIGNALS_START..SIGNALS_START + limits.signal_bytes),
            slots: SizeSlots::new(limits.slots),
            limits,
            pending: Pending::default(),
            placed: Vec::new(),
            doubt: None,
            copies_in: false,
            growth: None,
            has_released: false,
            have_references_ended: false,
            idle: Idle::default(),
        }
    }

    /// What is free of the heap on every PE.
    pub fn heap(&self) -> &RangeAllocator {
        &self.heap
    }

    /// Meets the other PEs, and checks that they make the same call. It empties `recent.freed`.
    pub fn meet(&mut self, call: &Call, recent: &mut Recent) -> Result<Met> {
        // A PE that has ended references makes its frees differ from all others', so that they ask.
        let ends = u64::from(recent.has_ended_references);
        let add = |sum: u64, block: &HeapBlock| sum.wrapping_add(mix(mix(0, block.offset), block.length));
        let frees = recent.freed.iter().fold(ends * mix(1, self.group.my_pe().0 as u64), add);
        let later = call.items.iter().skip(1).fold(0, |digest, item| mix(digest, item.bytes));
        let compared = self.group.compare(call.first().bytes, [call.identity(recent), frees, later])?;
        let Some((least_bytes, most_bytes, [is_same_call, is_same_frees, is_same_later])) = compared else {
            return Err(self.dispute(call, recent));
        };

        self.have_references_ended |= std::mem::take(&mut recent.has_ended_references);
        // If all have freed the same blocks since they last met, those are free everywhere, and no pending one has become so.
        let mut growth = Ok(());
        if !is_same_frees {
            let (new, replaced) = (recent.freed.len() as u64, recent.replaced.map_or(u64::MAX, |it| it.old_offset));
            let [totals, news, replaced, ends] =
                self.group.spreads([self.pending.len() as u64 + new, new, replaced, ends])?;
            self.have_references_ended |= ends.high.0 == 1;
            // Every PE has replaced one if the highest is an offset.
            if let Some(ours) = recent.replaced.filter(|_| replaced.differs() && replaced.high.0 != u64::MAX) {
                growth = self.judge.growth(&mut self.group, ours, replaced).map(|growth| self.growth = Some(growth));
            }
            self.pending.settle(&mut self.group, &mut recent.freed, totals, news)?;
        }
        self.release(&mut recent.freed);
        growth?;

        if is_same_call && matches!(call.operation, Operation::Barrier | Operation::Finalize) {
            self.judge.note_in_step();
        }
        let verdict = if is_same_call && call.operation != Operation::Refuse && !self.judge.is_out_of_step() {
            Verdict { lead: call.first().lead, doubt: None, copies_in: call.map.is_some_and(|map| map.copies_in) }
        } else {
            self.judge.calls(&mut self.group, call, recent)?
        };
        Ok(Met { verdict, least_bytes, most_bytes, is_same_call, is_same_later })
    }

    /// Finds out why not all PEs could begin one call on data. Collective.
    #[cold]
    pub fn dispute(&mut self, call: &Call, recent: &Recent) -> Error {
        self.judge.calls(&mut self.group, call, recent).err().expect("the calls differ, or one is refused")
    }

    /// Meets the other PEs for an allocation, and puts in `self.placed` the blocks of all the call's items or, where
    /// the PEs' lists differ or there is no room for all in a row, the block of the first alone.
    ///
    /// `publish` stores a size of this PE's in a slot. That comes before the PEs meet, so that it can be looked up
    /// as soon as any has returned.
    pub fn allocate(
        &mut self,
        call: &Call,
        recent: &mut Recent,
        publish: impl Fn(SizeSlot, u64) -> Result<()>,
    ) -> Result<()> {
        self.placed.clear();
        let result = self.agree_on_sizes(call, recent, publish).and_then(|is_same_call| self.place(call, is_same_call));
        let kept = *result.as_ref().unwrap_or(&0);
        for (index, placed) in self.placed.iter_mut().enumerate() {
            if index >= kept || placed.least_bytes == placed.most_bytes {
                self.slots.give_back(std::mem::replace(&mut placed.block.slot, NO_SLOT));
            }
        }
        self.placed.truncate(kept);
        result.map(drop)
    }

    /// Fills in the sizes of `self.placed`, with a slot for each that may need one. Says whether the calls are the same.
    fn agree_on_sizes(
        &mut self,
        call: &Call,
        recent: &mut Recent,
        publish: impl Fn(SizeSlot, u64) -> Result<()>,
    ) -> Result<bool> {
        let add = |this: &mut Self, Extent { bytes, lead, .. }, may_differ: bool| {
            let slot = if may_differ { this.slots.take() } else { NO_SLOT };
            let block = HeapBlock { offset: 0, length: 0, slot };
            this.placed.push(Placed { block, least_bytes: bytes, most_bytes: bytes, lead });
            if slot == NO_SLOT { Ok(()) } else { publish(slot, bytes) }
        };
        add(self, call.first(), true)?;
        let Met { verdict: Verdict { lead, doubt, copies_in }, least_bytes, most_bytes, is_same_call, is_same_later } =
            self.meet(call, recent)?;
        self.doubt = doubt;
        self.copies_in = copies_in;
        self.placed[0] = Placed { lead, least_bytes, most_bytes, ..self.placed[0] };
        if !is_same_call {
            return Ok(false);
        }
        call.items[1..].iter().try_for_each(|&item| add(self, item, !is_same_later))?;
        if !is_same_later {
            // The largest of the inverted values is the least.
            let mut words: Vec<_> = call.items[1..].iter().map(|item| [!item.bytes, item.bytes]).collect();
            self.group.max(words.as_flattened_mut())?;
            for (placed, [least, most]) in self.placed[1..].iter_mut().zip(words) {
                (placed.least_bytes, placed.most_bytes) = (!least, most);
            }
        }
        Ok(true)
    }

    /// Gives all of `self.placed` their blocks, side by side, or else the first alone. Says how many.
    fn place(&mut self, call: &Call, is_same_call: bool) -> Result<usize> {
        self.placed.iter_mut().for_each(|placed| placed.block.length = block_length(placed.most_bytes, placed.lead));
        let is_signals = call.operation == Operation::AllocateSignals;
        let arena = if is_signals { &mut self.signals } else { &mut self.heap };
        let has_slot = |placed: &Placed| placed.least_bytes == placed.most_bytes || placed.block.slot != NO_SLOT;
        for count in [self.placed.len(), 1] {
            let blocks = &mut self.placed[..count];
            let length = total(blocks.iter().map(|placed| placed.block.length));
            // The top of the heap may hold asymmetric buffers, which the agreement doesn't know.
            let allocate = || arena.allocate_sparing(length, ALIGNMENT, self.limits.heap_bytes);
            if let Some(mut offset) = blocks.iter().all(has_slot).then(allocate).flatten() {
                for placed in blocks {
                    placed.block.offset = offset;
                    offset += placed.block.length;
                }
                self.idle.allocated(length);
                return Ok(count);
            }
        }

        let (name, largest_free, capacity) = ((call.name)(0), arena.largest_free(), self.limits.heap_bytes);
        if !has_slot(&self.placed[0]) {
            return Err(Error::Collective(format!(
                "can't allocate {name}: {} live blocks have sizes that differ between PEs, which is the limit. \
                 Free some, or give them equal sizes.",
                self.limits.slots
            )));
        }
        if is_signals {
            return Err(Error::Collective(format!(
                "can't allocate {} signals: there is room for {} in a row, of {}. Free some, or keep them in a mapped buffer.",
                self.placed[0].most_bytes / 8,
                largest_free / 8,
                self.limits.signal_bytes / 8
            )));
        }
        // The advice covers the whole construct, or else each of its items would cost the user a run.
        let later = call.items.iter().skip(self.placed.len());
        let mut totals = [
            total(self.placed.iter().map(|placed| placed.most_bytes).chain(later.clone().map(|item| item.bytes))),
            total(
                self.placed
                    .iter()
                    .map(|placed| placed.block.length)
                    .chain(later.map(|item| block_length(item.bytes, item.lead))),
            ),
        ];
        if !is_same_call {
            self.group.max(&mut totals)?;
        }
        let buffer = match call.items.len() - 1 {
            0 => name,
            more => format!("{name} and {more} more of its construct's items"),
        };
        let needed = (capacity - self.heap.free_before(capacity)).saturating_add(totals[1]);
        Err(Error::HeapFull { buffer, bytes: totals[0], largest_free, capacity, needed, cure: None })
    }

    /// Releases `blocks`, and empties the list. Neighbours go back as one range.
    fn release(&mut self, blocks: &mut Vec<HeapBlock>) {
        blocks.sort_unstable_by_key(|block| block.offset);
        for run in blocks.chunk_by(|a, b| a.offset + a.length == b.offset) {
            let (start, last) = (run[0].offset, run[run.len() - 1]);
            let arena = if start >= SIGNALS_START { &mut self.signals } else { &mut self.heap };
            arena.release(start..last.offset + last.length).expect("each PE frees a block once");
            self.idle.freed(last.offset + last.length - start);
            self.has_released = true;
        }
        blocks.drain(..).for_each(|block| self.slots.give_back(block.slot));
    }
}
