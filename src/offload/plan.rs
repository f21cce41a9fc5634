//! Which list item an allocation is for.
//!
//! The runtime tells its allocator a size and nothing more, and can't be asked while it allocates. So before a
//! construct runs, its items that are not yet present are listed here, in the order in which they will arrive.

use std::collections::VecDeque;
use std::ops::Range;

use super::label::Name;
use super::mappings::Mapping;
use crate::digest;
use crate::range::IntervalMap;

/// A host range that will get a device copy.
#[derive(Clone)]
pub(super) struct Item {
    pub host: Range<usize>,
    /// The address of the whole variable that it is a part of.
    pub base: usize,
    pub name: Name,
    /// Its position in the list, which is the same on every PE.
    pub position: u32,
    /// How much padding the runtime may ask for, by an amount that can't be foreseen.
    pub slack: usize,
    /// Whether the runtime puts those bytes before the item. Otherwise it asks for `lead` bytes, and puts those there.
    pub pads_in_front: bool,
    /// The runtime rounds the block's address up to this, and asks for enough bytes to do so.
    pub alignment: usize,
    /// For a partly mapped struct: the offset of the first mapped member, modulo the struct's alignment.
    pub lead: usize,
    /// Whether it is a struct's only mapped member, so that a `lead` of 0 would suit its type too.
    pub is_lone_member: bool,
    /// It is only the pointer or the descriptor through which the next item is reached.
    pub is_pointer: bool,
    /// A block that is being kept for it, or 0.
    pub reserved: usize,
}

impl Item {
    pub fn new(start: usize, bytes: usize, name: Name, position: u32) -> Self {
        Self {
            host: start..start.saturating_add(bytes),
            base: start,
            name,
            position,
            slack: 0,
            pads_in_front: false,
            alignment: 1,
            lead: 0,
            is_lone_member: false,
            is_pointer: false,
            reserved: 0,
        }
    }

    /// The least that the runtime asks for.
    fn least_bytes(&self) -> usize {
        self.host.len().saturating_add(self.alignment - 1 + if self.pads_in_front { 0 } else { self.lead })
    }
}

/// A device copy that a construct has made.
pub(super) struct Made {
    pub host: Range<usize>,
    pub mapping: Mapping,
    /// The address that its allocator returned.
    pub block: usize,
}

#[derive(Default)]
pub(super) struct Plan {
    items: Vec<Item>,
    /// The items before this one have been allocated, or passed over.
    next: usize,
    /// The parts of the item that a user-defined mapper is expanding. They arrive before the later items.
    parts: VecDeque<Item>,
    /// The ranges of all parts so far.
    part_ranges: IntervalMap<()>,
    /// How many allocations are due.
    expected: usize,
    /// The items that are present already, and whether only the runtime knew that of any.
    pub present: Vec<usize>,
    pub has_unknown_item: bool,
    pub made: Vec<Made>,
    /// Stands for which of the construct's items are new.
    pub digest: u64,
    pub allocations: usize,
    release: Option<fn(usize)>,
}

impl Drop for Plan {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            self.items.iter().filter(|item| item.reserved != 0).for_each(|item| release(item.reserved));
        }
    }
}

impl Plan {
    /// Whether an earlier item will map this address.
    #[inline(always)]
    pub fn covers(&self, address: usize) -> bool {
        self.items.iter().any(|item| item.host.contains(&address))
    }

    #[inline(always)]
    pub fn push(&mut self, item: Item) {
        if !item.is_pointer {
            self.digest = digest::mix(self.digest, item.position.into());
        }
        self.expected += 1;
        self.items.push(item);
    }

    /// Whether an item that has been allocated, or an earlier part, maps this address.
    pub fn covers_part(&self, address: usize) -> bool {
        self.part_ranges.find(address).is_some()
            || self.items[..self.next].iter().any(|item| item.host.contains(&address))
    }

    /// A part may map an item that follows, which then never arrives, and mustn't be taken for the next of its size.
    pub fn push_part(&mut self, part: Item) {
        for covered in self.items[self.next..].iter_mut().filter(|item| part.host.contains(&item.host.start)) {
            (covered.host, self.expected) = (0..0, self.expected - 1);
        }
        self.part_ranges.insert(part.host.clone(), ());
        self.expected += 1;
        self.parts.push_back(part);
    }

    pub fn record(&mut self, made: Made) {
        self.made.reserve(self.expected.saturating_sub(self.made.len()));
        self.made.push(made);
    }

    /// Whether the construct did just what was planned, from what the table knew.
    pub fn is_fulfilled(&self) -> bool {
        self.allocations == self.expected && self.made.len() == self.expected && !self.has_unknown_item
    }

    /// Whether the PEs have met for it.
    pub fn is_symmetric(&self) -> bool {
        self.release.is_some()
    }

    pub fn last_part(&mut self) -> Option<&mut Item> {
        self.parts.back_mut()
    }

    pub fn items(&self) -> &[Item] {
        &self.items
    }

    pub fn expect_up_to(&mut self, count: usize) {
        self.items.reserve(count);
    }

    pub fn later_items(&self) -> &[Item] {
        &self.items[self.next..]
    }

    /// Keeps a block for each of the later items that is data. Those that aren't claimed go to `release`.
    pub fn reserve(&mut self, blocks: impl Iterator<Item = usize>, release: fn(usize)) {
        self.release = Some(release);
        let data = self.items[self.next..].iter_mut().filter(|item| !item.is_pointer);
        data.zip(blocks).for_each(|(item, block)| item.reserved = block);
    }

    /// Claims the block that was kept for the item last taken. Says whether it was still there.
    pub fn claim_latest(&mut self) -> bool {
        std::mem::take(&mut self.items[self.next - 1].reserved) != 0
    }

    /// The item that an allocation of `bytes` is for.
    pub fn take(&mut self, bytes: usize) -> Option<Item> {
        self.allocations += 1;
        let fits = |item: &Item| {
            !item.host.is_empty() && bytes.checked_sub(item.least_bytes()).is_some_and(|extra| extra <= item.slack)
        };
        if let Some(index) = self.parts.iter().position(fits) {
            return self.parts.drain(..=index).next_back();
        }
        self.next += self.items[self.next..].iter().position(fits)? + 1;
        Some(self.items[self.next - 1].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_of_one_size_arrive_in_order_and_a_mapper_s_parts_first() {
        let mut plan = Plan::default();
        for position in 0..3 {
            plan.push(Item::new(1000 * (position as usize + 1), 80, Name::Unknown, position));
        }
        let take = |plan: &mut Plan, bytes| plan.take(bytes).map(|item| item.host.start);
        assert_eq!(take(&mut plan, 80), Some(1000));
        plan.push_part(Item::new(2000, 80, Name::Unknown, 7));
        assert_eq!([80, 81, 80, 80].map(|bytes| take(&mut plan, bytes)), [Some(2000), None, Some(3000), None]);
    }
}
