//! The rule for a collective call's `dest` and `source`: they are disjoint, or the call works in place.

use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::lookup::Region;

/// The first `bytes` addresses of `region`.
#[inline]
pub fn addresses(region: Region, bytes: usize) -> Range<usize> {
    region.address()..region.address().saturating_add(bytes)
}

/// Fails if `dest` and `source` overlap, unless `source` starts `in_place_offset` bytes into `dest`.
#[inline]
pub fn check_disjoint(dest: Range<usize>, source: Range<usize>, in_place_offset: usize) -> Result<()> {
    if source.start == dest.start.wrapping_add(in_place_offset) || source.start >= dest.end || dest.start >= source.end
    {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "`dest` and `source` overlap. Keep them apart or, to work in place, have `source` start {in_place_offset} bytes into `dest`."
    )))
}
