//! An allocator for the top of a range whose bottom is somebody else's.

use std::ops::Range;

use super::allocator::RangeAllocator;
use super::idle::{IdleBytes, MIN_DECOMMIT_BYTES};
use crate::base::address::Offset;

/// Offsets and lengths are multiples of this.
const UNIT: usize = 256;

/// Freed blocks of fewer units than this wait in lists, by length, up to so many bytes in all, and a small
/// share of the range: meanwhile they push new blocks down.
const LISTS: usize = 256;
const LISTED_BYTES: usize = 4 << 20;

/// Hands out the offsets from a floor up to a ceiling, the highest first, so that the floor can rise.
pub struct TopDownAllocator {
    floor: Offset,
    ceiling: Offset,
    /// Its offsets count down from the ceiling.
    depths: RangeAllocator<usize>,
    lists: Vec<Vec<Offset>>,
    listed_bytes: usize,
    idle: IdleBytes,
    /// The greatest depth that a block has reached.
    pub high_water: usize,
}

impl TopDownAllocator {
    pub fn new(ceiling: Offset) -> Self {
        let (depths, lists) = (RangeAllocator::new(0..ceiling.get()), vec![Vec::new(); LISTS]);
        Self { floor: Offset::ZERO, ceiling, depths, lists, listed_bytes: 0, idle: IdleBytes::default(), high_water: 0 }
    }

    fn depths_of(&self, offsets: Range<Offset>) -> Range<usize> {
        self.ceiling - offsets.end..self.ceiling - offsets.start
    }

    fn offsets_of(&self, depths: Range<usize>) -> Range<Offset> {
        self.ceiling - depths.end..self.ceiling - depths.start
    }

    #[inline]
    pub fn allocate(&mut self, length: usize) -> Option<Offset> {
        let listed = self.lists.get_mut(length / UNIT).and_then(Vec::pop);
        listed.inspect(|_| self.listed_bytes -= length).or_else(|| self.carve(length))
    }

    fn carve(&mut self, length: usize) -> Option<Offset> {
        let depth = self.depths.allocate(length, UNIT).or_else(|| {
            self.empty_lists();
            self.depths.allocate(length, UNIT)
        })?;
        self.idle.allocated(length);
        self.high_water = self.high_water.max(depth + length);
        Some(self.ceiling - depth - length)
    }

    /// Frees a block. Gives the free ranges to `empty`, if it is time to return their pages.
    #[inline(always)]
    pub fn release(&mut self, block: Range<Offset>, empty: impl FnMut(Range<Offset>)) {
        let length = block.end - block.start;
        let Some(list) =
            self.lists.get_mut(length / UNIT).filter(|_| self.listed_bytes < LISTED_BYTES.min(self.ceiling.get() / 64))
        else {
            return self.release_unlisted(block, empty);
        };
        self.listed_bytes += length;
        list.push(block.start);
    }

    #[inline(never)]
    fn release_unlisted(&mut self, block: Range<Offset>, empty: impl FnMut(Range<Offset>)) {
        let length = block.end - block.start;
        self.join(block);
        self.idle.freed(length);
        if self.idle.take_due() {
            self.decommit_free_ranges(empty);
        }
    }

    /// Gives the free ranges to `empty`. A listed block would keep the memory around it.
    pub fn decommit_free_ranges(&mut self, empty: impl FnMut(Range<Offset>)) {
        self.empty_lists();
        self.depths.free_ranges(MIN_DECOMMIT_BYTES).map(|depths| self.offsets_of(depths)).for_each(empty);
    }

    fn join(&mut self, block: Range<Offset>) {
        self.depths.release(self.depths_of(block)).expect("a block is freed once");
    }

    fn empty_lists(&mut self) {
        for units in 0..LISTS {
            std::mem::take(&mut self.lists[units]).into_iter().for_each(|start| self.join(start..start + units * UNIT));
        }
        self.listed_bytes = 0;
    }

    /// Says whether the ceiling is at most `limit`. It comes down to that, unless a block is live.
    #[inline]
    pub fn fit_under(&mut self, limit: Offset) -> bool {
        self.ceiling <= limit || self.lower_ceiling(limit)
    }

    #[cold]
    fn lower_ceiling(&mut self, wanted: Offset) -> bool {
        self.empty_lists();
        let (floor, is_empty) = (self.floor, self.lowest_block() == self.ceiling);
        if is_empty {
            *self = Self { high_water: self.high_water, ..Self::new(wanted) };
            self.move_floor(floor);
        }
        is_empty
    }

    pub fn floor(&self) -> Offset {
        self.floor
    }

    /// The offset of the lowest block that is live or listed, or else the ceiling.
    pub fn lowest_block(&self) -> Offset {
        self.floor + self.depths.free_before(self.ceiling - self.floor)
    }

    /// Moves the floor to `wanted`, or as far up as the lowest block lets it.
    pub fn move_floor(&mut self, wanted: Offset) {
        if wanted > self.lowest_block() {
            self.empty_lists();
        }
        let floor = wanted.min(self.lowest_block());
        if floor < self.floor {
            self.join(floor..self.floor);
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
        let (mut loft, mut random, mut live) =
            (TopDownAllocator::new(CEILING), fastrand::Rng::with_seed(1), Vec::<Range<Offset>>::new());
        let mut refusals = 0;
        for _ in 0..20_000 {
            let lowest = live.iter().map(|block| block.start).min().unwrap_or(CEILING);
            match random.u32(..20) {
                0 => {
                    let wanted = Offset::new(random.usize(..=BYTES / UNIT) * UNIT);
                    loft.move_floor(wanted);
                    assert_eq!(loft.floor(), wanted.min(lowest));
                }
                1..10 if !live.is_empty() => loft.release(live.swap_remove(random.usize(..live.len())), drop),
                _ => {
                    let length = random.usize(1..2 * LISTS) * UNIT;
                    let Some(start) = loft.allocate(length) else {
                        assert!(lowest - loft.floor() < length);
                        refusals += 1;
                        continue;
                    };
                    assert!(loft.floor() <= start && start + length <= CEILING);
                    assert!(live.iter().all(|block| block.end <= start || start + length <= block.start));
                    live.push(start..start + length);
                }
            }
        }
        assert!(refusals > 100, "{refusals}");
        live.into_iter().for_each(|block| loft.release(block, drop));
        loft.move_floor(Offset::ZERO);
        assert_eq!(loft.allocate(BYTES), Some(Offset::ZERO));
    }

    #[test]
    fn the_ceiling_comes_down_only_while_no_block_is_live() {
        let mut loft = TopDownAllocator::new(Offset::new(1 << 30));
        loft.move_floor(Offset::new(UNIT));
        let start = loft.allocate(UNIT).unwrap();
        assert!(loft.fit_under(Offset::new(1 << 30)) && !loft.fit_under(Offset::new(1 << 20)));
        loft.release(start..start + UNIT, drop);
        assert!(loft.fit_under(Offset::new(1 << 20)));
        assert_eq!([1 << 20, (1 << 20) - UNIT].map(|length| loft.allocate(length)), [None, Some(Offset::new(UNIT))]);
    }

    #[test]
    fn pages_go_back_only_once_much_is_idle_and_never_those_of_a_live_block() {
        let (mut loft, mut emptied) = (TopDownAllocator::new(Offset::new(1 << 30)), Vec::new());
        loft.move_floor(Offset::new(1 << 20));
        let [first, live, second] =
            [40 << 20; 3].map(|length| loft.allocate(length).map(|start| start..start + length).unwrap());
        loft.release(first.clone(), |range| emptied.push(range));
        assert!(emptied.is_empty());
        loft.release(second, |range| emptied.push(range));
        assert_eq!(emptied, [first, Offset::new(1 << 20)..live.start]);
    }
}
