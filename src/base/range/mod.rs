//! Ranges of addresses or offsets: allocators, maps and a cache. Nothing here touches the memory that they describe.

#![forbid(unsafe_code)]

mod allocator;
mod cache;
mod idle;
mod indexed_map;
mod interval_map;
mod top_down;

use std::ops::Range;

use crate::base::address::Position;

pub use allocator::RangeAllocator;
pub use cache::{RangeCache, Vacant};
pub use idle::{IdleBytes, KEPT_BYTES, MIN_DECOMMIT_BYTES};
pub use indexed_map::IndexedMap;
pub use interval_map::IntervalMap;
pub use top_down::TopDownAllocator;

/// The part that two ranges have in common, which may be empty.
pub fn intersection<P: Position>(one: &Range<P>, other: &Range<P>) -> Range<P> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// Sorts `ranges`, drops the empty ones, and joins those that overlap.
pub fn merge_overlapping<P: Position>(ranges: &mut Vec<Range<P>>) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
}
