//! The records, and the ways to find one: by host address, by address in the heap, and by the address it is freed by.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;

use super::growth::Growth;
use super::record::{Arena, Holder, Provenance, Record, Share};
use crate::agreement::{ALIGNMENT, Recent};
use crate::error::{Error, Result};
use crate::ids::DeviceId;
use crate::range::IntervalMap;

const REMEMBERED_UNMAPS: usize = 64;

/// What an address stands for, as does every other in `range`.
pub struct Meaning {
    pub range: Range<usize>,
    /// The device address that the start of the range stands for. For plain memory, that start itself.
    pub address: usize,
    pub what: What,
    /// Whether this holds until the directory's generation changes.
    pub is_stable: bool,
}

#[derive(Clone, Copy)]
pub enum What {
    /// The range is all or part of this buffer.
    InHeap(Record),
    Local(Provenance, DeviceId),
    Plain,
}

pub struct Tables {
    records: Slab<Record>,
    /// The buffers in windows, by the addresses of their whole blocks.
    by_block: IntervalMap<usize>,
    /// All others that can be freed. An allocator that wraps ours holds a block that the runtime holds too.
    by_handle: FxHashMap<(usize, Holder), usize>,
    /// Mapped buffers, for each device. The copies that a kernel makes for itself are not among them.
    by_host: Vec<IntervalMap<usize>>,
    /// The mapped buffers that are larger on some PE than here, by the end of their host range, and the most that any
    /// has been larger by.
    overhangs: BTreeSet<(usize, usize)>,
    longest_overhang: usize,
    /// The host ranges of `declare target` globals.
    pub globals: IntervalMap<()>,
    /// Host addresses at which the runtime has a mapping that the hook didn't see made, such as a kernel's own copy that
    /// a data construct has taken a reference to. With each, the distance to its device address.
    pub unseen: BTreeMap<(DeviceId, usize), usize>,
    /// Whether it may have such a mapping at any address.
    pub is_blind: bool,
    /// The last few ranges that were unmapped, for messages.
    pub unmapped: [Range<usize>; REMEMBERED_UNMAPS],
    unmaps: usize,
    pub recent: Recent,
    pub growth: Growth,
}

/// The start of the block that a handle belongs to. A struct's is up to 15 bytes to either side.
fn block_start(handle: usize) -> usize {
    handle.wrapping_add(15) & !(ALIGNMENT as usize - 1)
}

impl Tables {
    pub const fn new() -> Self {
        Self {
            records: Slab::new(),
            by_block: IntervalMap::new(),
            by_handle: FxHashMap::with_hasher(FxBuildHasher),
            by_host: Vec::new(),
            overhangs: BTreeSet::new(),
            longest_overhang: 0,
            globals: IntervalMap::new(),
            unseen: BTreeMap::new(),
            is_blind: false,
            unmapped: [const { 0..0 }; REMEMBERED_UNMAPS],
            unmaps: 0,
            recent: Recent {
                freed: Vec::new(),
                empty_items: BTreeMap::new(),
                replaced: None,
                has_ended_references: false,
            },
            growth: Growth::new(),
        }
    }

    /// Adds a buffer. Its host address means nothing until it is listed.
    #[inline(always)]
    pub fn insert(&mut self, record: Record) -> usize {
        let id = self.records.insert(record);
        if let Some(share) = record.share {
            let start = record.address & !(ALIGNMENT as usize - 1);
            let is_new = self.by_block.insert(start..start + share.block.length as usize, id);
            assert!(is_new, "a block is reused only after it was freed");
            if share.arena != Arena::Asymmetric {
                self.growth.latest = Some((record.label.place_id, record.bytes));
            }
        } else if record.holder != Holder::Nobody {
            self.by_handle.insert((record.handle, record.holder), id);
            self.count_lodger(&record, 1);
        }
        id
    }

    fn count_lodger(&mut self, lodger: &Record, change: i32) {
        if lodger.deallocator.is_some()
            && let Some((_, &home)) = self.by_block.find(lodger.address)
            && let Some(share) = &mut self.records[home].share
        {
            share.lodgers = share.lodgers.saturating_add_signed(change);
        }
    }

    /// Notes that a construct has given `record` to the runtime. Gives its number, unless another thread has already
    /// had it freed.
    pub fn hand_over(&mut self, record: &Record) -> Option<usize> {
        if record.provenance != Provenance::Heap {
            let id = self.by_handle.get(&(record.handle, Holder::Runtime)).copied();
            return id.filter(|&id| {
                (self.records[id].host, self.records[id].provenance) == (record.host, record.provenance)
            });
        }
        let (_, &id) = self.by_block.find(record.address)?;
        // An asymmetric block is reused at once.
        let known = Some(&mut self.records[id])
            .filter(|known| !known.is_asymmetric() || (known.holder, known.host) == (Holder::Construct, record.host))?;
        (known.holder, known.handle, known.host, known.device) =
            (Holder::Runtime, record.handle, record.host, record.device);
        Some(id)
    }

    /// Makes the buffer's host range stand for it.
    pub fn list(&mut self, id: usize) {
        let record = &self.records[id];
        let (host, device) = (record.host_range(), record.device);
        if let Some(overhang) = record.share.map(|share| share.most_bytes - record.bytes).filter(|&bytes| bytes > 0) {
            self.overhangs.insert((host.end, id));
            self.longest_overhang = self.longest_overhang.max(overhang);
        }
        if self.by_host.len() <= device.0 as usize {
            self.by_host.resize_with(device.0 as usize + 1, IntervalMap::new);
        }
        // The runtime frees a block just after it drops the entry, so another thread's stale one may still be here.
        while !self.by_host[device.0 as usize].insert(host.clone(), id) {
            let Some((_, &stale)) = self.by_host[device.0 as usize].last_overlapping(host.clone()) else { break };
            self.unlist(stale);
        }
        while !self.unseen.is_empty()
            && let Some((&seen, _)) = self.unseen.range((device, host.start)..(device, host.end)).next()
        {
            self.unseen.remove(&seen);
        }
    }

    /// Undoes [`list`](Self::list), unless a newer buffer has taken the place. For an association, it removes the record too.
    pub fn unlist(&mut self, id: usize) {
        let record = &self.records[id];
        let listed = self.by_host.get_mut(record.device.0 as usize);
        let Some((host, _)) = listed.and_then(|listed| listed.remove_if(record.host, |&found| found == id)) else {
            return;
        };
        if !self.overhangs.is_empty() {
            self.overhangs.remove(&(host.end, id));
        }
        if record.holder == Holder::Nobody {
            self.records.remove(id);
        }
        self.unmapped[self.unmaps % REMEMBERED_UNMAPS] = host;
        self.unmaps += 1;
    }

    /// The buffer that `holder` would free by `handle`, or else the symmetric one that the address is in.
    #[inline(always)]
    fn by_handle(&self, handle: usize, holder: Holder) -> Option<usize> {
        let in_heap = |address| self.by_block.find(address).map(|(_, &id)| id);
        let is_it = |&id: &usize| self.records[id].handle == handle || self.records[id].holder == Holder::Construct;
        if holder == Holder::Construct {
            // It frees by the first byte, which may be anywhere in the first 256 of the block.
            return in_heap(handle);
        }
        let own = self.by_handle.get(&(handle, holder)).copied();
        own.or_else(|| in_heap(block_start(handle)).filter(is_it)).or_else(|| in_heap(handle))
    }

    /// The buffer that the runtime holds by `handle`.
    pub fn held_by_runtime(&self, handle: usize) -> Option<&Record> {
        let record = &self.records[self.by_handle(handle, Holder::Runtime)?];
        (record.holder == Holder::Runtime && record.handle == handle).then_some(record)
    }

    /// Whether `holder` has a local buffer by `handle`.
    pub fn is_held(&self, handle: usize, holder: Holder) -> bool {
        self.by_handle.contains_key(&(handle, holder))
    }

    /// Removes the buffer that `holder` frees by `handle`, and gives what `last_look` makes of it. `None` means that there is
    /// no record of the address.
    #[inline(always)]
    pub fn remove<T>(
        &mut self,
        handle: usize,
        holder: Holder,
        last_look: impl FnOnce(&Record) -> T,
    ) -> Option<Result<T>> {
        let id = self.by_handle(handle, holder)?;
        if let Some(why) = objection(&self.records[id], handle, holder) {
            return Some(Err(refusal(&self.records[id], handle, why)));
        }
        if self.records[id].host != 0 {
            self.unlist(id);
        }
        let record = &self.records[id];
        let seen = last_look(record);
        if let Some(share) = &record.share {
            self.by_block.remove(record.address & !(ALIGNMENT as usize - 1));
            if share.arena != Arena::Asymmetric {
                // With a ticket, the block is not free until the caller has ended that.
                self.recent.freed.extend(share.ticket.is_none().then_some(share.block));
                if self.growth.is_replaced(record) {
                    self.recent.replaced = Some((share.block.offset, record.label));
                }
            }
        } else {
            self.by_handle.remove(&(handle, holder));
            self.count_lodger(&{ *record }, -1);
        }
        self.records.remove(id);
        Some(Ok(seen))
    }

    /// The buffer that `host` is listed for on `device`, with its number.
    #[inline]
    pub fn mapped(&self, device: DeviceId, host: usize) -> Option<(usize, &Record)> {
        self.by_host.get(device.0 as usize)?.find(host).map(|(_, &id)| (id, &self.records[id]))
    }

    /// Whether a device address that is `shift` from `host` belongs to one of the unseen mappings. Those beside the
    /// address are enough to try, as a mapping has no gaps.
    pub fn is_unseen(&self, device: DeviceId, host: usize, shift: usize) -> bool {
        let beside = [self.unseen.range(..=(device, host)).next_back(), self.unseen.range((device, host)..).next()];
        self.is_blind || beside.into_iter().flatten().any(|(_, &known)| known == shift)
    }

    /// Whether any part of `host` is mapped on any device.
    pub fn overlaps(&self, host: &Range<usize>) -> bool {
        self.by_host.iter().any(|listed| listed.last_overlapping(host.clone()).is_some())
    }

    /// The symmetric or asymmetric buffer that the device address is in, with the addresses from its first byte to its block's end.
    pub fn in_window(&self, address: usize) -> Option<(Range<usize>, &Record)> {
        let (block, &id) = self.by_block.find(address)?;
        let record = &self.records[id];
        (record.address <= address).then_some((record.address..block.end, record))
    }

    /// The share of the buffer at this device address, if that is still the one of `generation`.
    pub fn share_of(&mut self, address: usize, generation: u64) -> Option<&mut Share> {
        let (_, &id) = self.by_block.find(address)?;
        self.records[id].share.as_mut().filter(|share| share.generation == generation)
    }

    /// The buffers in windows, with their blocks' addresses, in order.
    pub fn in_windows(&self) -> impl Iterator<Item = (Range<usize>, &Record)> {
        self.by_block.iter().map(|(block, &id)| (block, &self.records[id]))
    }

    /// Those of them that are no signals.
    pub fn in_heap(&self) -> impl Iterator<Item = (Range<usize>, &Record)> {
        self.in_windows().filter(|(_, record)| record.share.is_some_and(|share| share.arena != Arena::Signals))
    }

    /// The buffer whose device copy holds `address`. This searches all records, so it is for messages.
    pub fn search(&self, address: usize) -> Option<&Record> {
        let holds = |record: &&Record| address.wrapping_sub(record.address) < record.bytes;
        self.in_window(address)
            .map(|(_, record)| record)
            .or_else(|| self.records.iter().map(|(_, record)| record).find(holds))
    }

    /// The mapped buffers that end at or below `host` here, and on some PE are long enough to reach it.
    pub fn reaching(&self, host: usize) -> impl Iterator<Item = &Record> {
        let near = self.overhangs.range((host.saturating_sub(self.longest_overhang), 0)..=(host, usize::MAX));
        let reaches = move |record: &&Record| record.share.is_some_and(|share| host - record.host < share.most_bytes);
        near.map(|&(_, id)| &self.records[id]).filter(reaches)
    }

    /// Reads `address` as a kernel on `device` would or, where that has no copy, as one on another device would.
    /// For a global it gives the range, and leaves the device address to the caller.
    pub fn meaning(&self, device: DeviceId, address: usize) -> Meaning {
        // A host buffer may lie in a block, and be mapped in turn. Its address still names the block.
        if let Some((range, record)) = self.in_window(address) {
            return Meaning { address: range.start, range, what: What::InHeap(*record), is_stable: true };
        }
        let mut gap = 0..usize::MAX;
        let narrow = |gap: &Range<usize>, to: Range<usize>| gap.start.max(to.start)..gap.end.min(to.end);
        for listed in self.by_host.get(device.0 as usize).into_iter().chain(&self.by_host) {
            let Some((range, &id)) = listed.find(address) else {
                gap = narrow(&gap, listed.gap_around(address));
                continue;
            };
            let record = &self.records[id];
            // An allocator of the program's, or an association, may have put it inside a symmetric buffer.
            let home = if record.share.is_some() {
                Some(record)
            } else {
                self.in_window(record.address).map(|(_, home)| home)
            };
            let what = home.map_or(What::Local(record.provenance, record.device), |home| What::InHeap(*home));
            // A range that reaches into an earlier device's doesn't mean the same throughout.
            let is_stable = gap.start <= range.start && range.end <= gap.end;
            return Meaning { range, address: record.address, what, is_stable };
        }
        match self.globals.find(address) {
            Some((range, ())) => {
                let is_stable = gap.start <= range.start && range.end <= gap.end;
                Meaning { address: range.start, range, what: What::Local(Provenance::DeclareTarget, device), is_stable }
            }
            None => {
                let range = narrow(&gap, self.globals.gap_around(address));
                Meaning { address: range.start, range, what: What::Plain, is_stable: true }
            }
        }
    }
}

/// Why `holder` can't free the buffer by `handle`. An `@` stands for its label.
#[inline]
fn objection(record: &Record, handle: usize, holder: Holder) -> Option<&'static str> {
    Some(match (record.holder, holder) {
        // Another thread may unmap a buffer before its construct has returned.
        (Holder::Construct, Holder::Construct | Holder::Runtime) => return None,
        _ if record.handle != handle => "is inside @. Free it by the address that its allocation returned.",
        (Holder::Runtime, Holder::Runtime) => return None,
        (Holder::Program, Holder::Runtime) => {
            "is @, which didn't come from the OpenMP runtime. Give it to symmap_free."
        }
        _ if record.host != 0 => "is the device copy of @, which is still mapped. End its map instead.",
        _ if record.share.is_some_and(|share| share.lodgers > 0) => {
            "is @, in which the OpenMP runtime still has a block. End its map first."
        }
        _ => return None,
    })
}

#[cold]
fn refusal(record: &Record, handle: usize, why: &str) -> Error {
    Error::Argument(format!("can't free {handle:#x}: it {}", why.replace('@', &record.label.to_string())))
}
