//! An allocator for the top of a range whose bottom is somebody else's.

use std::ops::Range;

use super::allocator::RangeAllocator;
use super::idle::{Idle, SHORTEST_IDLE};

/// Offsets and lengths are multiples of this.
const UNIT: u64 = 256;

/// Freed blocks of fewer units than this wait in lists, by length, up to so many bytes in all, and a small
/// share of the range: meanwhile they push new blocks down.
const LISTS: usize = 256;
const LISTED_BYTES: u64 = 4 << 20;

/// Hands out the offsets from a floor up to a ceiling, the highest first, so that the floor can rise.
pub struct TopDownAllocator {
    floor: u64,
    ceiling: u64,
    /// Its offsets count down from the ceiling.
    depths: RangeAllocator,
    lists: Vec<Vec<u64>>,
    listed_bytes: u64,
    idle: Idle,
    /// The greatest depth that a block has reached.
    pub high_water: u64,
}

impl TopDownAllocator {
    pub fn new(ceiling: u64) -> Self {
        let (depths, lists) = (RangeAllocator::new(0..ceiling), vec![Vec::new(); LISTS]);
        Self { floor: 0, ceiling, depths, lists, listed_bytes: 0, idle: Idle::default(), high_water: 0 }
    }

    /// From offsets to depths, or back.
    fn mirror(&self, range: Range<u64>) -> Range<u64> {
        self.ceiling - range.end..self.ceiling - range.start
    }

    #[inline]
    pub fn allocate(&mut self, length: u64) -> Option<u64> {
        let listed = self.lists.get_mut((length / UNIT) as usize).and_then(Vec::pop);
        listed.inspect(|_| self.listed_bytes -= length).or_else(|| self.carve(length))
    }

    fn carve(&mut self, length: u64) -> Option<u64> {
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
    pub fn release(&mut self, block: Range<u64>, empty: impl FnMut(Range<u64>)) {
        let length = block.end - block.start;
        let Some(list) = self
            .lists
            .get_mut((length / UNIT) as usize)
            .filter(|_| self.listed_bytes < LISTED_BYTES.min(self.ceiling / 64))
        else {
            return self.release_unlisted(block, empty);
        };
        self.listed_bytes += length;
        list.push(block.start);
    }

    #[inline(never)]
    fn release_unlisted(&mut self, block: Range<u64>, empty: impl FnMut(Range<u64>)) {
        let length = block.end - block.start;
        self.join(block);
        self.idle.freed(length);
        if self.idle.take_due() {
            self.empty_all(empty);
        }
    }

    /// Gives the free ranges to `empty`. A listed block would keep the memory around it.
    pub fn empty_all(&mut self, empty: impl FnMut(Range<u64>)) {
        self.empty_lists();
        self.depths.free_ranges(SHORTEST_IDLE).map(|depths| self.mirror(depths)).for_each(empty);
    }

    fn join(&mut self, block: Range<u64>) {
        self.depths.release(self.mirror(block)).expect("a block is freed once");
    }

    fn empty_lists(&mut self) {
        for units in 0..LISTS {
            std::mem::take(&mut self.lists[units])
                .into_iter()
                .for_each(|start| self.join(start..start + units as u64 * UNIT));
        }
        self.listed_bytes = 0;
    }

    /// Says whether the ceiling is at most `limit`. It comes down to that, unless a block is live.
    #[inline]
    pub fn fit_under(&mut self, limit: u64) -> bool {
        self.ceiling <= limit || self.lower_ceiling(limit)
    }

    #[cold]
    fn lower_ceiling(&mut self, wanted: u64) -> bool {
        self.empty_lists();
        let (floor, is_empty) = (self.floor, self.lowest_block() == self.ceiling);
        if is_empty {
            *self = Self { high_water: self.high_water, ..Self::new(wanted) };
            self.move_floor(floor);
        }
        is_empty
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    /// The offset of the lowest block that is live or listed, or else the ceiling.
    pub fn lowest_block(&self) -> u64 {
        self.floor + self.depths.free_before(self.ceiling - self.floor)
    }

    /// Moves the floor to `wanted`, or as far up as the lowest block lets it.
    pub fn move_floor(&mut self, wanted: u64) {
        if wanted > self.lowest_block() {
            self.empty_lists();
        }
        let floor = wanted.min(self.lowest_block());
        if floor < self.floor {
            self.join(floor..self.floor);
        } else if floor > self.floor {
            self.depths.take(self.mirror(self.floor..floor));
        }
        self.floor = floor;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_overlap_neither_each_other_nor_the_floor_and_nothing_is_lost() {
        const CEILING: u64 = 8 << 20;
        let (mut loft, mut random, mut live) =
            (TopDownAllocator::new(CEILING), fastrand::Rng::with_seed(1), Vec::<Range<u64>>::new());
        let mut refusals = 0;
        for _ in 0..20_000 {
            let lowest = live.iter().map(|block| block.start).min().unwrap_or(CEILING);
            match random.u32(..20) {
                0 => {
                    let wanted = random.u64(..=CEILING / UNIT) * UNIT;
                    loft.move_floor(wanted);
                    assert_eq!(loft.floor(), wanted.min(lowest));
                }
                1..10 if !live.is_empty() => loft.release(live.swap_remove(random.usize(..live.len())), drop),
                _ => {
                    let length = random.u64(1..2 * LISTS as u64) * UNIT;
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
        loft.move_floor(0);
        assert_eq!(loft.allocate(CEILING), Some(0));
    }

    #[test]
    fn the_ceiling_comes_down_only_while_no_block_is_live() {
        let mut loft = TopDownAllocator::new(1 << 30);
        loft.move_floor(UNIT);
        let start = loft.allocate(UNIT).unwrap();
        assert!(loft.fit_under(1 << 30) && !loft.fit_under(1 << 20));
        loft.release(start..start + UNIT, drop);
        assert!(loft.fit_under(1 << 20));
        assert_eq!([1 << 20, (1 << 20) - UNIT].map(|length| loft.allocate(length)), [None, Some(UNIT)]);
    }

    #[test]
    fn pages_go_back_only_once_much_is_idle_and_never_those_of_a_live_block() {
        let (mut loft, mut emptied) = (TopDownAllocator::new(1 << 30), Vec::new());
        loft.move_floor(1 << 20);
        let [first, live, second] =
            [40 << 20; 3].map(|length| loft.allocate(length).map(|start| start..start + length).unwrap());
        loft.release(first.clone(), |range| emptied.push(range));
        assert!(emptied.is_empty());
        loft.release(second, |range| emptied.push(range));
        assert_eq!(emptied, [first, 1 << 20..live.start]);
    }
}
