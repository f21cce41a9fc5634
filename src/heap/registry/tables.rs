//! The records, and the ways to find one: by host address, by device address, and by the address it is freed by.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;

use super::exchanges::{BufferId, ExchangeIndex};
use super::growth::{Growth, Latest};
use super::record::{Arena, HeapEntry, Owner, Provenance, Record};
use crate::base::address::{DeviceAddress, HostAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::range::IntervalMap;
use crate::heap::symmetric::{ALIGNMENT, LocalChanges, Replacement};
use crate::team::ExchangeStage;

const REMEMBERED_UNMAPS: usize = 64;

/// What became of a buffer that has been removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// Its memory may be used again.
    Free,
    /// An exchange may still read or write its memory, which must therefore go to no other buffer.
    InUse(ExchangeStage),
}

pub struct Tables {
    pub(super) records: Slab<Record>,
    /// The buffers in windows, by the addresses of their whole blocks.
    by_block: IntervalMap<DeviceAddress, usize>,
    /// All others that can be freed. An allocator that wraps ours holds a block that the runtime holds too.
    by_allocation: FxHashMap<(DeviceAddress, Owner), usize>,
    /// Mapped buffers, for each device. The copies that a kernel makes for itself are not among them.
    pub(super) by_host: Vec<IntervalMap<HostAddress, usize>>,
    /// The buffers outside windows, by their device addresses. Of two that overlap, it has the outer one.
    pub(super) by_device: IntervalMap<DeviceAddress, usize>,
    /// For each partly mapped struct, by its record's number: the host ranges of the members that were not mapped, in order.
    pub(super) gaps: FxHashMap<usize, Box<[Range<HostAddress>]>>,
    /// Why each doubtful buffer, by its serial, may be paired with the wrong ones.
    doubts: FxHashMap<u64, Arc<str>>,
    pub exchanges: ExchangeIndex,
    /// The mapped buffers that are larger on some PE than here, by the end of their host range, and the most that any
    /// has been larger by.
    overhangs: BTreeSet<(HostAddress, usize)>,
    longest_overhang: usize,
    /// The host ranges of `declare target` globals.
    pub globals: IntervalMap<HostAddress, ()>,
    /// Host addresses at which the runtime has a mapping that the hook didn't see made, such as a kernel's own copy that
    /// a data construct has taken a reference to. With each, the distance to its device address.
    pub untracked: BTreeMap<(DeviceId, HostAddress), usize>,
    /// Whether it may have such a mapping at any address.
    pub has_unknown_mappings: bool,
    /// The last few ranges that were unmapped, for messages.
    pub recently_unmapped: [Range<HostAddress>; REMEMBERED_UNMAPS],
    unmaps: usize,
    pub changes: LocalChanges,
    pub growth: Growth,
}

/// The start of the block that an allocator's address belongs to. For a struct, that address is up to 15 bytes to either side.
fn block_start(allocation: DeviceAddress) -> DeviceAddress {
    allocation.wrapping_add(15).align_down(ALIGNMENT)
}

impl Tables {
    pub const fn new() -> Self {
        Self {
            records: Slab::new(),
            by_block: IntervalMap::new(),
            by_allocation: FxHashMap::with_hasher(FxBuildHasher),
            by_host: Vec::new(),
            by_device: IntervalMap::new(),
            gaps: FxHashMap::with_hasher(FxBuildHasher),
            doubts: FxHashMap::with_hasher(FxBuildHasher),
            exchanges: ExchangeIndex::new(),
            overhangs: BTreeSet::new(),
            longest_overhang: 0,
            globals: IntervalMap::new(),
            untracked: BTreeMap::new(),
            has_unknown_mappings: false,
            recently_unmapped: [const { HostAddress::range(0..0) }; REMEMBERED_UNMAPS],
            unmaps: 0,
            changes: LocalChanges {
                freed: Vec::new(),
                empty_items: BTreeMap::new(),
                replaced: None,
                has_leased_frees: false,
            },
            growth: Growth::new(),
        }
    }

    /// Adds a buffer. Its host address means nothing until it is listed.
    #[inline(always)]
    pub fn insert(&mut self, record: Record) -> usize {
        let id = self.records.insert(record);
        if let Some(entry) = record.in_heap {
            let start = record.address.align_down(ALIGNMENT);
            let is_new = self.by_block.insert(start..start + entry.block.length, id);
            assert!(is_new, "a block is reused only after it was freed");
            if entry.arena != Arena::Asymmetric {
                let first_serial = self.growth.latest.as_ref().map_or(entry.serial, |it| it.first_serial);
                self.growth.latest =
                    Some(Latest { id, place: record.label.place_id, bytes: record.bytes, first_serial });
            }
            return id;
        }
        if record.owner != Owner::Nobody {
            self.by_allocation.insert((record.allocation, record.owner), id);
            self.count_nested(&record, 1);
        }
        self.index_by_device(id);
        id
    }

    fn index_by_device(&mut self, id: usize) {
        let addresses = self.records[id].device_range();
        while !self.by_device.insert(addresses.clone(), id) {
            // An association gives way: its memory may have been freed under it.
            let is_association = |&(_, &other): &(_, &usize)| self.records[other].owner == Owner::Nobody;
            let Some((range, _)) = self.by_device.last_overlapping(addresses.clone()).filter(is_association) else {
                return;
            };
            self.by_device.remove(range.start);
        }
    }

    fn count_nested(&mut self, nested: &Record, change: i32) {
        if nested.deallocator.is_some()
            && let Some((_, &home)) = self.by_block.find(nested.address)
            && let Some(entry) = &mut self.records[home].in_heap
        {
            entry.nested_blocks = entry.nested_blocks.saturating_add_signed(change);
        }
    }

    /// Notes that a construct has given `record` to the runtime. Gives its number, unless another thread has already
    /// had it freed.
    pub fn give_to_runtime(&mut self, record: &Record) -> Option<usize> {
        if record.provenance != Provenance::Heap {
            let id = self.by_allocation.get(&(record.allocation, Owner::Runtime)).copied();
            return id.filter(|&id| {
                (self.records[id].host, self.records[id].provenance) == (record.host, record.provenance)
            });
        }
        let (_, &id) = self.by_block.find(record.address)?;
        // An asymmetric block is reused at once.
        let known = Some(&mut self.records[id])
            .filter(|known| !known.is_asymmetric() || (known.owner, known.host) == (Owner::Construct, record.host))?;
        (known.owner, known.allocation, known.host, known.device) =
            (Owner::Runtime, record.allocation, record.host, record.device);
        Some(id)
    }

    /// Makes the buffer's host range stand for it.
    #[inline]
    pub fn add_mapping(&mut self, id: usize) {
        let record = &self.records[id];
        let (host, device) = (record.host_range(), record.device);
        if let Some(overhang) = record.in_heap.map(|entry| entry.most_bytes - record.bytes).filter(|&bytes| bytes > 0) {
            self.overhangs.insert((host.end, id));
            self.longest_overhang = self.longest_overhang.max(overhang);
        }
        if self.by_host.len() <= device.0 as usize {
            self.by_host.resize_with(device.0 as usize + 1, IntervalMap::new);
        }
        // The runtime frees a block just after it drops the entry, so another thread's stale one may still be here.
        while !self.by_host[device.0 as usize].insert(host.clone(), id) {
            let Some((_, &stale)) = self.by_host[device.0 as usize].last_overlapping(host.clone()) else { break };
            self.remove_mapping(stale);
        }
        while !self.untracked.is_empty()
            && let Some((&seen, _)) = self.untracked.range((device, host.start)..(device, host.end)).next()
        {
            self.untracked.remove(&seen);
        }
    }

    /// Undoes [`list`](Self::list), unless a newer buffer has taken the place. For an association, it removes the record too.
    pub fn remove_mapping(&mut self, id: usize) {
        let record = &self.records[id];
        let listed = self.by_host.get_mut(record.device.0 as usize);
        let Some((host, _)) =
            listed.and_then(|listed| listed.remove_if(record.host_range().start, |&found| found == id))
        else {
            return;
        };
        if !self.overhangs.is_empty() {
            self.overhangs.remove(&(host.end, id));
        }
        if !self.gaps.is_empty() {
            self.gaps.remove(&id);
        }
        if record.owner == Owner::Nobody {
            self.exchanges.release(BufferId::Record(id), record.label);
            self.by_device.remove_if(record.address, |&found| found == id);
            self.records.remove(id);
        }
        self.recently_unmapped[self.unmaps % REMEMBERED_UNMAPS] = host;
        self.unmaps += 1;
    }

    /// The buffer that `owner` would free by `allocation`, or else the symmetric one that the address is in.
    #[inline(always)]
    fn by_allocation(&self, allocation: DeviceAddress, owner: Owner) -> Option<usize> {
        let in_heap = |address| self.by_block.find(address).map(|(_, &id)| id);
        let is_it =
            |&id: &usize| self.records[id].allocation == allocation || self.records[id].owner == Owner::Construct;
        if owner == Owner::Construct {
            // It frees by the first byte, which may be anywhere in the first 256 of the block.
            return in_heap(allocation);
        }
        let own = self.by_allocation.get(&(allocation, owner)).copied();
        own.or_else(|| in_heap(block_start(allocation)).filter(is_it)).or_else(|| in_heap(allocation))
    }

    /// The buffer that the runtime holds by `allocation`.
    pub fn held_by_runtime(&self, allocation: DeviceAddress) -> Option<&Record> {
        let record = &self.records[self.by_allocation(allocation, Owner::Runtime)?];
        (record.owner == Owner::Runtime && record.allocation == allocation).then_some(record)
    }

    /// Removes the buffer that `owner` frees by `allocation`, and gives what `last_look` makes of it. `None` means that there is
    /// no record of the address.
    #[inline(always)]
    pub fn remove<T>(
        &mut self,
        allocation: DeviceAddress,
        owner: Owner,
        last_look: impl FnOnce(&Record, Removal) -> T,
    ) -> Option<Result<T>> {
        let id = self.by_allocation(allocation, owner)?;
        let stage = self.exchanges.stage_of(BufferId::Record(id));
        // Only the runtime's frees can't be refused.
        let is_under_way = owner == Owner::Program && stage == Some(ExchangeStage::Started);
        if let Some(why) = objection(&self.records[id], allocation, owner).or(is_under_way.then_some(UNDER_WAY)) {
            return Some(Err(refusal(&self.records[id], allocation, why)));
        }
        if self.records[id].host.is_some() {
            self.remove_mapping(id);
        }
        let record = &self.records[id];
        if stage.is_some() {
            self.exchanges.release(BufferId::Record(id), record.label);
        }
        let removal = stage.filter(|&stage| stage != ExchangeStage::Idle).map_or(Removal::Free, Removal::InUse);
        let seen = last_look(record, removal);
        if let Some(entry) = &record.in_heap {
            self.by_block.remove(record.address.align_down(ALIGNMENT));
            if entry.arena != Arena::Asymmetric {
                // With a handle_slot, the block is not free until the caller has ended that.
                self.changes
                    .freed
                    .extend((entry.handle_slot.is_none() && removal == Removal::Free).then_some(entry.block));
                let doubt = entry.is_doubtful.then(|| self.doubts.remove(&entry.serial)).flatten();
                if let Some(successor) = self.growth.successor_of(record) {
                    self.note_replacement(id, successor, doubt);
                }
            }
        } else {
            self.by_allocation.remove(&(allocation, owner));
            self.by_device.remove_if(record.address, |&found| found == id);
            self.count_nested(&{ *record }, -1);
        }
        self.records.remove(id);
        Some(Ok(seen))
    }

    /// Notes that a container has moved from one symmetric buffer to another. A `doubt` of the first holds for the second.
    fn note_replacement(&mut self, old: usize, new: usize, doubt: Option<Arc<str>>) {
        let [old_offset, new_offset] =
            [old, new].map(|id| self.records[id].in_heap.map_or(Offset::ZERO, |entry| entry.block.offset));
        self.changes.replaced = Some(Replacement { old_offset, new_offset, new_name: self.records[new].label });
        if let Some(reason) = doubt {
            self.doubt(new, reason);
        }
    }

    /// Notes that the symmetric buffer of this number may be paired with the wrong ones, and why.
    pub fn doubt(&mut self, id: usize, reason: Arc<str>) {
        if let Some(entry) = &mut self.records[id].in_heap {
            entry.is_doubtful = true;
            self.doubts.insert(entry.serial, reason);
        }
    }

    /// The error for a use of a doubtful buffer on another PE.
    pub fn doubtful_pair_error(&self, record: &Record) -> Option<Error> {
        let reason = self.doubts.get(&record.in_heap?.serial)?;
        Some(Error::NotSymmetric(format!(
            "{} can't be reached on another PE, as it may be paired with the wrong buffer there: {reason}",
            record.label
        )))
    }

    /// The buffer that `host` is listed for on `device`, with its number.
    #[inline]
    pub fn mapped(&self, device: DeviceId, host: HostAddress) -> Option<(usize, &Record)> {
        self.by_host.get(device.0 as usize)?.find(host).map(|(_, &id)| (id, &self.records[id]))
    }

    /// Whether a device address that is `shift` from `host` belongs to one of the untracked mappings. Those beside the
    /// address are enough to try, as a mapping has no gaps.
    pub fn is_untracked(&self, device: DeviceId, host: HostAddress, shift: usize) -> bool {
        let beside =
            [self.untracked.range(..=(device, host)).next_back(), self.untracked.range((device, host)..).next()];
        self.has_unknown_mappings || beside.into_iter().flatten().any(|(_, &known)| known == shift)
    }

    /// Whether any part of `host` is mapped on any device.
    pub fn overlaps(&self, host: &Range<HostAddress>) -> bool {
        self.by_host.iter().any(|listed| listed.last_overlapping(host.clone()).is_some())
    }

    /// The symmetric or asymmetric buffer that the device address is in, with the addresses from its first byte to its block's end.
    pub fn in_window(&self, address: DeviceAddress) -> Option<(Range<DeviceAddress>, &Record)> {
        let (block, &id) = self.by_block.find(address)?;
        let record = &self.records[id];
        (record.address <= address).then_some((record.address..block.end, record))
    }

    /// The entry of the buffer at this device address, if that is still the one of `serial`.
    pub fn heap_entry_of(&mut self, address: DeviceAddress, serial: u64) -> Option<&mut HeapEntry> {
        let (_, &id) = self.by_block.find(address)?;
        self.records[id].in_heap.as_mut().filter(|entry| entry.serial == serial)
    }

    /// The buffers in windows, with their blocks' addresses, in order.
    pub fn in_windows(&self) -> impl Iterator<Item = (Range<DeviceAddress>, &Record)> {
        self.by_block.iter().map(|(block, &id)| (block, &self.records[id]))
    }

    /// Those of them that are no signals.
    pub fn in_heap(&self) -> impl Iterator<Item = (Range<DeviceAddress>, &Record)> {
        self.in_windows().filter(|(_, record)| record.in_heap.is_some_and(|entry| entry.arena != Arena::Signals))
    }

    /// The number of the buffer whose device copy holds `address`.
    pub fn id_at(&self, address: DeviceAddress) -> Option<usize> {
        let in_window = self.by_block.find(address).filter(|&(_, &id)| self.records[id].address <= address);
        in_window.or_else(|| self.by_device.find(address)).map(|(_, &id)| id)
    }

    /// That buffer.
    pub fn buffer_at(&self, address: DeviceAddress) -> Option<&Record> {
        self.id_at(address).map(|id| &self.records[id])
    }

    pub fn record(&self, id: usize) -> Option<&Record> {
        self.records.get(id)
    }

    /// The addresses around `address`, which is in no local buffer, that are in none either.
    pub fn between_local_buffers(&self, address: DeviceAddress) -> Range<DeviceAddress> {
        self.by_device.gap_around(address)
    }

    /// The mapped buffers that end at or below `host` here, and on some PE are long enough to reach it.
    pub fn covering_on_some_pe(&self, host: HostAddress) -> impl Iterator<Item = &Record> {
        let near = self.overhangs.range((host.saturating_sub(self.longest_overhang), 0)..=(host, usize::MAX));
        let reaches = move |record: &&Record| {
            record.in_heap.is_some_and(|entry| host - record.host_range().start < entry.most_bytes)
        };
        near.map(|&(_, id)| &self.records[id]).filter(reaches)
    }
}

const UNDER_WAY: &str = "is @, which is in an exchange that is under way. Call symmap_exchange_wait() first.";

/// Why `owner` can't free the buffer by `allocation`. An `@` stands for its label.
#[inline]
fn objection(record: &Record, allocation: DeviceAddress, owner: Owner) -> Option<&'static str> {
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
fn refusal(record: &Record, allocation: DeviceAddress, why: &str) -> Error {
    Error::Argument(format!("can't free {allocation:#x}: it {}", why.replace('@', &record.label.to_string())))
}
