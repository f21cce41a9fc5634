//! The queries that find a buffer in the registry's [tables](super::tables).

#![forbid(unsafe_code)]

use std::ops::Range;

use super::record::{Arena, HeapEntry, Owner, Record};
use super::tables::Tables;
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::Error;
use crate::base::ids::DeviceId;

/// By host address.
impl Tables {
    /// The id and the record of the buffer that `host` is mapped to on `device`.
    #[inline]
    pub fn mapped(&self, device: DeviceId, host: HostAddress) -> Option<(usize, &Record)> {
        self.by_host.get(device.0 as usize)?.find(host).map(|(_, &id)| (id, &self.records[id]))
    }

    /// Whether any part of `host` is mapped on any device.
    pub fn overlaps(&self, host: &Range<HostAddress>) -> bool {
        self.by_host.iter().any(|mappings| mappings.last_overlapping(host.clone()).is_some())
    }

    /// Whether `host`, whose device copy is `shift` away from it, may be in an untracked mapping. A mapping is contiguous and has one
    /// shift throughout, so it is enough to compare with the nearest untracked address on either side.
    pub fn is_untracked(&self, device: DeviceId, host: HostAddress, shift: usize) -> bool {
        let below = self.untracked.range(..=(device, host)).next_back();
        let above = self.untracked.range((device, host)..).next();
        self.has_unknown_mappings || below.into_iter().chain(above).any(|(_, &other)| other == shift)
    }

    /// The mapped buffers that end at or below `host` on this PE, but would cover it if they were as long as on some other PE. The
    /// program may mean one of them by `host`.
    pub fn covering_on_some_pe(&self, host: HostAddress) -> impl Iterator<Item = &Record> {
        let lowest_end = host.saturating_sub(self.largest_excess);
        let candidates = self.larger_elsewhere.range((lowest_end, 0)..=(host, usize::MAX));
        let covers = move |record: &&Record| {
            record.in_heap.is_some_and(|entry| host - record.host_range().start < entry.most_bytes)
        };
        candidates.map(|&(_, id)| &self.records[id]).filter(covers)
    }
}

/// By device address.
impl Tables {
    /// The id of the buffer, in a window or not, that holds `address`.
    pub fn id_at(&self, address: DeviceAddress) -> Option<usize> {
        let in_window = self.by_block.find(address).filter(|&(_, &id)| self.records[id].address <= address);
        in_window.or_else(|| self.by_device.find(address)).map(|(_, &id)| id)
    }

    /// The buffer, in a window or not, that holds `address`.
    pub fn buffer_at(&self, address: DeviceAddress) -> Option<&Record> {
        self.id_at(address).map(|id| &self.records[id])
    }

    /// The buffer in a window that holds `address`, with the addresses from the buffer's first byte to the end of its block.
    pub fn in_window(&self, address: DeviceAddress) -> Option<(Range<DeviceAddress>, &Record)> {
        let (block, &id) = self.by_block.find(address)?;
        let record = &self.records[id];
        (record.address <= address).then_some((record.address..block.end, record))
    }

    /// The heap entry of the buffer at `address`, if that is still the buffer with this serial number.
    pub fn heap_entry_of(&mut self, address: DeviceAddress, serial: u64) -> Option<&mut HeapEntry> {
        let (_, &id) = self.by_block.find(address)?;
        self.records[id].in_heap.as_mut().filter(|entry| entry.serial == serial)
    }

    /// The buffer that the OpenMP runtime owns, and will free by the address `allocation`.
    pub fn held_by_runtime(&self, allocation: DeviceAddress) -> Option<&Record> {
        let record = &self.records[self.id_of_allocation(allocation, Owner::Runtime)?];
        (record.owner == Owner::Runtime && record.allocation == allocation).then_some(record)
    }

    /// The largest range around `address` that overlaps no local buffer. `address` must be in none.
    pub fn between_local_buffers(&self, address: DeviceAddress) -> Range<DeviceAddress> {
        self.by_device.gap_around(address)
    }
}

impl Tables {
    pub fn record(&self, id: usize) -> Option<&Record> {
        self.records.get(id)
    }

    /// All buffers in windows, each with the addresses of its block, in order.
    pub fn in_windows(&self) -> impl Iterator<Item = (Range<DeviceAddress>, &Record)> {
        self.by_block.iter().map(|(block, &id)| (block, &self.records[id]))
    }

    /// As [`in_windows`](Self::in_windows), without the signals, which lie in the control window.
    pub fn in_heap(&self) -> impl Iterator<Item = (Range<DeviceAddress>, &Record)> {
        self.in_windows().filter(|(_, record)| record.in_heap.is_some_and(|entry| entry.arena != Arena::Signals))
    }

    /// The error for a use of the buffer on another PE, if the buffer is in a doubtful pair.
    pub fn doubtful_pair_error(&self, record: &Record) -> Option<Error> {
        let reason = self.doubts.get(&record.in_heap?.serial)?;
        Some(Error::NotSymmetric(format!(
            "{} can't be reached on another PE, as it may be paired with the wrong buffer there: {reason}",
            record.label
        )))
    }
}
