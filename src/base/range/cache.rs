//! A cache of range look-ups for one thread, so that the shared table needs no lock on the hot path.

use std::cell::Cell;
use std::ops::Range;

const HINTS: usize = 256;

#[derive(Clone, Copy)]
struct CachedRange<V> {
    start: usize,
    end: usize,
    value: V,
}

/// Remembers up to `N` ranges until the table behind it changes, which the caller tells by a new generation.
/// It never allocates and has no destructor, so it can be used at exit.
pub struct RangeCache<V, const N: usize> {
    generation: Cell<u64>,
    len: Cell<usize>,
    /// Sorted by start. The unused ones are empty.
    entries: [Cell<CachedRange<V>>; N],
    /// Where a key of this hash last led. Any value is safe: a hint is always checked.
    hints: [Cell<u8>; HINTS],
}

/// A value that fills the unused part of a cache.
pub trait Vacant: Copy {
    const VACANT: Self;
}

impl<V: Vacant, const N: usize> RangeCache<V, N> {
    pub const fn new() -> Self {
        Self {
            generation: Cell::new(0),
            len: Cell::new(0),
            entries: [const { Cell::new(CachedRange { start: 0, end: 0, value: V::VACANT }) }; N],
            hints: [const { Cell::new(0) }; HINTS],
        }
    }

    #[inline(always)]
    pub fn find(&self, generation: u64, point: usize) -> Option<(Range<usize>, V)> {
        self.find_by(generation, point, point)
    }

    /// As [`find`](Self::find), trying first the range that the same `key` last led to.
    #[inline(always)]
    pub fn find_by(&self, generation: u64, point: usize, key: usize) -> Option<(Range<usize>, V)> {
        if self.generation.get() != generation {
            return None;
        }
        let hint = &self.hints[key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - HINTS.ilog2())];
        let holds = |entry: &Cell<CachedRange<V>>| entry.get().start <= point && point < entry.get().end;
        let mut entry = &self.entries[usize::from(hint.get()) % N];
        if !holds(entry) {
            hint.set(self.search(point));
            entry = Some(&self.entries[usize::from(hint.get()) % N]).filter(|entry| holds(entry))?;
        }
        Some((entry.get().start..entry.get().end, entry.get().value))
    }

    /// The only entry that can hold `point`.
    #[inline(always)]
    fn search(&self, point: usize) -> u8 {
        const { assert!(N <= 256) };
        let entries = &self.entries[..self.len.get().min(N)];
        entries.partition_point(|entry| entry.get().start <= point).saturating_sub(1) as u8
    }

    /// Adds a range that was looked up in this generation of the table.
    pub fn insert(&self, generation: u64, range: Range<usize>, value: V) {
        if self.generation.replace(generation) != generation {
            let emptied = |entry: &Cell<CachedRange<V>>| entry.set(CachedRange { end: 0, ..entry.get() });
            self.entries[..self.len.replace(0)].iter().for_each(emptied);
        }
        let len = self.len.get();
        let mut index = self.entries[..len].partition_point(|entry| entry.get().start < range.start);
        if index < len && self.entries[index].get().start == range.start {
            // It takes the place of an earlier answer.
        } else if len == N {
            // A full cache gives up a neighbour. That keeps the order, and most of a working set that is too large.
            index = index.min(N - 1);
        } else {
            for from in (index..len).rev() {
                self.entries[from + 1].set(self.entries[from].get());
            }
            self.len.set(len + 1);
        }
        self.entries[index].set(CachedRange { start: range.start, end: range.end, value });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Vacant for u8 {
        const VACANT: Self = 0;
    }

    #[test]
    fn a_hit_is_always_right_also_when_full() {
        let cache = RangeCache::<u8, 8>::new();
        let mut random = fastrand::Rng::with_seed(1);
        let mut hits = 0;
        for _ in 0..5000 {
            let point = random.usize(..200);
            let expected = (point / 10 * 10..point / 10 * 10 + 10, (point / 10) as u8);
            match cache.find(1, point) {
                Some(found) => {
                    assert_eq!(found, expected);
                    hits += 1;
                }
                None => cache.insert(1, expected.0, expected.1),
            }
        }
        assert!(hits > 1000, "{hits}");
    }

    #[test]
    fn a_new_generation_forgets_everything() {
        let cache = RangeCache::<u8, 8>::new();
        cache.insert(1, 0..10, 7);
        assert_eq!((cache.find(1, 5), cache.find(2, 5)), (Some((0..10, 7)), None));
        cache.insert(2, 10..20, 8);
        assert_eq!(cache.find(2, 5), None);
    }
}
