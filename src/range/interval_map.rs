//! A map whose keys are ranges that don't overlap.

use std::collections::BTreeMap;
use std::ops::Range;

/// Finds the value of the range that holds a point.
#[derive(Debug)]
pub struct IntervalMap<V> {
    /// Start to (end, value).
    entries: BTreeMap<usize, (usize, V)>,
}

impl<V> Default for IntervalMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> IntervalMap<V> {
    pub const fn new() -> Self {
        Self { entries: BTreeMap::new() }
    }

    /// Adds `range`, unless it is empty or overlaps another. Says whether it did.
    pub fn insert(&mut self, range: Range<usize>, value: V) -> bool {
        let vacant = !range.is_empty() && self.last_overlapping(range.clone()).is_none();
        if vacant {
            self.entries.insert(range.start, (range.end, value));
        }
        vacant
    }

    /// Removes the range that starts exactly at `start`.
    pub fn remove(&mut self, start: usize) -> Option<(Range<usize>, V)> {
        self.entries.remove(&start).map(|(end, value)| (start..end, value))
    }

    pub fn find(&self, point: usize) -> Option<(Range<usize>, &V)> {
        self.last_overlapping(point..point.checked_add(1)?)
    }

    /// The highest range that shares a point with `range`.
    pub fn last_overlapping(&self, range: Range<usize>) -> Option<(Range<usize>, &V)> {
        let (&start, (end, value)) = self.entries.range(..range.end).next_back()?;
        (*end > range.start).then_some((start..*end, value))
    }

    /// The ranges that start in `range`, in order.
    pub fn starting_in(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, &V)> {
        self.entries.range(range).map(|(&start, (end, value))| (start..*end, value))
    }

    /// The vacant range around `point`, which must lie in no range.
    pub fn gap_around(&self, point: usize) -> Range<usize> {
        let start = self.entries.range(..=point).next_back().map_or(0, |(_, (end, _))| *end);
        start..self.entries.range(point..).next().map_or(usize::MAX, |(&start, _)| start)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Range<usize>, &V)> {
        self.entries.iter().map(|(&start, (end, value))| (start..*end, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_is_refused_and_adjacency_allowed() {
        let mut map = IntervalMap::new();
        assert!(map.insert(10..20, 'a'));
        for refused in [5..11, 19..25, 12..14, 0..30, 40..40] {
            assert!(!map.insert(refused, 'x'));
        }
        assert!(map.insert(20..30, 'b') && map.insert(5..10, 'c'));
        let found = [4, 9, 10, 19, 20, 30, usize::MAX].map(|point| map.find(point).map(|(_, value)| *value));
        assert_eq!(found, [None, Some('c'), Some('a'), Some('a'), Some('b'), None, None]);
    }

    #[test]
    fn removal_needs_the_exact_start_and_leaves_a_gap() {
        let mut map = IntervalMap::new();
        assert!(map.insert(0..10, ()) && map.insert(10..20, ()) && map.insert(25..30, ()));
        assert_eq!(map.remove(11), None);
        assert_eq!(map.remove(10), Some((10..20, ())));
        assert_eq!((map.gap_around(12), map.gap_around(30)), (10..25, 30..usize::MAX));
    }
}
