//! The commonest case of each call by address: buffers that this thread has used since the last map, a PE on this
//! node, and nothing to count or to warn of.
//!
//! Each function does the whole call or, giving `None`, nothing. The general path then does it, or finds the error.

use super::operations::{self, Cmp};
use super::resolve::Resolver;
use crate::ids::Pe;
use crate::offload::tasks;
use crate::transport::{self, Atomic, Direction, Segment, copy};

impl Resolver {
    #[inline(always)]
    fn quick() -> Option<Self> {
        Self::new_if_running().filter(|resolver| !resolver.heap.settings.stats && !tasks::any_outstanding())
    }

    /// Where the CPU finds `bytes` at `address` on `pe`.
    #[inline(always)]
    fn near(&self, address: usize, key: usize, bytes: usize, pe: i64) -> Option<(usize, &'static Segment)> {
        let (span, index) = self.cached(address, key)?;
        let segment = span.segment.filter(|_| index.checked_add(bytes).is_some_and(|end| end <= span.least_bytes))?;
        Some((segment.direct_address(Pe(pe as usize), span.address + index - segment.base())?, segment))
    }

    #[inline(always)]
    fn near_word(&self, address: usize, key: usize, pe: i64) -> Option<(usize, &'static Segment)> {
        self.near(address, key, size_of::<u64>(), pe).filter(|(word, _)| word.is_multiple_of(size_of::<u64>()))
    }

    /// Where the CPU finds this PE's `bytes` at `address`.
    #[inline(always)]
    fn here(&self, address: usize, bytes: usize) -> Option<usize> {
        let (span, index) = self.cached(address, address)?;
        (index.checked_add(bytes)? <= span.bytes && !span.is_on_gpu).then_some(span.address + index)
    }
}

/// # Safety
/// As for [`by_address::transfer`](super::by_address::transfer).
#[inline(always)]
pub unsafe fn transfer(direction: Direction, remote: usize, local: usize, bytes: usize, pe: i64) -> Option<()> {
    let resolver = Resolver::quick()?;
    let ((remote, _), local) = (resolver.near(remote, remote, bytes, pe)?, resolver.here(local, bytes)?);
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { copy::between(direction, remote, local, bytes) };
    Some(())
}

/// A put with a signal that stores `value`.
///
/// # Safety
/// As for [`by_address::put_signal`](super::by_address::put_signal).
#[inline(always)]
pub unsafe fn put_and_set(dest: usize, source: usize, bytes: usize, signal: usize, value: u64, pe: i64) -> Option<()> {
    let resolver = Resolver::quick()?;
    let (word, _) = resolver.near_word(signal, signal, pe)?;
    // Taking the signal's cache line from the PE that polls it is the slow part, so it starts before the look-ups.
    copy::prepare_to_write(word);
    let ((to, _), from) = (resolver.near(dest, dest, bytes, pe)?, resolver.here(source, bytes)?);
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { copy::between(Direction::Put, to, from, bytes) };
    // SAFETY: the word is checked.
    unsafe { transport::word_at(word) }.store(value, std::sync::atomic::Ordering::Release);
    Some(())
}

#[inline(always)]
pub fn wait_until(signal: usize, cmp: Cmp, value: u64) -> Option<u64> {
    let resolver = Resolver::quick()?;
    let (word, _) = resolver.near_word(signal, signal, resolver.heap.my_pe.0 as i64)?;
    // SAFETY: the word is checked.
    Some(operations::wait_on(resolver.heap, unsafe { transport::word_at(word) }, cmp, value))
}

#[inline(always)]
pub fn atomic(dest: usize, atomic: Atomic, pe: i64) -> Option<u64> {
    // Atomics scatter over one table. With a fixed key, the CPU can find it before it knows the address.
    let (word, _) = Resolver::quick()?.near_word(dest, 0, pe).filter(|(_, segment)| segment.has_cpu_atomics())?;
    // SAFETY: the word is checked.
    Some(atomic.apply(unsafe { transport::word_at(word) }))
}
