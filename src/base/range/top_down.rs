//! The allocator of an asymmetric arena. It fills a range from the top, as the symmetric blocks grow into that range from the bottom.

use std::ops::Range;

use super::allocator::RangeAllocator;
use super::idle::{IdleBytes, MIN_DECOMMIT_BYTES};
use crate::base::address::Offset;

/// Offsets and lengths are multiples of this.
const UNIT: usize = 256;

/// A freed block of fewer units than this goes on a free list for its length, from which it is quickly reused.
const FREE_LISTS: usize = 256;

/// The free lists take blocks until they hold this much, or a 64th of the range. Their blocks don't coalesce, and so push new blocks down.
const MAX_CACHED_BYTES: usize = 4 << 20;

/// Hands out the offsets from a floor up to a ceiling, the highest first, so that the floor can rise.
pub struct TopDownAllocator {
    floor: Offset,
    ceiling: Offset,
    /// The free ranges, in *depths*: bytes below the ceiling. Its preference for low depths is one for high offsets.
    depths: RangeAllocator<usize>,
    /// The starts of small freed blocks, indexed by their length in units. `depths` counts them as taken.
    free_lists: Vec<Vec<Offset>>,
    /// The total length of those blocks.
    cached_bytes: usize,
    idle: IdleBytes,
    /// The greatest depth that a block has reached.
    pub high_water: usize,
}

impl TopDownAllocator {
    pub fn new(ceiling: Offset) -> Self {
        Self {
            floor: Offset::ZERO,
            ceiling,
            depths: RangeAllocator::new(0..ceiling.get()),
            free_lists: vec![Vec::new(); FREE_LISTS],
            cached_bytes: 0,
            idle: IdleBytes::default(),
            high_water: 0,
        }
    }

    fn depths_of(&self, offsets: Range<Offset>) -> Range<usize> {
        self.ceiling - offsets.end..self.ceiling - offsets.start
    }

    fn offsets_of(&self, depths: Range<usize>) -> Range<Offset> {
        self.ceiling - depths.end..self.ceiling - depths.start
    }

    /// Returns the start of a new block. `length` must be a multiple of 256.
    #[inline]
    pub fn allocate(&mut self, length: usize) -> Option<Offset> {
        let Some(start) = self.free_lists.get_mut(length / UNIT).and_then(Vec::pop) else {
            return self.allocate_uncached(length);
        };
        self.cached_bytes -= length;
        Some(start)
    }

    fn allocate_uncached(&mut self, length: usize) -> Option<Offset> {
        let depth = self.depths.allocate(length, UNIT).or_else(|| {
            self.flush_free_lists();
            self.depths.allocate(length, UNIT)
        })?;
        self.idle.allocated(length);
        self.high_water = self.high_water.max(depth + length);
        Some(self.ceiling - depth - length)
    }

    /// Frees a block. If enough memory has become idle, it calls `decommit` on each large free range.
    #[inline(always)]
    pub fn release(&mut self, block: Range<Offset>, decommit: impl FnMut(Range<Offset>)) {
        let length = block.end - block.start;
        let Some(list) = self
            .free_lists
            .get_mut(length / UNIT)
            .filter(|_| self.cached_bytes < MAX_CACHED_BYTES.min(self.ceiling.get() / 64))
        else {
            return self.release_uncached(block, decommit);
        };
        self.cached_bytes += length;
        list.push(block.start);
    }

    #[inline(never)]
    fn release_uncached(&mut self, block: Range<Offset>, decommit: impl FnMut(Range<Offset>)) {
        let length = block.end - block.start;
        self.coalesce(block);
        self.idle.freed(length);
        if self.idle.take_due() {
            self.decommit_free_ranges(decommit);
        }
    }

    /// Calls `decommit` on each large free range. The free lists are flushed first, as their blocks would cut those ranges up.
    pub fn decommit_free_ranges(&mut self, decommit: impl FnMut(Range<Offset>)) {
        self.flush_free_lists();
        self.depths.free_ranges(MIN_DECOMMIT_BYTES).map(|depths| self.offsets_of(depths)).for_each(decommit);
    }

    fn coalesce(&mut self, block: Range<Offset>) {
        self.depths.release(self.depths_of(block)).expect("a block is freed once");
    }

    /// Moves all blocks from the free lists back to `depths`.
    fn flush_free_lists(&mut self) {
        for units in 0..FREE_LISTS {
            for start in std::mem::take(&mut self.free_lists[units]) {
                self.coalesce(start..start + units * UNIT);
            }
        }
        self.cached_bytes = 0;
    }

    /// Lowers the ceiling to `limit`, if it is higher and no block is live. Returns whether the ceiling is now at most `limit`.
    #[inline]
    pub fn fit_under(&mut self, limit: Offset) -> bool {
        self.ceiling <= limit || self.lower_ceiling(limit)
    }

    #[cold]
    fn lower_ceiling(&mut self, ceiling: Offset) -> bool {
        self.flush_free_lists();
        if self.lowest_block() != self.ceiling {
            return false;
        }
        let floor = self.floor;
        *self = Self { high_water: self.high_water, ..Self::new(ceiling) };
        self.move_floor(floor);
        true
    }

    pub fn floor(&self) -> Offset {
        self.floor
    }

    /// The offset of the lowest block that is live or on a free list, or else the ceiling.
    pub fn lowest_block(&self) -> Offset {
        self.floor + self.depths.free_before(self.ceiling - self.floor)
    }

    /// Moves the floor to `target`, or as far up as the lowest block lets it.
    pub fn move_floor(&mut self, target: Offset) {
        if target > self.lowest_block() {
            self.flush_free_lists();
        }
        let floor = target.min(self.lowest_block());
        if floor < self.floor {
            self.coalesce(floor..self.floor);
        } else if floor > self.floor {
            self.depths.take(self.depths_of(self.floor..floor));
        }
        self.floor = floor;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_overlap_neither_each_other_nor_the_floor_and_nothing_is_lost() {
        const BYTES: usize = 8 << 20;
        const CEILING: Offset = Offset::new(BYTES);
        let mut allocator = TopDownAllocator::new(CEILING);
        let mut random = fastrand::Rng::with_seed(1);
        let mut live = Vec::<Range<Offset>>::new();
        let mut failures = 0;
        for _ in 0..20_000 {
            let lowest = live.iter().map(|block| block.start).min().unwrap_or(CEILING);
            match random.u32(..20) {
                0 => {
                    let target = Offset::new(random.usize(..=BYTES / UNIT) * UNIT);
                    allocator.move_floor(target);
                    assert_eq!(allocator.floor(), target.min(lowest));
                }
                1..10 if !live.is_empty() => allocator.release(live.swap_remove(random.usize(..live.len())), drop),
                _ => {
                    let length = random.usize(1..2 * FREE_LISTS) * UNIT;
                    let Some(start) = allocator.allocate(length) else {
                        assert!(lowest - allocator.floor() < length);
                        failures += 1;
                        continue;
                    };
                    assert!(allocator.floor() <= start && start + length <= CEILING);
                    assert!(live.iter().all(|block| block.end <= start || start + length <= block.start));
                    live.push(start..start + length);
                }
            }
        }
        assert!(failures > 100, "{failures}");
        live.into_iter().for_each(|block| allocator.release(block, drop));
        allocator.move_floor(Offset::ZERO);
        assert_eq!(allocator.allocate(BYTES), Some(Offset::ZERO));
    }

    #[test]
    fn the_ceiling_comes_down_only_while_no_block_is_live() {
        let mut allocator = TopDownAllocator::new(Offset::new(1 << 30));
        allocator.move_floor(Offset::new(UNIT));
        let start = allocator.allocate(UNIT).unwrap();
        assert!(allocator.fit_under(Offset::new(1 << 30)) && !allocator.fit_under(Offset::new(1 << 20)));
        allocator.release(start..start + UNIT, drop);
        assert!(allocator.fit_under(Offset::new(1 << 20)));
        assert_eq!(
            [1 << 20, (1 << 20) - UNIT].map(|length| allocator.allocate(length)),
            [None, Some(Offset::new(UNIT))]
        );
    }

    #[test]
    fn pages_go_back_only_once_much_is_idle_and_never_those_of_a_live_block() {
        let mut allocator = TopDownAllocator::new(Offset::new(1 << 30));
        let mut decommitted = Vec::new();
        allocator.move_floor(Offset::new(1 << 20));
        let [first, live, second] =
            [40 << 20; 3].map(|length| allocator.allocate(length).map(|start| start..start + length).unwrap());
        allocator.release(first.clone(), |range| decommitted.push(range));
        assert!(decommitted.is_empty());
        allocator.release(second, |range| decommitted.push(range));
        assert_eq!(decommitted, [first, Offset::new(1 << 20)..live.start]);
    }
}
