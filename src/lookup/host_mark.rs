//! The addresses that `symmap_host_copy` gives: a host address with a mark, in a bit that no address of a process has.

use std::ops::Range;

pub const MARK: usize = 1 << 62;

/// Every address that has the mark, and no other bit that an address can't have.
pub const MARKED: Range<usize> = MARK..MARK + (1 << 61);

#[inline(always)]
pub fn is_marked(address: usize) -> bool {
    MARKED.contains(&address)
}

/// The address without its mark, for an argument that is always in host memory.
#[inline(always)]
pub fn unmarked(address: usize) -> usize {
    if is_marked(address) { address - MARK } else { address }
}
