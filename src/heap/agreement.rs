//! The agreement: how all PEs come to the same offset for a block, and to the same moment for reusing one.
//!
//! Every PE holds the same allocators, and changes them only here, by what all have learned together.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use super::call::{self, Call, Operation};
use super::group::{Group, Mesh};
use crate::digest::mix;
use crate::error::{Error, Result};
use crate::range::RangeAllocator;

pub const ALIGNMENT: u64 = 256;

/// Offsets from here on are in the signals' arena, and those below in the heap's.
pub const SIGNALS_START: u64 = 1 << 62;

/// Where each PE keeps its own size of a block whose sizes differ, for the others to look up.
pub type Slot = u32;
pub const NO_SLOT: Slot = Slot::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub offset: u64,
    pub length: u64,
    pub slot: Slot,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Placed {
    pub block: Block,
    pub least_bytes: u64,
    pub most_bytes: u64,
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

pub struct Agreement<M> {
    pub group: Group<M>,
    limits: Limits,
    heap: RangeAllocator,
    signals: RangeAllocator,
    free_slots: Vec<Slot>,
    next_slot: Slot,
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
            limits,
            free_slots: Vec::new(),
            next_slot: 0,
            pending: BTreeMap::new(),
            strict,
            has_warned: false,
            warning: None,
        }
    }

    /// Meets the other PEs, and checks that they make the same call. Gives the least and the most bytes asked for.
    ///
    /// `freed` holds the blocks freed here since the last call, after which this PE has completed its puts.
    /// It is left empty.
    pub fn meet(&mut self, call: &Call, freed: &mut Vec<Block>) -> Result<(u64, u64)> {
        let frees = freed.iter().fold(0u64, |sum, block| sum.wrapping_add(mix(mix(0, block.offset), block.length)));
        // The largest of the inverted values is the least. All six words and their checksum share a cache line.
        let mut words = [call.bytes, call.identity(), frees].map(|word| [!word, word]);
        self.group.max(words.as_flattened_mut())?;
        let [(least, most), identities, frees] = words.map(|[least, most]| (!least, most));

        // If all have freed the same blocks since they last met, then no block of before has gained a last free.
        if frees.0 != frees.1 {
            self.pending.extend(freed.drain(..).map(|block| (block.offset, block)));
            *freed = self.take_freed_everywhere()?;
        }
        freed.sort_unstable_by_key(|block| block.offset);
        freed.drain(..).for_each(|block| self.release(block));

        if identities.0 != identities.1 || call.operation == Operation::Refuse {
            self.warning = call::judge(&mut self.group, call, self.strict, !self.has_warned)?;
            self.has_warned |= self.warning.is_some();
        }
        Ok((least, most))
    }

    /// Meets the other PEs for an allocation, and places its block. `publish` stores this PE's size in a slot.
    pub fn allocate(
        &mut self,
        call: &Call,
        freed: &mut Vec<Block>,
        publish: impl FnOnce(Slot) -> Result<()>,
    ) -> Result<std::result::Result<Placed, Full>> {
        // The size is published first, so that it can be looked up as soon as any PE has returned.
        let candidate = self.free_slots.last().copied().unwrap_or(self.next_slot);
        let known_slots = self.free_slots.len();
        if candidate < self.limits.slots {
            publish(candidate)?;
        }
        let (least_bytes, most_bytes) = self.meet(call, freed)?;

        let is_uneven = least_bytes != most_bytes;
        if is_uneven && candidate == self.limits.slots {
            return Ok(Err(Full::Slots));
        }
        let (arena, end) = match call.operation {
            Operation::AllocateSignals => (&mut self.signals, SIGNALS_START + self.limits.signal_bytes),
            _ => (&mut self.heap, self.limits.heap_bytes),
        };
        let length =
            most_bytes.saturating_add(call.lead).max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX);
        let Some(offset) = arena.allocate(length, ALIGNMENT) else {
            let needed = (end - arena.free_before(end)).saturating_add(length);
            return Ok(Err(Full::Arena { bytes: most_bytes, largest_free: arena.largest_free(), needed }));
        };
        let slot = match known_slots {
            _ if !is_uneven => NO_SLOT,
            0 => std::mem::replace(&mut self.next_slot, candidate + 1),
            known => self.free_slots.swap_remove(known - 1),
        };
        Ok(Ok(Placed { block: Block { offset, length, slot }, least_bytes, most_bytes }))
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

    fn release(&mut self, block: Block) {
        let arena = if block.offset >= SIGNALS_START { &mut self.signals } else { &mut self.heap };
        arena.release(block.offset..block.offset + block.length).expect("each PE frees a block once");
        if block.slot != NO_SLOT {
            self.free_slots.push(block.slot);
        }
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
