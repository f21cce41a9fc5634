//! A best-fit allocator of offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::base::address::Position;

/// Hands out ranges of offsets. Placement depends only on the calls made, so PEs that make the same
/// calls get the same offsets. It knows the free ranges alone: the caller remembers its blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeAllocator<P> {
    /// The free ranges, as a map from end to start. No two of them touch. The end is the key because a range mostly shrinks and
    /// grows at its start, and then keeps its entry.
    by_end: BTreeMap<P, P>,
    /// The same ranges as (length, start).
    by_length: BTreeSet<(usize, P)>,
}

/// The range given to [`RangeAllocator::release`] is empty, or partly free already.
#[derive(Debug, PartialEq, Eq)]
pub struct NotAllocated;

fn length_of<P: Position>(range: &Range<P>) -> usize {
    range.end.get() - range.start.get()
}

fn range_of<P: Position>(start: P, length: usize) -> Range<P> {
    start..P::new(start.get() + length)
}

impl<P: Position> RangeAllocator<P> {
    pub fn new(range: Range<P>) -> Self {
        let mut allocator = Self { by_end: BTreeMap::new(), by_length: BTreeSet::new() };
        allocator.insert(range);
        allocator
    }

    /// Takes `length` offsets, at a multiple of `align`, from the smallest and then lowest free range that
    /// holds them. Gives `None` for a length of 0 or an alignment that is no power of two.
    pub fn allocate(&mut self, length: usize, align: usize) -> Option<P> {
        self.allocate_in(length, align, |_| true)
    }

    /// As [`allocate`](Self::allocate), but it uses the free range that ends at `end` only if no other will do.
    pub fn allocate_sparing(&mut self, length: usize, align: usize, end: P) -> Option<P> {
        if self.by_length.len() > 1
            && let Some(start) = self.allocate_in(length, align, |free_end| free_end != end)
        {
            return Some(start);
        }
        self.allocate(length, align)
    }

    /// As [`allocate`](Self::allocate), among the free ranges whose end passes `may_end_at`.
    fn allocate_in(&mut self, length: usize, align: usize, may_end_at: impl Fn(P) -> bool) -> Option<P> {
        if length == 0 || !align.is_power_of_two() {
            return None;
        }
        let (free, start) = self.by_length.range((length, P::new(0))..).find_map(|&(free_length, free_start)| {
            let start = free_start.get().checked_next_multiple_of(align)?;
            let free = range_of(free_start, free_length);
            (start - free_start.get() <= free_length - length && may_end_at(free.end)).then_some((free, P::new(start)))
        })?;
        self.cut(free, range_of(start, length));
        Some(start)
    }

    /// Makes `range` free, and joins it with its neighbours. This is also how the allocator grows.
    pub fn release(&mut self, range: Range<P>) -> Result<(), NotAllocated> {
        let mut beside = self.by_end.range(range.start..).map(|(&end, &start)| start..end).peekable();
        let before = beside.next_if(|before| before.end == range.start);
        let after = beside.next();
        if range.is_empty() || after.as_ref().is_some_and(|after| after.start < range.end) {
            return Err(NotAllocated);
        }
        let start = before.as_ref().map_or(range.start, |before| before.start);
        if let Some(before) = before {
            self.remove(before);
        }
        match after.filter(|after| after.start == range.end) {
            Some(after) => self.move_start(after, start),
            None => self.insert(start..range.end),
        }
        Ok(())
    }

    /// Takes `range`, which must be free.
    pub fn take(&mut self, range: Range<P>) {
        let around = self.by_end.range(range.end..).next().map(|(&end, &start)| start..end);
        self.cut(around.filter(|free| free.start <= range.start).expect("the range is free"), range);
    }

    /// The free ranges of at least `length`.
    pub fn free_ranges(&self, length: usize) -> impl Iterator<Item = Range<P>> {
        self.by_length.range((length, P::new(0))..).map(|&(length, start)| range_of(start, length))
    }

    pub fn largest_free(&self) -> usize {
        self.by_length.last().map_or(0, |&(length, _)| length)
    }

    /// The length of the free range that ends at `end`, or 0.
    pub fn free_before(&self, end: P) -> usize {
        self.by_end.get(&end).map_or(0, |&start| length_of(&(start..end)))
    }

    /// Takes `part` out of the range `free`.
    fn cut(&mut self, free: Range<P>, part: Range<P>) {
        if part.end == free.end {
            self.remove(free.clone());
        } else {
            self.move_start(free.clone(), part.end);
        }
        self.insert(free.start..part.start);
    }

    /// Changes the start of the free `range`.
    fn move_start(&mut self, range: Range<P>, start: P) {
        *self.by_end.get_mut(&range.end).expect("the range is free") = start;
        self.by_length.remove(&(length_of(&range), range.start));
        self.by_length.insert((length_of(&(start..range.end)), start));
    }

    fn insert(&mut self, range: Range<P>) {
        if !range.is_empty() {
            self.by_end.insert(range.end, range.start);
            self.by_length.insert((length_of(&range), range.start));
        }
    }

    fn remove(&mut self, range: Range<P>) {
        self.by_end.remove(&range.end);
        self.by_length.remove(&(length_of(&range), range.start));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const UNITS: usize = 200;

    /// A naive allocator, with one flag for each offset, which is set while the offset is taken.
    struct Model([bool; UNITS]);

    impl Model {
        fn free_runs(&self) -> Vec<Range<usize>> {
            let mut start = 0;
            let runs = self.0.chunk_by(|a, b| a == b).map(|run| {
                start += run.len();
                (run[0], start - run.len()..start)
            });
            runs.filter(|(used, _)| !used).map(|(_, run)| run).collect()
        }

        fn allocate(&mut self, length: usize, align: usize) -> Option<usize> {
            let fits = |run: &Range<usize>| run.start.next_multiple_of(align) + length <= run.end;
            let run = self.free_runs().into_iter().filter(fits).min_by_key(|run| (run.len(), run.start))?;
            let start = run.start.next_multiple_of(align);
            self.0[start..start + length].fill(true);
            Some(start)
        }

        fn release(&mut self, range: Range<usize>) -> bool {
            let allocated = self.0[range.clone()].iter().all(|&used| used);
            if allocated {
                self.0[range].fill(false);
            }
            allocated
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn behaves_as_the_model(
            base in prop::sample::select(vec![0, (1 << 32) - 64, usize::MAX - 255]),
            steps in prop::collection::vec((any::<bool>(), 1..30usize, 0..6u32, 0..UNITS - 30), 0..150),
        ) {
            let mut model = Model([false; UNITS]);
            let mut allocator = RangeAllocator::new(base..base + UNITS);
            for (allocating, length, shift, start) in steps {
                if allocating {
                    let expected = model.allocate(length, 1 << shift).map(|start| base + start);
                    prop_assert_eq!(allocator.allocate(length, 1 << shift), expected);
                } else {
                    let released = allocator.release(base + start..base + (start + length));
                    prop_assert_eq!(released.is_ok(), model.release(start..start + length));
                }
                let free: Vec<_> = allocator.by_end.iter().map(|(e, s)| (s - base)..(e - base)).collect();
                prop_assert_eq!(allocator.largest_free(), free.iter().map(|run| run.len()).max().unwrap_or(0));
                prop_assert_eq!(free, model.free_runs());
            }
        }
    }

    #[test]
    fn blocks_above_4_gib_keep_their_offsets() {
        let mut allocator = RangeAllocator::new(0..16 << 30);
        assert_eq!(allocator.allocate(5 << 30, 256), Some(0));
        assert_eq!(allocator.allocate(5 << 30, 256), Some(5 << 30));
        assert_eq!(allocator.free_before(16 << 30), 6 << 30);
    }

    #[test]
    fn impossible_requests_change_nothing() {
        let mut allocator = RangeAllocator::new(1..usize::MAX);
        for (length, align) in [(0, 1), (1, 3), (usize::MAX, 1), (usize::MAX - 1, 2), (1 << 63, 1 << 63)] {
            assert_eq!(allocator.allocate(length, align), None);
        }
        assert_eq!(allocator, RangeAllocator::new(1..usize::MAX));
    }
}
