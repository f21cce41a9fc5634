//! Communication for callers that name buffers by address. Every check of the arguments comes before the first write.

use super::fast_path;
use super::operations::{self, SignalOp};
use super::wait::{self, Cmp};
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;

use crate::heap::registry::Target;
use crate::job::Process;
use crate::lookup::region::{Extents, Region, Word};
use crate::lookup::remote::JobResolver;
use crate::transport::{Atomic, Completion, Direction, Rows};

impl JobResolver {
    /// Checks the 8 bytes at `address` on `pe`.
    #[inline(always)]
    fn word(&self, address: usize, pe: Pe) -> Result<Region> {
        self.remote(address, size_of::<u64>(), pe)
    }

    #[inline(always)]
    fn own_signal(&self, address: usize) -> Result<Word> {
        self.word(address, self.job.my_pe())?.signal()
    }
}

/// Runs the full form of a call. It is never inlined, so that the fast path before it stays small.
#[inline(never)]
pub(super) fn slow_path<T>(process: &Process, call: impl FnOnce(JobResolver) -> Result<T>) -> Result<T> {
    call(JobResolver::new(process.running()?))
}

/// A put or a get.
///
/// # Safety
/// Where `local` is plain memory, its rows can be read (put) or written (get) until completion.
#[inline(always)]
pub unsafe fn transfer(
    process: &Process,
    direction: Direction,
    remote: usize,
    local: usize,
    rows: Rows,
    pe: i64,
    completion: Completion,
) -> Result<()> {
    // SAFETY: as the caller promises.
    if rows.count == 1 && unsafe { fast_path::transfer(process, direction, remote, local, rows.bytes, pe) }.is_some() {
        return Ok(());
    }
    slow_path(process, move |resolver| {
        // SAFETY: as the caller promises.
        unsafe {
            transfer_with(&resolver, direction, remote, |bytes| resolver.local(local, bytes), rows, pe, completion)
        }
    })
}

/// As [`transfer`], but as in OpenSHMEM, a host address on the local side is host memory even if it is mapped.
///
/// # Safety
/// As for [`transfer`].
#[allow(dead_code, reason = "only the wrappers of OpenSHMEM's calls on GPU memory use it")]
pub unsafe fn transfer_as_is(
    process: &Process,
    direction: Direction,
    remote: usize,
    local: usize,
    rows: Rows,
    pe: i64,
    completion: Completion,
) -> Result<()> {
    let resolver = JobResolver::new(process.running()?);
    let as_is = |bytes| match resolver.job.segments.segment_of(DeviceAddress::new(local)) {
        Some(_) => resolver.local(local, bytes),
        None => Ok(Region::on_host(local)),
    };
    // SAFETY: as the caller promises.
    unsafe { transfer_with(&resolver, direction, remote, as_is, rows, pe, completion) }
}

/// Checks and does a transfer. `local` checks the local side, given how many bytes that spans.
///
/// # Safety
/// As for [`transfer`].
#[inline(always)]
unsafe fn transfer_with(
    resolver: &JobResolver,
    direction: Direction,
    remote: usize,
    local: impl FnOnce(usize) -> Result<Region>,
    rows: Rows,
    pe: i64,
    completion: Completion,
) -> Result<()> {
    let pe = resolver.job.check_pe(pe)?;
    let Extents { remote_bytes, local_bytes } = Extents::of(rows)?;
    if remote_bytes == 0 {
        return Ok(());
    }
    let remote = resolver.remote(remote, remote_bytes, pe)?;
    let local = local(local_bytes)?;
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { operations::transfer(resolver.job, direction, remote, local, rows, completion) }
}

/// Puts `bytes`, and then signals the same PE.
///
/// # Safety
/// Where `source` is plain memory, `bytes` of it can be read.
#[inline(always)]
pub unsafe fn put_signal(
    process: &Process,
    dest: usize,
    source: usize,
    bytes: usize,
    signal: usize,
    op: SignalOp,
    pe: i64,
) -> Result<()> {
    if let SignalOp::Set(value) = op
        // SAFETY: as the caller promises.
        && unsafe { fast_path::put_and_set(process, dest, source, bytes, signal, value, pe) }.is_some()
    {
        return Ok(());
    }
    slow_path(process, move |resolver| {
        let pe = resolver.job.check_pe(pe)?;
        let word = op.word(resolver.job, resolver.word(signal, pe)?)?;
        if bytes == 0 {
            return operations::signal(resolver.job, word, op);
        }
        let remote = resolver.remote(dest, bytes, pe)?;
        let local = resolver.local(source, bytes)?;
        // SAFETY: both sides are checked, and the caller vouches for plain memory.
        unsafe { operations::transfer_and_signal(resolver.job, remote, local, bytes, word, op) }
    })
}

#[inline(always)]
pub fn wait_until(process: &Process, signal: usize, cmp: Cmp, value: u64) -> Result<u64> {
    let wait = move |resolver: JobResolver| wait::wait_until(resolver.job, resolver.own_signal(signal)?, cmp, value);
    fast_path::wait_until(process, signal, cmp, value).map_or_else(|| slow_path(process, wait), Ok)
}

#[inline(always)]
pub fn atomic(process: &Process, dest: usize, atomic: Atomic, pe: i64) -> Result<u64> {
    let apply = move |resolver: JobResolver| {
        let pe = resolver.job.check_pe(pe)?;
        let word = resolver.word(dest, pe)?.word(resolver.job)?;
        operations::atomic(resolver.job, word, atomic)
    };
    fast_path::atomic(process, dest, atomic, pe).map_or_else(|| slow_path(process, apply), Ok)
}

pub fn test(process: &Process, signal: usize, cmp: Cmp, value: u64) -> Result<bool> {
    let resolver = JobResolver::new(process.running()?);
    wait::test(resolver.job, resolver.own_signal(signal)?, cmp, value)
}

pub fn wait_any(process: &Process, signals: usize, count: usize, cmp: Cmp, value: u64) -> Result<usize> {
    let resolver = JobResolver::new(process.running()?);
    let job = resolver.job;
    let bytes = count.saturating_mul(size_of::<u64>());
    wait::wait_any(job, resolver.remote(signals, bytes, job.my_pe())?.signal()?, count, cmp, value)
}

/// Checks `bytes` at `address` on `pe`, as the remote side of a call.
#[inline]
pub fn remote(process: &Process, address: usize, bytes: usize, pe: i64) -> Result<Region> {
    let resolver = JobResolver::new(process.running()?);
    resolver.remote(address, bytes, resolver.job.check_pe(pe)?)
}

/// The address at which a kernel on this PE can load and store the byte that `address` names on `pe`.
pub fn peer_address(process: &Process, address: usize, pe: i64) -> Result<usize> {
    let resolver = JobResolver::new(process.running()?);
    resolver.remote(address, 1, resolver.job.check_pe(pe)?)?.peer_address()?.ok_or_else(|| {
        Error::Unsupported(format!("kernels can't reach PE {pe} by loads and stores. Use a put or a get."))
    })
}

/// `symmap_at`: an address that means `offset` bytes from `address` in the same buffer, on whichever PE has that many.
///
/// The result is a device address, which is never ambiguous: a buffer's block in the heap is as long as its longest copy.
pub fn at(process: &Process, address: usize, offset: usize) -> Result<usize> {
    let resolver = JobResolver::new(process.running()?);
    let index = resolver.symmetric(address)?.index_of(address).saturating_add(offset);
    let Target::InHeap(record) = resolver.resolve(address, 1).target else {
        return Err(crate::lookup::explain::freed_block(address));
    };
    let size = record.in_heap.map_or(0, |entry| entry.most_bytes);
    if index < size {
        return Ok((record.address + index).get());
    }
    let buffer = record.label.to_string();
    let hint = " No PE's copy is that large.";
    Err(Error::OutOfBounds { buffer, offset: index, bytes: 1, size: record.bytes, pe: resolver.job.my_pe(), hint })
}

/// The size on `pe` of the buffer that `address` lies in.
pub fn size_on(process: &Process, address: usize, pe: i64) -> Result<usize> {
    let resolver = JobResolver::new(process.running()?);
    let pe = resolver.job.check_pe(pe)?;
    resolver.symmetric(address)?.span.size_on(resolver.job, pe)
}

/// How far `address` is from the start of its buffer, and that buffer's size here, if it is symmetric.
pub fn position(process: &Process, address: usize) -> Option<(usize, usize)> {
    let entry = JobResolver::new(process.if_running()?).find(address).ok()?;
    entry.span.is_symmetric().then(|| (entry.index_of(address), entry.span.bytes))
}

/// Whether `address` lies within this PE's copy of a symmetric buffer, or is the start of an empty one.
pub fn is_symmetric(process: &Process, address: usize) -> bool {
    position(process, address).is_some_and(|(index, bytes)| index < bytes.max(1))
}
