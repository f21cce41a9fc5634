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

/// Caches up to `N` ranges of some table, with their values. Each call passes the table's version, and a new version empties the cache.
///
/// It never allocates and has no destructor, so it can be used while the process exits.
pub struct RangeCache<V, const N: usize> {
    version: Cell<u64>,
    len: Cell<usize>,
    /// Sorted by start. The unused ones are empty.
    entries: [Cell<CachedRange<V>>; N],
    /// For each hash of a key, the index of the entry that the last lookup with such a key found. It spares the binary search. Any
    /// value is safe, as a hint is always checked.
    hints: [Cell<u8>; HINTS],
}

/// A type that has a value to fill the unused entries of a cache with.
pub trait Vacant: Copy {
    const VACANT: Self;
}

impl<V: Vacant, const N: usize> RangeCache<V, N> {
    pub const fn new() -> Self {
        Self {
            version: Cell::new(0),
            len: Cell::new(0),
            entries: [const { Cell::new(CachedRange { start: 0, end: 0, value: V::VACANT }) }; N],
            hints: [const { Cell::new(0) }; HINTS],
        }
    }

    /// The cached range that holds `point`, and its value.
    #[inline(always)]
    pub fn find(&self, version: u64, point: usize) -> Option<(Range<usize>, V)> {
        self.find_by(version, point, point)
    }

    /// As [`find`](Self::find), trying first the range that the same `key` last led to.
    #[inline(always)]
    pub fn find_by(&self, version: u64, point: usize, key: usize) -> Option<(Range<usize>, V)> {
        if self.version.get() != version {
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

    /// The index of the only entry that can hold `point`.
    #[inline(always)]
    fn search(&self, point: usize) -> u8 {
        const { assert!(N <= 256) };
        let entries = &self.entries[..self.len.get().min(N)];
        entries.partition_point(|entry| entry.get().start <= point).saturating_sub(1) as u8
    }

    /// Adds a range that was looked up in this version of the table.
    pub fn insert(&self, version: u64, range: Range<usize>, value: V) {
        if self.version.replace(version) != version {
            for entry in &self.entries[..self.len.replace(0)] {
                entry.set(CachedRange { end: 0, ..entry.get() });
            }
        }
        let len = self.len.get();
        let mut index = self.entries[..len].partition_point(|entry| entry.get().start < range.start);
        if index < len && self.entries[index].get().start == range.start {
            // The new entry overwrites an older one with the same start.
        } else if len == N {
            // In a full cache, it overwrites a neighbour. That keeps the order, and most of a working set that is too large.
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
    fn a_new_version_forgets_everything() {
        let cache = RangeCache::<u8, 8>::new();
        cache.insert(1, 0..10, 7);
        assert_eq!((cache.find(1, 5), cache.find(2, 5)), (Some((0..10, 7)), None));
        cache.insert(2, 10..20, 8);
        assert_eq!(cache.find(2, 5), None);
    }
}
