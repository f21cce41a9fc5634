//! The registry's tables, and the changes to them: a buffer is added, mapped and unmapped. Its end is in [`remove`](super::remove).
//!
//! Each record has an *id*, its index in a slab, which is reused after the record is removed. The other tables lead to that id from a
//! host address, from a device address, or from the address that the buffer is freed by. The queries are in [`find`](super::find).

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;

use super::exchanges::{BufferId, ExchangeIndex};
use super::growth::GrowthDetector;
use super::record::{Arena, Owner, Provenance, Record};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::ids::DeviceId;
use crate::base::range::IntervalMap;
use crate::heap::symmetric::{ALIGNMENT, LocalChanges};

/// The length of [`Tables::recently_unmapped`].
const REMEMBERED_UNMAPS: usize = 64;

pub struct Tables {
    pub(super) records: Slab<Record>,
    /// The buffers in windows, by the addresses of their whole blocks.
    pub(super) by_block: IntervalMap<DeviceAddress, usize>,
    /// The buffers outside windows that can be freed. The key includes the owner, because one address has two records where an
    /// allocator of the program's wraps symmap's: the program owns one, and the runtime the other.
    pub(super) by_allocation: FxHashMap<(DeviceAddress, Owner), usize>,
    /// For each device, the mapped buffers by their host addresses. The copies that a kernel makes for itself are not among them.
    pub(super) by_host: Vec<IntervalMap<HostAddress, usize>>,
    /// The buffers outside windows, by their device addresses. Of two that overlap, it has the outer one.
    pub(super) by_device: IntervalMap<DeviceAddress, usize>,
    /// For each partly mapped struct, by its record's id: the host ranges of the members that were not mapped, in order.
    pub(super) gaps: FxHashMap<usize, Box<[Range<HostAddress>]>>,
    /// For each buffer in a doubtful pair, by its serial number: the reason for the doubt.
    pub(super) doubts: FxHashMap<u64, Arc<str>>,
    pub exchanges: ExchangeIndex,
    /// The mapped buffers that are larger on some other PE than here, each as the end of its host range and its id.
    pub(super) larger_elsewhere: BTreeSet<(HostAddress, usize)>,
    /// The most bytes by which any buffer has ever been larger elsewhere. It bounds a search of `larger_elsewhere`.
    pub(super) largest_excess: usize,
    /// The host ranges of `declare target` globals.
    pub globals: IntervalMap<HostAddress, ()>,
    /// Host addresses that are in *untracked* mappings: ones that the runtime has, but that the hook didn't see made. An example is a
    /// kernel's own copy that a data construct has taken a reference to. The value is the [shift](HostAddress::shift_to) to the copy.
    pub untracked: BTreeMap<(DeviceId, HostAddress), usize>,
    /// Whether there may also be untracked mappings at addresses that are not known.
    pub has_unknown_mappings: bool,
    /// A ring of the last host ranges to be unmapped, so that an error can say that an address used to be mapped.
    pub recently_unmapped: [Range<HostAddress>; REMEMBERED_UNMAPS],
    unmap_count: usize,
    /// What this PE has to tell the others in the next sync round.
    pub changes: LocalChanges,
    pub growth: GrowthDetector,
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
            larger_elsewhere: BTreeSet::new(),
            largest_excess: 0,
            globals: IntervalMap::new(),
            untracked: BTreeMap::new(),
            has_unknown_mappings: false,
            recently_unmapped: [const { HostAddress::range(0..0) }; REMEMBERED_UNMAPS],
            unmap_count: 0,
            changes: LocalChanges {
                freed: Vec::new(),
                empty_items: BTreeMap::new(),
                replaced: None,
                has_leased_frees: false,
            },
            growth: GrowthDetector::new(),
        }
    }

    /// Adds a buffer, and returns its id. Its host addresses don't resolve to it until [`add_mapping`](Self::add_mapping).
    #[inline(always)]
    pub fn insert(&mut self, record: Record) -> usize {
        let id = self.records.insert(record);
        if let Some(entry) = record.in_heap {
            let start = record.address.align_down(ALIGNMENT);
            let is_new = self.by_block.insert(start..start + entry.block.length, id);
            assert!(is_new, "a block is reused only after it was freed");
            if entry.arena != Arena::Asymmetric {
                self.growth.note_allocation(id, &record, entry.serial);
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

    /// Enters a buffer outside the windows in `by_device`, unless another buffer already covers some of its addresses.
    fn index_by_device(&mut self, id: usize) {
        let addresses = self.records[id].device_range();
        while !self.by_device.insert(addresses.clone(), id) {
            // An association in the way is dropped, since the program may have freed its memory without ending it.
            let is_association = |&(_, &other): &(_, &usize)| self.records[other].owner == Owner::Nobody;
            let Some((range, _)) = self.by_device.last_overlapping(addresses.clone()).filter(is_association) else {
                return;
            };
            self.by_device.remove(range.start);
        }
    }

    /// Adds `change` to the `nested_blocks` of the heap buffer that `nested` lies in, if an allocator of the program's has put it in one.
    pub(super) fn count_nested(&mut self, nested: &Record, change: i32) {
        if nested.deallocator.is_some()
            && let Some((_, &container)) = self.by_block.find(nested.address)
            && let Some(entry) = &mut self.records[container].in_heap
        {
            entry.nested_blocks = entry.nested_blocks.saturating_add_signed(change);
        }
    }

    /// Notes that a construct has given `record` to the runtime. Returns its id, unless another thread has unmapped it already.
    pub fn give_to_runtime(&mut self, record: &Record) -> Option<usize> {
        if record.provenance != Provenance::Heap {
            let id = self.by_allocation.get(&(record.allocation, Owner::Runtime)).copied();
            return id.filter(|&id| {
                let stored = &self.records[id];
                stored.host == record.host && stored.provenance == record.provenance
            });
        }
        let (_, &id) = self.by_block.find(record.address)?;
        let stored = &mut self.records[id];
        // An asymmetric block is reused as soon as it is freed, so it may hold another buffer by now.
        if stored.is_asymmetric() && (stored.owner != Owner::Construct || stored.host != record.host) {
            return None;
        }
        stored.owner = Owner::Runtime;
        stored.allocation = record.allocation;
        stored.host = record.host;
        stored.device = record.device;
        Some(id)
    }

    /// Makes the buffer's host addresses resolve to it.
    #[inline]
    pub fn add_mapping(&mut self, id: usize) {
        let record = &self.records[id];
        let host = record.host_range();
        let device = record.device;
        if let Some(excess) = record.in_heap.map(|entry| entry.most_bytes - record.bytes).filter(|&bytes| bytes > 0) {
            self.larger_elsewhere.insert((host.end, id));
            self.largest_excess = self.largest_excess.max(excess);
        }
        if self.by_host.len() <= device.0 as usize {
            self.by_host.resize_with(device.0 as usize + 1, IntervalMap::new);
        }
        // The runtime ends a mapping first and frees its memory afterwards. So a mapping that another thread has ended may still be here.
        while !self.by_host[device.0 as usize].insert(host.clone(), id) {
            let Some((_, &stale)) = self.by_host[device.0 as usize].last_overlapping(host.clone()) else { break };
            self.remove_mapping(stale);
        }
        while !self.untracked.is_empty()
            && let Some((&key, _)) = self.untracked.range((device, host.start)..(device, host.end)).next()
        {
            self.untracked.remove(&key);
        }
    }

    /// Undoes [`add_mapping`](Self::add_mapping), unless a newer buffer has taken over the host addresses. For an association, it
    /// removes the record too.
    pub fn remove_mapping(&mut self, id: usize) {
        let record = &self.records[id];
        let by_host = self.by_host.get_mut(record.device.0 as usize);
        let Some((host, _)) =
            by_host.and_then(|by_host| by_host.remove_if(record.host_range().start, |&found| found == id))
        else {
            return;
        };
        if !self.larger_elsewhere.is_empty() {
            self.larger_elsewhere.remove(&(host.end, id));
        }
        if !self.gaps.is_empty() {
            self.gaps.remove(&id);
        }
        if record.owner == Owner::Nobody {
            self.exchanges.release(BufferId::Record(id), record.device_range(), record.label);
            self.by_device.remove_if(record.address, |&found| found == id);
            self.records.remove(id);
        }
        self.recently_unmapped[self.unmap_count % REMEMBERED_UNMAPS] = host;
        self.unmap_count += 1;
    }

    /// Notes that the symmetric buffer with this id is in a doubtful pair, and why.
    pub fn doubt(&mut self, id: usize, reason: Arc<str>) {
        if let Some(entry) = &mut self.records[id].in_heap {
            entry.is_doubtful = true;
            self.doubts.insert(entry.serial, reason);
        }
    }
}
