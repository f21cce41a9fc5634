//! The unified heap's bookkeeping. It knows addresses as integers, and can't touch what is there.
//!
//! Small blocks come from slabs of one size each. Slabs and large blocks come from the range allocator.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::class::{self, UNIT};
use super::tract::Tract;
use crate::base::range::IndexedMap;

struct Slab {
    start: usize,
    /// A bit for each block that is free.
    free: u64,
    /// What `free` is when all are.
    all: u64,
    block_grains: u16,
    class: u16,
    /// Its index in its class's open slabs, while it has a free block.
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

pub struct Arena {
    /// Sorted by address.
    tracts: Vec<Tract>,
    slabs: Vec<Slab>,
    /// The numbers in `slabs` that stand for nothing now.
    vacant: Vec<u32>,
    /// For each class, the slabs that have a free block. The last one serves.
    open: [Vec<u32>; class::COUNT],
    /// For each class, the slab that last became empty. It stays open, so that one block that comes and goes doesn't
    /// make a slab each time. It may be in use again.
    spare: [Option<u32>; class::COUNT],
    large: IndexedMap<()>,
}

/// How many bytes of a tract a block of `bytes` may need.
pub fn footprint(bytes: usize) -> usize {
    if bytes > class::LARGEST { bytes.next_multiple_of(UNIT) } else { slab_bytes(class::of(bytes)) }
}

fn slab_bytes(class: usize) -> usize {
    class::bytes(class) * class::blocks_per_slab(class)
}

impl Arena {
    pub const fn new() -> Self {
        Self {
            tracts: Vec::new(),
            slabs: Vec::new(),
            vacant: Vec::new(),
            open: [const { Vec::new() }; class::COUNT],
            spare: [None; class::COUNT],
            large: IndexedMap::new(),
        }
    }

    /// Adds new addresses. With `may_join`, blocks may span them and a tract that ends where they start.
    pub fn grow(&mut self, addresses: Range<usize>, may_join: bool) {
        let index = self.tracts.partition_point(|tract| tract.addresses.start < addresses.start);
        match self.tracts[..index].last_mut().filter(|before| may_join && before.addresses.end == addresses.start) {
            Some(before) => before.extend(addresses.len()),
            None => {
                self.tracts.insert(index, Tract::empty_at(addresses.start));
                self.tracts[index].extend(addresses.len());
            }
        }
    }

    /// Takes a block of 1 to `isize::MAX` bytes, if there is room.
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
        self.tract_at(address).is_some()
    }

    #[inline(always)]
    fn tract_at(&self, address: usize) -> Option<usize> {
        let index = self.tracts.partition_point(|tract| tract.addresses.end <= address);
        (self.tracts.get(index)?.addresses.start <= address).then_some(index)
    }

    #[inline(always)]
    fn slab_at(&self, address: usize) -> Option<u32> {
        self.tracts[self.tract_at(address)?].slab_at(address)
    }

    fn tract_of(&mut self, range: &Range<usize>) -> &mut Tract {
        let index = self.tract_at(range.start).expect("the range came from a tract");
        &mut self.tracts[index]
    }

    fn take(&mut self, bytes: usize) -> Option<Range<usize>> {
        let attempt = |arena: &mut Self| arena.tracts.iter_mut().find_map(|tract| tract.take(bytes));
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
        self.large.remove(address).map(|(block, ())| self.tract_of(&block).release(block)).is_some()
    }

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
        self.tract_of(&range).mark(range, Some(number));
        Some(number)
    }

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
        let tract = self.tract_of(&range);
        tract.mark(range.clone(), None);
        tract.release(range);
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
        let (mut arena, mut model, mut live) = (Arena::new(), IntervalMap::new(), Vec::new());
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
    fn tracts_that_touch_are_joined_only_where_allowed() {
        for may_join in [false, true] {
            let mut arena = Arena::new();
            arena.grow(BASE..BASE + MIB, may_join);
            arena.grow(BASE + MIB..BASE + 2 * MIB, may_join);
            assert_eq!(arena.allocate(2 * MIB), may_join.then_some(BASE));
        }
    }

    #[test]
    fn a_region_holds_its_first_and_last_byte_and_no_other() {
        let mut arena = Arena::new();
        arena.grow(BASE + 2 * MIB..BASE + 3 * MIB, true);
        arena.grow(BASE..BASE + MIB, true);
        for start in [BASE, BASE + 2 * MIB] {
            let inside = [start - 1, start, start + MIB - 1, start + MIB].map(|address| arena.contains(address));
            assert_eq!(inside, [false, true, true, false]);
        }
    }
}
