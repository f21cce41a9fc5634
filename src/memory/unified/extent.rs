//! The ranges of addresses that the unified heap owns.

use std::ops::Range;

use super::class::UNIT;
use crate::base::range::RangeAllocator;

/// How many units one leaf of [`Extent::slabs`] covers. Leaves are made on demand, so large blocks need none.
const LEAF: usize = 4096;

/// One contiguous range of the heap.
///
/// No block spans two extents, because a GPU's copy must lie within one of the driver's allocations.
pub struct Extent {
    pub addresses: Range<usize>,
    /// The free ranges, as offsets from the start. They are in multiples of [`UNIT`].
    free: RangeAllocator<usize>,
    /// A table of two levels. For each [`UNIT`] of the extent, it has its slab's number plus one, or 0 for no slab.
    slabs: Vec<Option<Box<[u32; LEAF]>>>,
}

impl Extent {
    pub fn empty_at(start: usize) -> Self {
        Self { addresses: start..start, free: RangeAllocator::default(), slabs: Vec::new() }
    }

    /// Adds `bytes` of free addresses at the end.
    pub fn extend(&mut self, bytes: usize) {
        let old_end = self.addresses.end;
        self.addresses.end += bytes;
        self.release(old_end..self.addresses.end);
    }

    /// Takes a free range of `bytes`, and gives its address.
    pub fn take(&mut self, bytes: usize) -> Option<usize> {
        self.free.allocate(bytes, 1).map(|offset| self.addresses.start + offset)
    }

    /// Makes `range` free.
    pub fn release(&mut self, range: Range<usize>) {
        let offset = |address| address - self.addresses.start;
        self.free.release(offset(range.start)..offset(range.end)).expect("a range is released once");
    }

    /// Records which slab lies in `range`, or that none does.
    pub fn mark(&mut self, range: Range<usize>, slab: Option<u32>) {
        let units = (range.start - self.addresses.start) / UNIT..(range.end - self.addresses.start) / UNIT;
        if self.slabs.len() < units.end.div_ceil(LEAF) {
            self.slabs.resize_with(units.end.div_ceil(LEAF), || None);
        }
        for unit in units {
            self.slabs[unit / LEAF].get_or_insert_with(|| Box::new([0; LEAF]))[unit % LEAF] = slab.map_or(0, |n| n + 1);
        }
    }

    /// The number of the slab that holds `address`.
    #[inline(always)]
    pub fn slab_at(&self, address: usize) -> Option<u32> {
        let unit = (address - self.addresses.start) / UNIT;
        self.slabs.get(unit / LEAF)?.as_ref()?[unit % LEAF].checked_sub(1)
    }
}
