//! An interval map that finds a point's range in a time that doesn't grow with the number of ranges.

use std::ops::Range;

use hashbrown::HashTable;

use super::interval_map::IntervalMap;

/// The number of grids: one for each power of 4 in a `usize`.
const LEVELS: usize = usize::BITS as usize / 2;

/// A map from disjoint ranges to values, with a hash table to find the range that holds a point.
///
/// Think of grids laid over the address space. The cells of the grid at *level* n are 4^n long. A range belongs to the finest grid
/// whose cells are at least as long as the range, and is hashed by the cell that it starts in. So at most four ranges start in one
/// cell, and a range that holds a point starts in the point's cell or in the one before. A lookup tries these two cells on each grid
/// that has any range. The last grid is special: it has only two cells, and takes all ranges that are too long for the others.
pub struct IndexedMap<V> {
    /// The same ranges in order, to find overlaps and neighbours.
    order: IntervalMap<usize, ()>,
    entries: HashTable<(Range<usize>, V)>,
    /// How many ranges each grid has.
    counts: [usize; LEVELS],
    /// Bit n is set while the grid at level n has a range.
    occupied_levels: u32,
}

/// The level of the grid that `range` belongs to: the logarithm of its length to base 4, rounded up. It must not be empty.
fn level_of(range: &Range<usize>) -> u32 {
    let log2_rounded_up = usize::BITS - (range.len() - 1).leading_zeros();
    log2_rounded_up.div_ceil(2).min(LEVELS as u32 - 1)
}

#[inline]
fn cell_of(point: usize, level: u32) -> usize {
    // With only two cells on the last grid, "this cell or the one before" covers every start, however long the range is.
    point >> (2 * level + u32::from(level == LEVELS as u32 - 1))
}

/// A multiplicative hash, by the golden ratio. The level goes into the top bits, which real addresses leave free.
#[inline]
fn hash(level: u32, cell: usize) -> u64 {
    let key = cell as u64 ^ (u64::from(level) << 58);
    let product = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

fn hash_of(range: &Range<usize>) -> u64 {
    let level = level_of(range);
    hash(level, cell_of(range.start, level))
}

impl<V> IndexedMap<V> {
    pub const fn new() -> Self {
        Self { order: IntervalMap::new(), entries: HashTable::new(), counts: [0; LEVELS], occupied_levels: 0 }
    }

    /// The ranges, without their values.
    pub fn ranges(&self) -> &IntervalMap<usize, ()> {
        &self.order
    }

    /// Adds `range`, unless it is empty or overlaps another. Says whether it did.
    pub fn insert(&mut self, range: Range<usize>, value: V) -> bool {
        if !self.order.insert(range.clone(), ()) {
            return false;
        }
        let level = level_of(&range);
        self.counts[level as usize] += 1;
        self.occupied_levels |= 1 << level;
        self.entries.insert_unique(hash_of(&range), (range, value), |(range, _)| hash_of(range));
        true
    }

    /// Removes the range that starts exactly at `start`.
    pub fn remove(&mut self, start: usize) -> Option<(Range<usize>, V)> {
        let (range, ()) = self.order.remove(start)?;
        let level = level_of(&range);
        self.counts[level as usize] -= 1;
        if self.counts[level as usize] == 0 {
            self.occupied_levels &= !(1 << level);
        }
        let entry = self.entries.find_entry(hash_of(&range), |(other, _)| *other == range);
        entry.ok().map(|entry| entry.remove().0)
    }

    #[inline]
    pub fn find(&self, point: usize) -> Option<(Range<usize>, &V)> {
        self.get(self.bucket_of(point)?)
    }

    #[inline]
    pub fn find_mut(&mut self, point: usize) -> Option<(Range<usize>, &mut V)> {
        let bucket = self.bucket_of(point)?;
        self.entries.get_bucket_mut(bucket).map(|(range, value)| (range.clone(), value))
    }

    #[inline]
    fn get(&self, bucket: usize) -> Option<(Range<usize>, &V)> {
        self.entries.get_bucket(bucket).map(|(range, value)| (range.clone(), value))
    }

    /// The hash table's bucket for the range that holds `point`.
    #[inline]
    fn bucket_of(&self, point: usize) -> Option<usize> {
        let mut levels = self.occupied_levels;
        // Long ranges first: they hold the most points.
        while let Some(level) = levels.checked_ilog2() {
            levels ^= 1 << level;
            let probe = |cell| self.entries.find_bucket_index(hash(level, cell), |(range, _)| range.contains(&point));
            let cell = cell_of(point, level);
            if let Some(bucket) = probe(cell).or_else(|| probe(cell.wrapping_sub(1))) {
                return Some(bucket);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_as_an_interval_map_does_at_every_scale() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in [8, 20, 47, 64] {
            let mut map = IndexedMap::new();
            let mut model = IntervalMap::new();
            let top = usize::MAX >> (64 - bits);
            for value in 0..5000 {
                let start = random.usize(..=top);
                let end = start.saturating_add(random.usize(..=top) >> random.u32(..bits));
                assert_eq!(map.insert(start..end, value), model.insert(start..end, value));
                for point in [start.wrapping_sub(1), start, start.midpoint(end), end.wrapping_sub(1), end] {
                    assert_eq!(map.find(point), model.find(point));
                }
                let to_remove = model.find(random.usize(..=top)).map_or(end, |(range, _)| range.start);
                assert_eq!(map.remove(to_remove), model.remove(to_remove));
            }
        }
    }

    #[test]
    fn a_range_may_span_the_address_space() {
        let mut map = IndexedMap::new();
        assert!(map.insert(1..usize::MAX, ()));
        assert_eq!(
            [0, 1, usize::MAX - 1, usize::MAX].map(|point| map.find(point).is_some()),
            [false, true, true, false]
        );
    }
}
