//! Which bytes an address stands for: a device's copy, or the host's own.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::record::{Provenance, Record};
use super::tables::Tables;
use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::base::ids::DeviceId;
use crate::base::range::intersection;

/// What an address stands for. Its fields are plain integers, as they are host or device addresses depending on the `target`.
pub struct Resolved {
    /// The buffer's addresses, in the same form as the one that was asked for. For plain memory, all up to the next buffers.
    pub range: Range<usize>,
    /// The device address that the start of the range stands for. For plain memory, that start itself.
    pub address: usize,
    pub target: Target,
    /// The addresses around it that have this meaning for as long as the registry's version lasts, on any thread. There are none
    /// where it depends on the default device, or on a mapping that the hook hasn't seen.
    pub stable: Option<Range<usize>>,
    /// The number of the mapped buffer's record, if it is the host address of one.
    pub map: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The range is all or part of this buffer.
    InHeap(Record),
    Local(Provenance, DeviceId),
    Plain,
    /// It has copies on these two devices, if not more, and none on the default device.
    Ambiguous([DeviceId; 2]),
}

impl Tables {
    /// The number of the buffer that holds the copy of `host` on `device`, if there is one, and the addresses around `host` of
    /// which the same is true.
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

    /// The host ranges within a mapped buffer that are members of a struct, or its padding, and were not mapped.
    pub fn gaps_of(&self, id: usize) -> &[Range<HostAddress>] {
        self.gaps.get(&id).map_or(&[], |gaps| gaps)
    }

    /// Of several device copies, that of `default` counts. For a global it gives the range, and leaves the device and the device
    /// address to the caller.
    pub fn resolve(&self, default: Option<DeviceId>, address: usize) -> Resolved {
        // A host buffer may lie in a block, and be mapped in turn. Its address still names the block.
        if let Some((range, record)) = self.in_window(DeviceAddress::new(address)) {
            let range = range.get();
            let stable = Some(range.clone());
            return Resolved { address: range.start, range, target: Target::InHeap(*record), stable, map: None };
        }
        let host = HostAddress::new(address);
        let mut alike = HostAddress::ZERO..HostAddress::MAX;
        let mut chosen = None;
        let mut other = None;
        for device in 0..self.by_host.len() {
            let (copy, around) = self.copy_on(device, host);
            alike = intersection(&alike, &around);
            if copy.is_some() && (chosen.is_none() || default == Some(DeviceId(device as u32))) {
                other = chosen.or(other);
                chosen = copy;
            } else {
                other = other.or(copy);
            }
        }
        let Some(id) = chosen else { return self.resolve_unmapped(host, alike) };

        let record = &self.records[id];
        // An allocator of the program's, or an association, may have put it inside a symmetric buffer.
        let home =
            if record.in_heap.is_some() { Some(record) } else { self.in_window(record.address).map(|(_, home)| home) };
        let target = match (other, home) {
            (Some(other), _) if default != Some(record.device) => {
                Target::Ambiguous([record.device, self.records[other].device])
            }
            (_, Some(home)) => Target::InHeap(*home),
            (_, None) => Target::Local(record.provenance, record.device),
        };
        let stable = other.is_none().then_some(alike.get());
        Resolved { range: record.host_range().get(), address: record.address.get(), target, stable, map: Some(id) }
    }

    /// `unmapped` is the addresses around `address` that no construct has mapped.
    fn resolve_unmapped(&self, address: HostAddress, unmapped: Range<HostAddress>) -> Resolved {
        let (range, target) = match self.globals.find(address) {
            Some((range, ())) => (range, Target::Local(Provenance::DeclareTarget, DeviceId(0))),
            None => (intersection(&unmapped, &self.globals.gap_around(address)), Target::Plain),
        };
        let stable = Some(intersection(&range, &unmapped).get());
        Resolved { address: range.start.get(), stable, range: range.get(), target, map: None }
    }
}
