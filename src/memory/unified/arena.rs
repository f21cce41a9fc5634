//! The unified heap's bookkeeping. It handles addresses as integers, and never touches the memory behind them.
//!
//! Small blocks come from slabs of one size each. Slabs and large blocks come from the free ranges of extents.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::class::{self, UNIT};
use super::extent::Extent;
use crate::base::range::IndexedMap;

/// A run of up to 64 blocks of one size class.
struct Slab {
    start: usize,
    /// A bit for each block that is free.
    free: u64,
    /// The value of `free` when every block is free.
    all: u64,
    /// The size of a block, in units of [`class::GRAIN`].
    block_grains: u16,
    class: u16,
    /// The slab's index in its class's list in [`Arena::open`], while it has a free block.
    position: u32,
}

impl Slab {
    #[inline(always)]
    fn block_bytes(&self) -> usize {
        usize::from(self.block_grains) * class::GRAIN
    }

    /// The bit and the addresses of the block that holds `address`.
    #[inline(always)]
    fn block_at(&self, address: usize) -> (u64, Range<usize>) {
        let index = (address - self.start) as u32 / self.block_bytes() as u32;
        let start = self.start + index as usize * self.block_bytes();
        (1 << index, start..start + self.block_bytes())
    }
}

/// Hands out blocks from the addresses that it has been given.
pub struct Arena {
    /// Sorted by address.
    extents: Vec<Extent>,
    /// A slab's *number* is its index here.
    slabs: Vec<Slab>,
    /// The numbers of slabs that have been dropped, for reuse.
    vacant: Vec<u32>,
    /// For each class, the slabs that have a free block. Allocations come from the last.
    open: [Vec<u32>; class::COUNT],
    /// For each class, the slab that last became empty. It is kept, so that allocating and freeing one block in a loop
    /// doesn't make a slab each time. It may have live blocks again.
    spare: [Option<u32>; class::COUNT],
    /// The live blocks that are too large for a slab.
    large: IndexedMap<()>,
}

/// How many bytes of an extent a block of `bytes` may need.
pub fn footprint(bytes: usize) -> usize {
    if bytes > class::LARGEST { bytes.next_multiple_of(UNIT) } else { slab_bytes(class::of(bytes)) }
}

fn slab_bytes(class: usize) -> usize {
    class::bytes(class) * class::blocks_per_slab(class)
}

impl Arena {
    pub const fn new() -> Self {
        Self {
            extents: Vec::new(),
            slabs: Vec::new(),
            vacant: Vec::new(),
            open: [const { Vec::new() }; class::COUNT],
            spare: [None; class::COUNT],
            large: IndexedMap::new(),
        }
    }

    /// Adds new addresses. With `may_join`, blocks may span them and an extent that ends where they start.
    pub fn grow(&mut self, addresses: Range<usize>, may_join: bool) {
        let index = self.extents.partition_point(|extent| extent.addresses.start < addresses.start);
        match self.extents[..index].last_mut().filter(|before| may_join && before.addresses.end == addresses.start) {
            Some(before) => before.extend(addresses.len()),
            None => {
                self.extents.insert(index, Extent::empty_at(addresses.start));
                self.extents[index].extend(addresses.len());
            }
        }
    }

    /// Allocates a block of 1 to `isize::MAX` bytes, if the extents have space for it.
    #[inline(always)]
    pub fn allocate(&mut self, bytes: usize) -> Option<usize> {
        if bytes > class::LARGEST {
            return self.allocate_large(footprint(bytes));
        }
        let class = class::of(bytes);
        let number = match self.open[class].last() {
            Some(&number) => number,
            None => self.add_slab(class)?,
        };
        let slab = &mut self.slabs[number as usize];
        let index = slab.free.trailing_zeros() as usize;
        slab.free &= slab.free - 1;
        if slab.free == 0 {
            self.open[class].pop();
        }
        Some(slab.start + index * slab.block_bytes())
    }

    /// Frees the live block that starts at `address`. Says whether there was one.
    #[inline(always)]
    pub fn free(&mut self, address: usize) -> bool {
        let Some(number) = self.slab_at(address) else { return self.free_large(address) };
        let slab = &mut self.slabs[number as usize];
        let (bit, block) = slab.block_at(address);
        if block.start != address || slab.free & bit != 0 {
            return false;
        }
        let class = usize::from(slab.class);
        if slab.free == 0 {
            slab.position = self.open[class].len() as u32;
            self.open[class].push(number);
        }
        slab.free |= bit;
        if slab.free == slab.all
            && let Some(older) = self.spare[class].replace(number).filter(|&older| older != number)
        {
            self.drop_if_empty(older);
        }
        true
    }

    /// The live block that holds `address`, as it was rounded up.
    #[inline]
    pub fn block_at(&self, address: usize) -> Option<Range<usize>> {
        let Some(number) = self.slab_at(address) else { return self.large.find(address).map(|(block, ())| block) };
        let slab = &self.slabs[number as usize];
        let (bit, block) = slab.block_at(address);
        (slab.free & bit == 0).then_some(block)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.extent_at(address).is_some()
    }

    #[inline(always)]
    fn extent_at(&self, address: usize) -> Option<usize> {
        let index = self.extents.partition_point(|extent| extent.addresses.end <= address);
        (self.extents.get(index)?.addresses.start <= address).then_some(index)
    }

    #[inline(always)]
    fn slab_at(&self, address: usize) -> Option<u32> {
        self.extents[self.extent_at(address)?].slab_at(address)
    }

    fn extent_of(&mut self, range: &Range<usize>) -> &mut Extent {
        let index = self.extent_at(range.start).expect("the range came from an extent");
        &mut self.extents[index]
    }

    /// Takes a free range from some extent. If there is none, it drops the spare slabs and tries again.
    fn take(&mut self, bytes: usize) -> Option<Range<usize>> {
        let attempt = |arena: &mut Self| arena.extents.iter_mut().find_map(|extent| extent.take(bytes));
        let start = attempt(self).or_else(|| {
            for number in std::mem::replace(&mut self.spare, [None; class::COUNT]).into_iter().flatten() {
                self.drop_if_empty(number);
            }
            attempt(self)
        })?;
        Some(start..start + bytes)
    }

    #[inline(never)]
    fn allocate_large(&mut self, bytes: usize) -> Option<usize> {
        let block = self.take(bytes)?;
        assert!(self.large.insert(block.clone(), ()), "the range was free");
        Some(block.start)
    }

    #[inline(never)]
    fn free_large(&mut self, address: usize) -> bool {
        let Some((block, ())) = self.large.remove(address) else { return false };
        self.extent_of(&block).release(block);
        true
    }

    /// Makes an open slab for `class`, and gives its number.
    #[inline(never)]
    fn add_slab(&mut self, class: usize) -> Option<u32> {
        let range = self.take(slab_bytes(class))?;
        let all = u64::MAX >> (64 - class::blocks_per_slab(class));
        let slab = Slab {
            start: range.start,
            free: all,
            all,
            block_grains: (class::bytes(class) / class::GRAIN) as u16,
            class: class as u16,
            position: self.open[class].len() as u32,
        };
        let number = self.vacant.pop().unwrap_or(self.slabs.len() as u32);
        match self.slabs.get_mut(number as usize) {
            Some(place) => *place = slab,
            None => self.slabs.push(slab),
        }
        self.open[class].push(number);
        self.extent_of(&range).mark(range, Some(number));
        Some(number)
    }

    /// Gives a slab's addresses back to its extent, unless it has a live block.
    #[inline(never)]
    fn drop_if_empty(&mut self, number: u32) {
        let Slab { start, free, all, class, position, .. } = self.slabs[number as usize];
        if free != all {
            return;
        }
        let open = &mut self.open[usize::from(class)];
        open.swap_remove(position as usize);
        if let Some(&moved) = open.get(position as usize) {
            self.slabs[moved as usize].position = position;
        }
        self.vacant.push(number);
        let range = start..start + slab_bytes(class.into());
        let extent = self.extent_of(&range);
        extent.mark(range.clone(), None);
        extent.release(range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::range::IntervalMap;

    const BASE: usize = 1 << 40;
    const MIB: usize = 1 << 20;

    #[test]
    fn random_use_never_overlaps_and_ends_in_one_free_range() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut arena = Arena::new();
        let mut model = IntervalMap::new();
        let mut live = Vec::new();
        arena.grow(BASE..BASE + 256 * MIB, true);
        for step in 0..60_000 {
            // Phases of filling and of draining, so that slabs come and go.
            if live.is_empty() || random.u8(..10) < [8, 2][step / 10_000 % 2] {
                let bytes = 1 + (random.usize(..MIB) >> random.u32(..20));
                let Some(start) = arena.allocate(bytes) else { continue };
                let block = arena.block_at(start + bytes - 1).unwrap();
                assert!(block.start == start && start % 64 == 0 && block.end <= BASE + 256 * MIB);
                assert!(model.insert(block, ()));
                live.push(start);
            } else {
                let start = live.swap_remove(random.usize(..live.len()));
                assert_eq!([start + 1, start, start].map(|address| arena.free(address)), [false, true, false]);
                model.remove(start);
            }
            let point = BASE + random.usize(..64 * MIB);
            assert_eq!(arena.block_at(point), model.find(point).map(|(block, ())| block));
        }
        assert!(live.into_iter().all(|start| arena.free(start)));
        assert_eq!(arena.allocate(256 * MIB), Some(BASE));
    }

    #[test]
    fn extents_that_touch_are_joined_only_where_allowed() {
        for may_join in [false, true] {
            let mut arena = Arena::new();
            arena.grow(BASE..BASE + MIB, may_join);
            arena.grow(BASE + MIB..BASE + 2 * MIB, may_join);
            assert_eq!(arena.allocate(2 * MIB), may_join.then_some(BASE));
        }
    }

    #[test]
    fn an_extent_holds_its_first_and_last_byte_and_no_other() {
        let mut arena = Arena::new();
        arena.grow(BASE + 2 * MIB..BASE + 3 * MIB, true);
        arena.grow(BASE..BASE + MIB, true);
        for start in [BASE, BASE + 2 * MIB] {
            let inside = [start - 1, start, start + MIB - 1, start + MIB].map(|address| arena.contains(address));
            assert_eq!(inside, [false, true, true, false]);
        }
    }
}
