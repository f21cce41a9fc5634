//! A map whose keys are ranges that don't overlap.

use std::ops::Range;

use crate::base::address::Position;

/// A run that reaches this length is split.
const LONGEST_RUN: usize = 64;

/// When ranges come in rising order, a split leaves the lower run this far from full, so that one more entry in its middle doesn't
/// split it again.
const SLACK: usize = 3;

/// A map from disjoint ranges to values, which finds the range that holds a point.
///
/// It is a sorted list, cut into short vectors, the *runs*. Every OpenMP map and unmap updates two such maps. Up to some millions of
/// ranges, that takes a fraction of the time that a `BTreeMap` does.
#[derive(Debug)]
pub struct IntervalMap<P, V> {
    /// In order. A run is empty only if it is the only one, which stays so that the next insertion needn't allocate.
    runs: Vec<Vec<(Range<P>, V)>>,
    /// Where each run but the first starts.
    splits: Vec<P>,
}

/// Where a point falls among the ranges.
#[derive(Clone, Copy)]
struct Cursor {
    /// The index of the run that the point belongs in.
    run: usize,
    /// How many of that run's ranges start at or below the point. It is 0 only if no range of any run does.
    count: usize,
}

impl<P: Position, V> Default for IntervalMap<P, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Position, V> IntervalMap<P, V> {
    pub const fn new() -> Self {
        Self { runs: Vec::new(), splits: Vec::new() }
    }

    #[inline(always)]
    fn locate(&self, point: P) -> Cursor {
        // Buffers tend to come in rising order, and to go in the reverse.
        let last = self.runs.last().map_or(&[][..], Vec::as_slice);
        if last.last().is_none_or(|(range, _)| range.start <= point) {
            return Cursor { run: self.splits.len(), count: last.len() };
        }
        self.search(point)
    }

    fn search(&self, point: P) -> Cursor {
        let run = self.splits.partition_point(|&start| start <= point);
        let count = self.runs.get(run).map_or(0, |entries| entries.partition_point(|(range, _)| range.start <= point));
        Cursor { run, count }
    }

    /// The last range that starts at or below the cursor's point.
    #[inline(always)]
    fn before(&self, Cursor { run, count }: Cursor) -> Option<&(Range<P>, V)> {
        self.runs.get(run)?.get(count.checked_sub(1)?)
    }

    /// Adds `range`, unless it is empty or overlaps another. Says whether it did.
    #[inline]
    pub fn insert(&mut self, range: Range<P>, value: V) -> bool {
        let cursor @ Cursor { run, count } = self.locate(P::new(range.end.get().saturating_sub(1)));
        if range.is_empty() || self.before(cursor).is_some_and(|(lower, _)| lower.end > range.start) {
            return false;
        }
        if self.runs.is_empty() {
            self.runs.push(Vec::new());
        }
        let is_last = run == self.splits.len();
        let entries = &mut self.runs[run];
        entries.insert(count, (range, value));
        if entries.len() == LONGEST_RUN {
            // Ranges often come in rising order. A split near the end then leaves nearly full runs behind, and not half-empty ones.
            self.split(run, if is_last && count + 1 == LONGEST_RUN { count - SLACK } else { LONGEST_RUN / 2 });
        }
        true
    }

    #[cold]
    fn split(&mut self, run: usize, at: usize) {
        let upper = self.runs[run].split_off(at);
        self.splits.insert(run, upper[0].0.start);
        self.runs.insert(run + 1, upper);
    }

    /// Removes the range that starts exactly at `start`.
    pub fn remove(&mut self, start: P) -> Option<(Range<P>, V)> {
        self.remove_if(start, |_| true)
    }

    /// Removes the range that starts exactly at `start`, if its value passes `check`.
    #[inline]
    pub fn remove_if(&mut self, start: P, check: impl FnOnce(&V) -> bool) -> Option<(Range<P>, V)> {
        let cursor @ Cursor { run, count } = self.locate(start);
        self.before(cursor).filter(|(range, value)| range.start == start && check(value))?;
        let entries = &mut self.runs[run];
        let removed = entries.remove(count - 1);
        match entries.first() {
            Some((first, _)) if run > 0 => self.splits[run - 1] = first.start,
            None if !self.splits.is_empty() => {
                self.runs.remove(run);
                self.splits.remove(run.saturating_sub(1));
            }
            _ => {}
        }
        Some(removed)
    }

    #[inline(always)]
    pub fn find(&self, point: P) -> Option<(Range<P>, &V)> {
        self.last_overlapping(point..P::new(point.get().checked_add(1)?))
    }

    /// The highest range that shares a point with `range`.
    #[inline(always)]
    pub fn last_overlapping(&self, range: Range<P>) -> Option<(Range<P>, &V)> {
        let (found, value) = self.before(self.locate(P::new(range.end.get().checked_sub(1)?)))?;
        (found.end > range.start).then(|| (found.clone(), value))
    }

    /// The ranges that start in `range`, in order.
    pub fn starting_in(&self, range: Range<P>) -> impl Iterator<Item = (Range<P>, &V)> {
        let Cursor { run, count } = match range.start.get().checked_sub(1) {
            Some(below) => self.locate(P::new(below)),
            None => Cursor { run: 0, count: 0 },
        };
        let from_there = self.runs.iter().skip(run).flatten().skip(count);
        from_there.take_while(move |(found, _)| found.start < range.end).map(|(found, value)| (found.clone(), value))
    }

    /// The vacant range around `point`, which must lie in no range.
    pub fn gap_around(&self, point: P) -> Range<P> {
        let cursor @ Cursor { run, count } = self.locate(point);
        let next = self.runs.get(run).and_then(|entries| entries.get(count)).map(|(range, _)| range.start);
        let start = self.before(cursor).map_or(P::new(0), |(range, _)| range.end);
        start..next.or(self.splits.get(run).copied()).unwrap_or(P::new(usize::MAX))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Range<P>, &V)> {
        self.runs.iter().flatten().map(|(range, value)| (range.clone(), value))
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
    fn behaves_as_a_plain_list_while_runs_split_and_vanish() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut map = IntervalMap::new();
        let mut model = Vec::<Range<usize>>::new();
        for step in 0..12_000 {
            let point = random.usize(..3000);
            // The map fills up and empties again, three times.
            if step / 2000 % 2 == 0 {
                let range = point..point + random.usize(..6);
                let fits =
                    !range.is_empty() && model.iter().all(|other| other.end <= range.start || range.end <= other.start);
                assert_eq!(map.insert(range.clone(), range.start), fits);
                if fits {
                    model.insert(model.partition_point(|other| other.start < point), range);
                }
            } else if !model.is_empty() {
                let range = model.remove(random.usize(..model.len()));
                assert_eq!(map.remove(range.start), Some((range.clone(), range.start)));
            }
            let point = random.usize(..3000);
            let owner = model.iter().find(|range| range.contains(&point));
            assert_eq!(map.find(point), owner.map(|range| (range.clone(), &range.start)));
            let starts = |range: &&Range<usize>| (point..point + 300).contains(&range.start);
            assert!(
                map.starting_in(point..point + 300).map(|(range, _)| range).eq(model.iter().filter(starts).cloned())
            );
            if owner.is_none() {
                let above = model.partition_point(|range| range.start < point);
                let gap = model[..above].last().map_or(0, |range| range.end)
                    ..model.get(above).map_or(usize::MAX, |range| range.start);
                assert_eq!(map.gap_around(point), gap);
            }
        }
        assert_eq!(map.iter().count(), model.len());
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
