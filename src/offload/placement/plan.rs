//! Matches each of the runtime's allocations with the list item that it is for.
//!
//! The runtime tells its allocator a size and nothing more, and can't be asked while it allocates. So before a
//! construct runs, its items that are not yet mapped are listed here, in the order in which the runtime will allocate them.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;

use super::members::StructMembers;
use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::base::digest;
use crate::base::range::IntervalMap;
use crate::diag::label::{Label, Name};

/// A host range that will get a device copy.
#[derive(Clone)]
pub struct MapItem {
    pub host: Range<HostAddress>,
    /// The address of the whole variable that it is a part of.
    pub base: HostAddress,
    pub name: Name,
    /// Its position in the list, which is the same on every PE.
    pub position: u32,
    /// The most padding that the runtime may ask for, where the exact amount can't be foreseen. The padding goes before the item.
    /// If this is 0, the padding is exactly `lead` bytes.
    pub max_padding: usize,
    /// The runtime rounds the block's address up to this power of two, and asks for enough bytes to do so.
    pub alignment: usize,
    /// For a partly mapped struct: the offset of the first mapped member, modulo the struct's alignment.
    pub lead: usize,
    /// Whether it is a struct's only mapped member, so that a `lead` of 0 would suit its type too.
    pub is_lone_member: bool,
    /// Whether it holds only pointers or descriptors, through which other items are mapped. Such an item stays out of the heap.
    pub is_pointer: bool,
    pub reserved: Option<Reservation>,
}

/// A buffer in the heap that has been allocated for an item, and that the runtime has yet to ask for.
#[derive(Clone, Copy)]
pub struct Reservation {
    pub address: DeviceAddress,
    pub label: &'static Label,
}

impl MapItem {
    pub fn new(start: HostAddress, bytes: usize, name: Name, position: u32) -> Self {
        Self {
            host: start.spanning(bytes),
            base: start,
            name,
            position,
            max_padding: 0,
            alignment: 1,
            lead: 0,
            is_lone_member: false,
            is_pointer: false,
            reserved: None,
        }
    }

    /// Whether an allocation of `bytes` could be for this item.
    fn fits(&self, bytes: usize) -> bool {
        let least =
            self.host.len().saturating_add(self.alignment - 1 + if self.max_padding > 0 { 0 } else { self.lead });
        !self.host.is_empty() && bytes.checked_sub(least).is_some_and(|extra| extra <= self.max_padding)
    }

    /// How many bytes the runtime puts before the item, in a block for which it has asked `bytes`. Rounding up to `alignment` is extra.
    pub(super) fn padding(&self, bytes: usize) -> usize {
        if self.max_padding > 0 { bytes - self.host.len() } else { self.lead }
    }
}

/// The items that a construct will allocate, in order.
#[derive(Default)]
pub struct MapPlan {
    pub items: Vec<MapItem>,
    /// The index of the first item that has been neither allocated nor skipped.
    next: usize,
    /// The parts that a user-defined mapper has pushed, and that have yet to be allocated. They come before the remaining items.
    parts: VecDeque<MapItem>,
    /// The ranges of all parts so far.
    pub part_ranges: IntervalMap<HostAddress, ()>,
    /// How many allocations the runtime should make.
    pub expected: usize,
    /// How many it has made.
    pub allocations: usize,
    /// A hash of the positions of the items, by which the PEs compare their lists.
    pub digest: u64,
    pub members: StructMembers,
    /// Whether the runtime will copy data to any of the new items.
    pub copies_in: bool,
}

impl MapPlan {
    /// Whether an earlier item will map this address.
    #[inline(always)]
    pub fn covers(&self, address: HostAddress) -> bool {
        self.items.iter().any(|item| item.host.contains(&address))
    }

    #[inline(always)]
    pub fn push(&mut self, item: MapItem) {
        if !item.is_pointer {
            self.digest = digest::mix(self.digest, item.position.into());
        }
        self.expected += 1;
        self.items.push(item);
    }

    /// Whether an item that has been allocated, or an earlier part, maps this address.
    pub fn covers_part(&self, address: HostAddress) -> bool {
        self.part_ranges.find(address).is_some()
            || self.items[..self.next].iter().any(|item| item.host.contains(&address))
    }

    /// Adds a mapper's part. If that covers a later item, the runtime won't allocate for the item, so the item is emptied.
    /// Otherwise it would be matched with the next allocation of its size.
    pub fn push_part(&mut self, part: MapItem) {
        for covered in self.items[self.next..].iter_mut().filter(|item| part.host.contains(&item.host.start)) {
            covered.host = HostAddress::range(0..0);
            self.expected -= 1;
        }
        self.part_ranges.insert(part.host.clone(), ());
        self.expected += 1;
        self.parts.push_back(part);
    }

    /// The last few parts, newest first. They are enough to find the struct that a new part is a member of.
    pub fn latest_parts(&mut self) -> impl Iterator<Item = &mut MapItem> {
        self.parts.iter_mut().rev().take(64)
    }

    /// Finds the item that an allocation of `bytes` is for, and skips any before it. The item's reservation moves to the result.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Option<MapItem> {
        self.allocations += 1;
        if let Some(index) = self.parts.iter().position(|part| part.fits(bytes)) {
            return self.parts.drain(..=index).next_back();
        }
        self.next += self.items[self.next..].iter().position(|item| item.fits(bytes))? + 1;
        let item = &mut self.items[self.next - 1];
        Some(MapItem { reserved: item.reserved.take(), ..item.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_of_one_size_arrive_in_order_and_a_mapper_s_parts_first() {
        let mut plan = MapPlan::default();
        for position in 0..3 {
            plan.push(MapItem::new(HostAddress::new(1000 * (position as usize + 1)), 80, Name::Unknown, position));
        }
        let take = |plan: &mut MapPlan, bytes| plan.take(bytes).map(|item| item.host.start.get());
        assert_eq!(take(&mut plan, 80), Some(1000));
        plan.push_part(MapItem::new(HostAddress::new(2000), 80, Name::Unknown, 7));
        assert_eq!([80, 81, 80, 80].map(|bytes| take(&mut plan, bytes)), [Some(2000), None, Some(3000), None]);
    }
}
