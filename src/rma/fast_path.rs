//! The commonest case of each call by address: a PE on this node, and ranges that this thread remembers to pass the check.
//!
//! Each function does the whole call or, giving `None`, nothing. The general path then does it, or finds the error.

use std::sync::atomic::AtomicU64;

use super::operations::{self, Cmp};
use crate::base::address::DeviceAddress;
use crate::base::ids::Pe;

use crate::job::Process;
use crate::lookup::cache::LookupCache;
use crate::transport::{self, Atomic, Direction, Segment, copy};

impl LookupCache {
    /// Where the CPU finds `bytes` at `address` on `pe`.
    #[inline(always)]
    fn intra_node(&self, address: usize, key: usize, bytes: usize, pe: i64) -> Option<(usize, &'static Segment)> {
        let entry = self.get(address, key)?;
        let segment =
            entry.span.segment.filter(|_| address.checked_add(bytes).is_some_and(|end| end <= entry.remote_end))?;
        Some((
            segment.direct_address(
                Pe(pe as usize),
                segment.offset_of(DeviceAddress::new(address.wrapping_add(entry.shift))),
            )?,
            segment,
        ))
    }

    /// The word at `address` on `pe`, where the CPU's atomics are the ones that all PEs use on it.
    #[inline(always)]
    fn intra_node_word(&self, address: usize, key: usize, pe: i64) -> Option<&'static AtomicU64> {
        let (word, segment) = self.intra_node(address, key, size_of::<u64>(), pe)?;
        // SAFETY: the word is checked, and aligned.
        (word.is_multiple_of(size_of::<u64>()) && segment.has_cpu_atomics())
            .then(|| unsafe { transport::word_at(word) })
    }
}

/// # Safety
/// Where `local` is plain memory, `bytes` of it can be read (put) or written (get).
#[inline(always)]
pub unsafe fn transfer(
    process: &Process,
    direction: Direction,
    remote: usize,
    local: usize,
    bytes: usize,
    pe: i64,
) -> Option<()> {
    let cache = LookupCache::new(&process.registry);
    let ((remote, _), local) = (cache.intra_node(remote, remote, bytes, pe)?, cache.local_address(local, bytes)?);
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { copy::between(direction, remote, local, bytes) };
    Some(())
}

/// A put with a signal that stores `value`.
///
/// # Safety
/// Where `source` is plain memory, `bytes` of it can be read.
#[inline(always)]
pub unsafe fn put_and_set(
    process: &Process,
    dest: usize,
    source: usize,
    bytes: usize,
    signal: usize,
    value: u64,
    pe: i64,
) -> Option<()> {
    let cache = LookupCache::new(&process.registry);
    let word = cache.intra_node_word(signal, signal, pe)?;
    // Taking the signal's cache line from the PE that polls it is the slow part, so it starts before the look-ups.
    copy::prepare_to_write(word.as_ptr() as usize);
    let ((to, _), from) = (cache.intra_node(dest, dest, bytes, pe)?, cache.local_address(source, bytes)?);
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { copy::between(Direction::Put, to, from, bytes) };
    Atomic::Set(value).apply(word);
    Some(())
}

#[inline(always)]
pub fn wait_until(process: &Process, signal: usize, cmp: Cmp, value: u64) -> Option<u64> {
    let job = process.started()?;
    Some(operations::wait_on(
        job,
        LookupCache::new(&process.registry).intra_node_word(signal, signal, job.my_pe().0 as i64)?,
        cmp,
        value,
    ))
}

#[inline(always)]
pub fn atomic(process: &Process, dest: usize, atomic: Atomic, pe: i64) -> Option<u64> {
    // Atomics scatter over one table. With a fixed key, the CPU can find it before it knows the address.
    Some(atomic.apply(LookupCache::new(&process.registry).intra_node_word(dest, 0, pe)?))
}
