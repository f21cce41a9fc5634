//! Ranges of integers: an allocator, a map and a cache. Nothing here touches the memory that they describe.

#![forbid(unsafe_code)]

mod allocator;
mod cache;
mod interval_map;

pub use allocator::RangeAllocator;
pub use cache::{RangeCache, Vacant};
pub use interval_map::IntervalMap;
