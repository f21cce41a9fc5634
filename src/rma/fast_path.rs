//! The commonest case of each call by address: the PE is on this node, and the lookup cache shows that the ranges are in bounds.
//!
//! Each function either does the whole call, or does nothing and gives `None`. The slow path then does it, or finds the error.

use std::sync::atomic::AtomicU64;

use super::operations::{self, Cmp};
use crate::base::address::DeviceAddress;
use crate::base::ids::Pe;

use crate::job::Process;
use crate::lookup::cache::LookupCache;
use crate::transport::{self, Atomic, Direction, Segment, copy};

impl LookupCache {
    /// Where the CPU finds `bytes` at `address` on `pe`, and their window. `key` is as for [`get`](Self::get).
    #[inline(always)]
    fn intra_node(&self, address: usize, key: usize, bytes: usize, pe: i64) -> Option<(usize, &'static Segment)> {
        let entry = self.get(address, key)?;
        let segment = entry.span.segment?;
        if address.checked_add(bytes)? > entry.remote_end {
            return None;
        }
        let offset = segment.offset_of(DeviceAddress::new(address.wrapping_add(entry.shift)));
        Some((segment.direct_address(Pe(pe as usize), offset)?, segment))
    }

    /// The word at `address` on `pe`, provided that all PEs use the CPU's atomics on it. A network's atomics may not mix with those.
    #[inline(always)]
    fn intra_node_word(&self, address: usize, key: usize, pe: i64) -> Option<&'static AtomicU64> {
        let (word, segment) = self.intra_node(address, key, size_of::<u64>(), pe)?;
        // SAFETY: the word is checked, and aligned.
        (word.is_multiple_of(size_of::<u64>()) && segment.has_cpu_atomics())
            .then(|| unsafe { transport::word_at(word) })
    }
}

/// A put or a get of contiguous bytes.
///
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
    let (remote, _) = cache.intra_node(remote, remote, bytes, pe)?;
    let local = cache.local_address(local, bytes)?;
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
    let (to, _) = cache.intra_node(dest, dest, bytes, pe)?;
    let from = cache.local_address(source, bytes)?;
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { copy::between(Direction::Put, to, from, bytes) };
    Atomic::Set(value).apply(word);
    Some(())
}

#[inline(always)]
pub fn wait_until(process: &Process, signal: usize, cmp: Cmp, value: u64) -> Option<u64> {
    let job = process.started()?;
    let word = LookupCache::new(&process.registry).intra_node_word(signal, signal, job.my_pe().0 as i64)?;
    Some(operations::wait_on(job, word, cmp, value))
}

#[inline(always)]
pub fn atomic(process: &Process, dest: usize, atomic: Atomic, pe: i64) -> Option<u64> {
    // Atomics tend to scatter over one buffer. With a constant key, the CPU can load its entry before it knows the address.
    Some(atomic.apply(LookupCache::new(&process.registry).intra_node_word(dest, 0, pe)?))
}
