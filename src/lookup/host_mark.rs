//! The *host mark*: a bit in an address that says "the host's bytes, even if they are mapped".
//!
//! `symmap_host_copy` sets it. No real address of a process has that bit.

use std::ops::Range;

pub const MARK: usize = 1 << 62;

/// The addresses that count as marked: the mark, added to anything that could be a real address.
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
