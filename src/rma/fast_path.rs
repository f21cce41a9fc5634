//! The commonest case of the puts, gets, signals and atomics of C and Fortran: the PE is on this node, and the lookup cache shows that
//! the ranges are in bounds.
//!
//! Each function either does the whole call, or does nothing and gives `None`. The slow path then does it, or finds the error.
//! *Plain memory* is host memory that lies in no buffer of symmap's, so that only the caller knows its length.

use std::sync::atomic::AtomicU64;

use super::wait::{self, Cmp};
use crate::base::address::DeviceAddress;
use crate::base::ids::Pe;
use crate::job::Process;
use crate::lookup::cache::{CacheEntry, LookupCache};
use crate::transport::{self, Atomic, Direction, Segment, copy};

impl CacheEntry {
    /// Where the CPU finds `pe`'s copy of the `bytes` at `address`, and their window. `address` is the program's, on this PE.
    #[inline(always)]
    fn on_peer(self, address: usize, bytes: usize, pe: i64) -> Option<(usize, &'static Segment)> {
        let segment = self.span.segment?;
        if address.checked_add(bytes)? > self.remote_end {
            return None;
        }
        let offset = segment.offset_of(DeviceAddress::new(address.wrapping_add(self.displacement)));
        Some((segment.direct_address(Pe(pe as usize), offset)?, segment))
    }

    /// The word at `address` on `pe`, provided that all PEs use the CPU's atomics on it. A network's atomics may not mix with those.
    #[inline(always)]
    fn word_on_peer(self, address: usize, pe: i64) -> Option<&'static AtomicU64> {
        let (word, segment) = self.on_peer(address, size_of::<u64>(), pe)?;
        // SAFETY: the word is checked, and aligned.
        (word.is_multiple_of(size_of::<u64>()) && segment.has_cpu_atomics())
            .then(|| unsafe { transport::word_at(word) })
    }
}

/// A put or a get of contiguous bytes.
///
/// # Safety
/// If `local` is plain memory, `bytes` of it can be read (put) or written (get).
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
    let (remote, _) = cache.get(remote)?.on_peer(remote, bytes, pe)?;
    let local = cache.local_address(local, bytes)?;
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { copy::between(direction, remote, local, bytes) };
    Some(())
}

/// A put, after which the `signal` on `pe` is set to `value`. Its releasing store orders the two: a copy that streams ends with a fence.
///
/// # Safety
/// If `source` is plain memory, `bytes` of it can be read.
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
    let word = cache.get(signal)?.word_on_peer(signal, pe)?;
    // Taking the signal's cache line from the PE that polls it is the slow part, so it starts before the other look-ups.
    copy::prepare_to_write(word.as_ptr() as usize);
    let (to, _) = cache.get(dest)?.on_peer(dest, bytes, pe)?;
    let from = cache.local_address(source, bytes)?;
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { copy::between(Direction::Put, to, from, bytes) };
    Atomic::Set(value).apply(word);
    Some(())
}

/// Waits for one of this PE's signals, and gives the value that has ended the wait.
#[inline(always)]
pub fn wait_until(process: &Process, signal: usize, cmp: Cmp, value: u64) -> Option<u64> {
    let job = process.started()?;
    let word = LookupCache::new(&process.registry).get(signal)?.word_on_peer(signal, job.my_pe().0 as i64)?;
    Some(wait::wait_on(job, word, cmp, value))
}

/// An atomic operation on `pe`. The result is as for [`Atomic::apply`].
#[inline(always)]
pub fn atomic(process: &Process, dest: usize, atomic: Atomic, pe: i64) -> Option<u64> {
    // Atomics tend to scatter over one buffer. If all give the same hint, the CPU can load the cache's entry before it knows `dest`.
    const SAME_HINT: usize = 0;
    let entry = LookupCache::new(&process.registry).get_with_hint(dest, SAME_HINT)?;
    Some(atomic.apply(entry.word_on_peer(dest, pe)?))
}
