//! The agreement: how all PEs come to the same offset for a block, and to the same moment for reusing one.
//!
//! Every PE holds the same allocators, and changes them only here, by what all have learned together.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use super::call::{self, Call, Extent, Operation};
use super::group::{Group, Mesh};
use super::slots::{NO_SLOT, Slot, Slots};
use crate::digest::mix;
use crate::error::{Error, Result};
use crate::range::RangeAllocator;

pub const ALIGNMENT: u64 = 256;

/// Offsets from here on are in the signals' arena, and those below in the heap's.
pub const SIGNALS_START: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub offset: u64,
    pub length: u64,
    pub slot: Slot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub block: Block,
    pub least_bytes: u64,
    pub most_bytes: u64,
    pub lead: u64,
}

pub struct Limits {
    pub heap_bytes: u64,
    pub signal_bytes: u64,
    pub slots: Slot,
}

/// Why there is no room. It is the same on every PE.
#[derive(Debug, PartialEq, Eq)]
pub enum Full {
    Arena { bytes: u64, largest_free: u64, needed: u64 },
    Slots,
}

/// What the PEs know after they have met.
pub struct Met {
    lead: u64,
    least_bytes: u64,
    most_bytes: u64,
    /// Whether all are in the same construct, with the same items to follow, and then with the same sizes for those.
    is_same_call: bool,
    is_same_following: bool,
}

pub struct Agreement<M> {
    pub group: Group<M>,
    limits: Limits,
    heap: RangeAllocator,
    signals: RangeAllocator,
    slots: Slots,
    /// The blocks of the latest allocation.
    pub placed: Vec<Placed>,
    /// Freed here, but not yet known to be freed everywhere.
    pending: BTreeMap<u64, Block>,
    strict: bool,
    has_warned: bool,
    /// A warning that the caller should print, once for the job.
    pub warning: Option<String>,
}

impl<M: Mesh> Agreement<M> {
    pub fn new(group: Group<M>, limits: Limits, strict: bool) -> Self {
        Self {
            group,
            heap: RangeAllocator::new(0..limits.heap_bytes),
            signals: RangeAllocator::new(SIGNALS_START..SIGNALS_START + limits.signal_bytes),
            slots: Slots::new(limits.slots),
            limits,
            placed: Vec::new(),
            pending: BTreeMap::new(),
            strict,
            has_warned: false,
            warning: None,
        }
    }

    /// Meets the other PEs, and checks that they make the same call.
    ///
    /// `freed` holds the blocks freed here since the last call, after which this PE has completed its puts.
    /// It is left empty.
    pub fn meet(&mut self, call: &Call, freed: &mut Vec<Block>) -> Result<Met> {
        let frees = freed.iter().fold(0u64, |sum, block| sum.wrapping_add(mix(mix(0, block.offset), block.length)));
        let following = call.following.iter().fold(0, |digest, extent| mix(digest, extent.bytes));
        // The largest of the inverted values is the least.
        let mut words = [call.bytes, call.identity(), frees, following].map(|word| [!word, word]);
        self.group.max(words.as_flattened_mut())?;
        let [_, is_same_call, is_same_frees, is_same_following] = words.map(|[least, most]| !least == most);

        // If all have freed the same blocks since they last met, then no block of before has gained a last free.
        if !is_same_frees {
            self.pending.extend(freed.drain(..).map(|block| (block.offset, block)));
            *freed = self.take_freed_everywhere()?;
        }
        self.release(freed);

        let mut lead = call.lead;
        if !is_same_call || call.operation == Operation::Refuse {
            let [leads, may_drop] = self.group.spreads([call.lead, call.may_drop_lead.into()])?;
            if leads.differs() && may_drop.low.0 == 1 {
                lead = 0;
            }
            self.warning = call::judge(&mut self.group, &Call { lead, ..*call }, self.strict, !self.has_warned)?;
            self.has_warned |= self.warning.is_some();
        }
        Ok(Met { lead, least_bytes: !words[0][0], most_bytes: words[0][1], is_same_call, is_same_following })
    }

    /// Meets the other PEs for an allocation, and puts its block in `self.placed`. After it come the blocks of all
    /// the call's following items, or of none: that saves an agreement for each, where every PE has the same list.
    ///
    /// `publish` stores a size of this PE's in a slot. That comes before the PEs meet, so that it can be looked up
    /// as soon as any has returned.
    pub fn allocate(
        &mut self,
        call: &Call,
        freed: &mut Vec<Block>,
        publish: impl Fn(Slot, u64) -> Result<()>,
    ) -> Result<std::result::Result<(), Full>> {
        self.placed.clear();
        let result = self.agree_on_sizes(call, freed, publish).map(|()| self.place(call));
        let kept = if let Ok(Ok(count)) = result { count } else { 0 };
        for (index, placed) in self.placed.iter_mut().enumerate() {
            if index >= kept || placed.least_bytes == placed.most_bytes {
                self.slots.give_back(std::mem::replace(&mut placed.block.slot, NO_SLOT));
            }
        }
        self.placed.truncate(kept);
        result.map(|placed| placed.map(drop))
    }

    /// Fills in the sizes of `self.placed`, with a slot for each that may need one.
    fn agree_on_sizes(
        &mut self,
        call: &Call,
        freed: &mut Vec<Block>,
        publish: impl Fn(Slot, u64) -> Result<()>,
    ) -> Result<()> {
        let add = |this: &mut Self, Extent { bytes, lead }, may_differ: bool| {
            let slot = if may_differ { this.slots.take() } else { NO_SLOT };
            this.placed.push(Placed {
                block: Block { offset: 0, length: 0, slot },
                least_bytes: bytes,
                most_bytes: bytes,
                lead,
            });
            if slot == NO_SLOT { Ok(()) } else { publish(slot, bytes) }
        };
        add(self, Extent { bytes: call.bytes, lead: call.lead }, true)?;
        let met = self.meet(call, freed)?;
        (self.placed[0].least_bytes, self.placed[0].most_bytes) = (met.least_bytes, met.most_bytes);
        self.placed[0].lead = met.lead;
        if !met.is_same_call {
            return Ok(());
        }
        call.following.iter().try_for_each(|&extent| add(self, extent, !met.is_same_following))?;
        if !met.is_same_following {
            let mut words: Vec<_> = call.following.iter().map(|extent| [!extent.bytes, extent.bytes]).collect();
            self.group.max(words.as_flattened_mut())?;
            for (placed, [least, most]) in self.placed[1..].iter_mut().zip(words) {
                (placed.least_bytes, placed.most_bytes) = (!least, most);
            }
        }
        Ok(())
    }

    /// Gives all of `self.placed` their blocks, side by side, or else the first alone. Says how many.
    fn place(&mut self, call: &Call) -> std::result::Result<usize, Full> {
        for placed in &mut self.placed {
            let bytes = placed.most_bytes.saturating_add(placed.lead).max(1);
            placed.block.length = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX);
        }
        let (arena, end) = match call.operation {
            Operation::AllocateSignals => (&mut self.signals, SIGNALS_START + self.limits.signal_bytes),
            _ => (&mut self.heap, self.limits.heap_bytes),
        };
        let has_slot = |placed: &Placed| placed.least_bytes == placed.most_bytes || placed.block.slot != NO_SLOT;
        for count in [self.placed.len(), 1] {
            let blocks = &mut self.placed[..count];
            let length = blocks.iter().fold(0u64, |sum, placed| sum.saturating_add(placed.block.length));
            if let Some(mut offset) = blocks.iter().all(has_slot).then(|| arena.allocate(length, ALIGNMENT)).flatten() {
                for placed in blocks {
                    placed.block.offset = offset;
                    offset += placed.block.length;
                }
                return Ok(count);
            }
        }
        let first = &self.placed[0];
        if !has_slot(first) {
            return Err(Full::Slots);
        }
        let needed = (end - arena.free_before(end)).saturating_add(first.block.length);
        Err(Full::Arena { bytes: first.most_bytes, largest_free: arena.largest_free(), needed })
    }

    /// The PE with the fewest pending blocks lists them, and each PE strikes out those that it still uses.
    /// So the cost follows the frees, and not the number of live blocks.
    fn take_freed_everywhere(&mut self) -> Result<Vec<Block>> {
        let [counts] = self.group.spreads([self.pending.len() as u64])?;
        if counts.low.0 == 0 {
            return Ok(Vec::new());
        }
        let offsets = self.group.broadcast(counts.low.1, || self.pending.keys().copied().collect())?;
        let bit = |(index, offset): (usize, &u64)| u64::from(self.pending.contains_key(offset)) << index;
        let mut bits: Vec<u64> = offsets.chunks(64).map(|chunk| chunk.iter().enumerate().map(bit).sum()).collect();
        self.group.and(&mut bits)?;
        let survivors = offsets.iter().enumerate().filter(|(index, _)| bits[index / 64] >> (index % 64) & 1 == 1);
        Ok(survivors.filter_map(|(_, offset)| self.pending.remove(offset)).collect())
    }

    /// Releases `blocks`, and empties the list. Neighbours go back as one range.
    fn release(&mut self, blocks: &mut Vec<Block>) {
        blocks.sort_unstable_by_key(|block| block.offset);
        for run in blocks.chunk_by(|a, b| a.offset + a.length == b.offset) {
            let (start, last) = (run[0].offset, run[run.len() - 1]);
            let arena = if start >= SIGNALS_START { &mut self.signals } else { &mut self.heap };
            arena.release(start..last.offset + last.length).expect("each PE frees a block once");
        }
        blocks.drain(..).for_each(|block| self.slots.give_back(block.slot));
    }
}

impl Full {
    pub fn into_error(self, buffer: String, operation: Operation, limits: &Limits) -> Error {
        match self {
            Self::Slots => Error::Collective(format!(
                "can't allocate {buffer}: {} live blocks have sizes that differ between PEs, which is the limit. \
                 Free some, or give them equal sizes.",
                limits.slots
            )),
            Self::Arena { bytes, largest_free, .. } if operation == Operation::AllocateSignals => {
                Error::Collective(format!(
                    "can't allocate {} signals: there is room for {} in a row, of {}. Free some, or keep them in a mapped buffer.",
                    bytes / 8,
                    largest_free / 8,
                    limits.signal_bytes / 8
                ))
            }
            Self::Arena { bytes, largest_free, needed } => {
                Error::HeapFull { buffer, bytes, largest_free, capacity: limits.heap_bytes, needed }
            }
        }
    }
}
