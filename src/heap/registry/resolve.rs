//! Resolves an address that the program has passed: it may stand for a device's copy, or for the host's own bytes.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::record::{Provenance, Record};
use super::tables::Tables;
use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::base::ids::DeviceId;
use crate::base::range::intersection;

/// What an address stands for. Its fields are plain integers, as they are host or device addresses depending on the `target`.
pub struct Resolved {
    /// The buffer's addresses: host addresses if a host address was asked for, and else device addresses. For plain memory, the range
    /// extends to the nearest buffer on either side.
    pub range: Range<usize>,
    /// The device address that the start of the range stands for. For plain memory, that start itself.
    pub address: usize,
    pub target: Target,
    /// The addresses around it that resolve in the same way, on any thread, until the registry's version changes. `None` means that
    /// the answer must not be cached, as it depends on the default device or on an untracked mapping.
    pub stable: Option<Range<usize>>,
    /// The id of the mapped buffer's record, if the address is a mapped host address.
    pub map: Option<usize>,
}

/// The kind of memory that an address resolves to.
#[derive(Clone, Copy)]
pub enum Target {
    /// All or part of this buffer, which is in a window.
    InHeap(Record),
    /// A device copy outside the windows.
    Local(Provenance, DeviceId),
    /// Memory that the registry knows nothing of, such as a host array that is not mapped.
    Plain,
    /// The address has copies on these two devices, if not more, and none on the default device.
    Ambiguous([DeviceId; 2]),
    /// The address has a copy on this device, but the runtime can't tell where.
    Hidden(DeviceId),
}

impl Tables {
    /// Returns the id of the buffer that holds the copy of `host` on `device`, if there is one, and the addresses around `host` that
    /// have the same answer.
    fn copy_on(&self, device: usize, host: HostAddress) -> (Option<usize>, Range<HostAddress>) {
        let Some((range, &id)) = self.by_host[device].find(host) else {
            return (None, self.by_host[device].gap_around(host));
        };
        let gaps = self.gaps_of(id);
        let next = gaps.partition_point(|gap| gap.end <= host);
        match gaps.get(next) {
            Some(gap) if gap.start <= host => (None, gap.clone()),
            after => {
                let start = gaps[..next].last().map_or(range.start, |gap| gap.end);
                (Some(id), start..after.map_or(range.end, |gap| gap.start))
            }
        }
    }

    /// The host ranges inside a partly mapped struct that are not mapped: its other members, and its padding. They are in order.
    pub fn gaps_of(&self, id: usize) -> &[Range<HostAddress>] {
        self.gaps.get(&id).map_or(&[], |gaps| gaps)
    }

    /// Resolves `address` from the tables alone. Of several device copies, the one on the `default` device counts.
    ///
    /// For a `declare target` global, only the range is right. The caller must ask the runtime for the device and the device address.
    pub fn resolve(&self, default: Option<DeviceId>, address: usize) -> Resolved {
        // The program may map memory that is itself in a window. The address then still stands for the window's bytes.
        if let Some((range, record)) = self.in_window(DeviceAddress::new(address)) {
            let range = range.get();
            let stable = Some(range.clone());
            return Resolved { address: range.start, range, target: Target::InHeap(*record), stable, map: None };
        }
        let host = HostAddress::new(address);
        let mut same_answer = HostAddress::ZERO..HostAddress::MAX;
        let mut chosen = None;
        let mut other = None;
        for device in 0..self.by_host.len() {
            let (copy, around) = self.copy_on(device, host);
            same_answer = intersection(&same_answer, &around);
            if copy.is_some() && (chosen.is_none() || default == Some(DeviceId(device as u32))) {
                other = chosen.or(other);
                chosen = copy;
            } else {
                other = other.or(copy);
            }
        }
        let Some(id) = chosen else { return self.resolve_unmapped(host, same_answer) };

        let record = &self.records[id];
        // An allocator of the program's, or an association, may have put it inside a symmetric buffer.
        let container = if record.in_heap.is_some() {
            Some(record)
        } else {
            self.in_window(record.address).map(|(_, container)| container)
        };
        let target = match (other, container) {
            (Some(other), _) if default != Some(record.device) => {
                Target::Ambiguous([record.device, self.records[other].device])
            }
            (_, Some(container)) => Target::InHeap(*container),
            (_, None) => Target::Local(record.provenance, record.device),
        };
        let stable = other.is_none().then_some(same_answer.get());
        Resolved { range: record.host_range().get(), address: record.address.get(), target, stable, map: Some(id) }
    }

    /// Resolves an address that is not mapped on any device. Neither is the rest of `unmapped`, which lies around it.
    fn resolve_unmapped(&self, address: HostAddress, unmapped: Range<HostAddress>) -> Resolved {
        let (range, target) = match self.globals.find(address) {
            Some((range, ())) => (range, Target::Local(Provenance::DeclareTarget, DeviceId(0))),
            None => (intersection(&unmapped, &self.globals.gap_around(address)), Target::Plain),
        };
        let stable = Some(intersection(&range, &unmapped).get());
        Resolved { address: range.start.get(), stable, range: range.get(), target, map: None }
    }
}
