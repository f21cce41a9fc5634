//! Removing a buffer from the registry's tables, and the rules for who may free it.

#![forbid(unsafe_code)]

use std::sync::Arc;

use super::exchanges::BufferId;
use super::record::{Arena, Owner, Record};
use super::tables::Tables;
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::heap::symmetric::{ALIGNMENT, Replacement};
use crate::team::ExchangeStage;

/// Whether the memory of a removed buffer may be reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// It may.
    Free,
    /// It may not: an exchange, which is at this stage, may still read or write it.
    InUse(ExchangeStage),
}

/// libomptarget frees a partly mapped struct by an address that is up to this many bytes to either side of its block's start.
pub const MAX_STRUCT_PADDING: usize = 15;

/// The start of the block that the runtime frees by the address `allocation`.
fn block_start(allocation: DeviceAddress) -> DeviceAddress {
    allocation.wrapping_add(MAX_STRUCT_PADDING).align_down(ALIGNMENT)
}

impl Tables {
    /// The id of the buffer that `owner` would free by the address `allocation`. Failing that, it is the id of the heap buffer that
    /// the address is inside, so that the error can name the buffer.
    #[inline(always)]
    pub(super) fn id_of_allocation(&self, allocation: DeviceAddress, owner: Owner) -> Option<usize> {
        let in_heap = |address| self.by_block.find(address).map(|(_, &id)| id);
        if owner == Owner::Construct {
            // A construct frees a buffer by its first byte, which may be anywhere in the block's first `ALIGNMENT` bytes.
            return in_heap(allocation);
        }
        let matches =
            |&id: &usize| self.records[id].allocation == allocation || self.records[id].owner == Owner::Construct;
        let local = self.by_allocation.get(&(allocation, owner)).copied();
        local.or_else(|| in_heap(block_start(allocation)).filter(matches)).or_else(|| in_heap(allocation))
    }

    /// Removes the buffer that `owner` frees by the address `allocation`, and calls `before_removal` on its record first. Returns
    /// `None` if there is no record of the address, and an error, with nothing changed, if the free is not allowed.
    #[inline(always)]
    pub fn remove(
        &mut self,
        allocation: DeviceAddress,
        owner: Owner,
        before_removal: impl FnOnce(&Record, Removal),
    ) -> Option<Result<()>> {
        let id = self.id_of_allocation(allocation, owner)?;
        let stage = self.exchanges.stage_of(BufferId::Record(id), self.records[id].device_range());
        // Only the program's own free can fail for an exchange. The runtime's goes ahead, and is a `Removal::InUse`.
        let is_under_way = owner == Owner::Program && stage == Some(ExchangeStage::Started);
        if let Some(why) = why_not_freeable(&self.records[id], allocation, owner).or(is_under_way.then_some(UNDER_WAY))
        {
            return Some(Err(free_error(&self.records[id], allocation, why)));
        }
        if self.records[id].host.is_some() {
            self.remove_mapping(id);
        }
        let record = &self.records[id];
        if stage.is_some() {
            self.exchanges.release(BufferId::Record(id), record.device_range(), record.label);
        }
        let removal = stage.filter(|&stage| stage != ExchangeStage::Idle).map_or(Removal::Free, Removal::InUse);
        before_removal(record, removal);
        if let Some(entry) = &record.in_heap {
            self.by_block.remove(record.address.align_down(ALIGNMENT));
            if entry.arena != Arena::Asymmetric {
                // A block that has references is not free until the caller has ended its handle.
                if entry.handle_slot.is_none() && removal == Removal::Free {
                    self.changes.freed.push(entry.block);
                }
                let doubt = if entry.is_doubtful { self.doubts.remove(&entry.serial) } else { None };
                if let Some(successor) = self.growth.note_free(record) {
                    self.note_replacement(id, successor, doubt);
                }
            }
        } else {
            self.by_allocation.remove(&(allocation, owner));
            self.by_device.remove_if(record.address, |&found| found == id);
            let record = *record;
            self.count_nested(&record, -1);
        }
        self.records.remove(id);
        Some(Ok(()))
    }

    /// Notes that a container has grown from the buffer with the id `old` into `new`. The new buffer inherits the old one's `doubt`.
    fn note_replacement(&mut self, old: usize, new: usize, doubt: Option<Arc<str>>) {
        let [old_offset, new_offset] =
            [old, new].map(|id| self.records[id].in_heap.map_or(Offset::ZERO, |entry| entry.block.offset));
        self.changes.replaced = Some(Replacement { old_offset, new_offset, new_name: self.records[new].label });
        if let Some(reason) = doubt {
            self.doubt(new, reason);
        }
    }
}

/// A further reason why a buffer can't be freed, in the form that [`why_not_freeable`] gives.
const UNDER_WAY: &str = "is @, which is in an exchange that is under way. Call symmap_exchange_wait() first.";

/// Why `owner` can't free the buffer by the address `allocation`, if it can't. The text completes "it ...", and an `@` in it stands for
/// the buffer's label.
#[inline]
fn why_not_freeable(record: &Record, allocation: DeviceAddress, owner: Owner) -> Option<&'static str> {
    Some(match (record.owner, owner) {
        // Another thread may unmap a buffer before its construct has returned.
        (Owner::Construct, Owner::Construct | Owner::Runtime) => return None,
        _ if record.allocation != allocation => "is inside @. Free it by the address that its allocation returned.",
        (Owner::Runtime, Owner::Runtime) => return None,
        (Owner::Program, Owner::Runtime) => "is @, which didn't come from the OpenMP runtime. Give it to symmap_free.",
        _ if record.host.is_some() => "is the device copy of @, which is still mapped. End its map instead.",
        _ if record.in_heap.is_some_and(|entry| entry.nested_blocks > 0) => {
            "is @, in which the OpenMP runtime still has a block. End its map first."
        }
        _ => return None,
    })
}

#[cold]
fn free_error(record: &Record, allocation: DeviceAddress, why: &str) -> Error {
    Error::Argument(format!("can't free {allocation:#x}: it {}", why.replace('@', &record.label.to_string())))
}
