//! Communication for callers that name buffers by address. Every check of the arguments comes before the first write.

use super::operations::{self, Cmp, SignalOp};
use super::quick;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::directory::What;
use crate::lookup::host_mark;
use crate::lookup::region::{Region, Word, extents};
use crate::lookup::resolve::Resolver;
use crate::transport::{Atomic, Completion, Direction, Rows};
use crate::{device, heap};

impl Resolver {
    #[inline(always)]
    fn word(&self, address: usize, pe: Pe) -> Result<Region> {
        self.remote(address, size_of::<u64>(), pe)
    }

    #[inline(always)]
    fn own_signal(&self, address: usize) -> Result<Word> {
        self.word(address, self.heap.my_pe)?.signal()
    }
}

/// Keeps the general path of a call out of the way of its quick one.
#[inline(never)]
pub(super) fn generally<T>(call: impl FnOnce(Resolver) -> Result<T>) -> Result<T> {
    call(Resolver::new()?)
}

/// A put or a get.
///
/// # Safety
/// Where `local` is plain memory, its rows can be read (put) or written (get) until completion.
#[inline(always)]
pub unsafe fn transfer(
    direction: Direction,
    remote: usize,
    local: usize,
    rows: Rows,
    pe: i64,
    completion: Completion,
) -> Result<()> {
    // SAFETY: as the caller promises.
    if rows.count == 1 && unsafe { quick::transfer(direction, remote, local, rows.bytes, pe) }.is_some() {
        return Ok(());
    }
    generally(move |resolver| {
        // SAFETY: as above.
        unsafe {
            transfer_with(&resolver, direction, remote, |bytes| resolver.local(local, bytes), rows, pe, completion)
        }
    })
}

/// As [`transfer`], but as in OpenSHMEM, a host address on the local side is host memory even if it is mapped.
///
/// # Safety
/// As for [`transfer`].
#[cfg(all(feature = "openshmem", feature = "cuda"))]
pub unsafe fn transfer_as_is(
    direction: Direction,
    remote: usize,
    local: usize,
    rows: Rows,
    pe: i64,
    completion: Completion,
) -> Result<()> {
    let resolver = Resolver::new()?;
    let as_is = |bytes| match resolver.heap.routes.segment_of(local) {
        Some(_) => resolver.local(local, bytes),
        None => Ok(Region::on_host(resolver.heap, local)),
    };
    // SAFETY: as the caller promises.
    unsafe { transfer_with(&resolver, direction, remote, as_is, rows, pe, completion) }
}

#[inline(always)]
unsafe fn transfer_with(
    resolver: &Resolver,
    direction: Direction,
    remote: usize,
    local: impl FnOnce(usize) -> Result<Region>,
    rows: Rows,
    pe: i64,
    completion: Completion,
) -> Result<()> {
    let pe = resolver.heap.check_pe(pe)?;
    let (remote_bytes, local_bytes) = extents(rows)?;
    if remote_bytes == 0 {
        return Ok(());
    }
    let (remote, local) = (resolver.remote(remote, remote_bytes, pe)?, local(local_bytes)?);
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { operations::transfer(resolver.heap, direction, remote, local, rows, completion) }
}

/// # Safety
/// Where `source` is plain memory, `bytes` of it can be read.
#[inline(always)]
pub unsafe fn put_signal(dest: usize, source: usize, bytes: usize, signal: usize, op: SignalOp, pe: i64) -> Result<()> {
    if let SignalOp::Set(value) = op
        // SAFETY: as the caller promises.
        && unsafe { quick::put_and_set(dest, source, bytes, signal, value, pe) }.is_some()
    {
        return Ok(());
    }
    generally(move |resolver| {
        let pe = resolver.heap.check_pe(pe)?;
        let word = op.word(resolver.heap, resolver.word(signal, pe)?)?;
        if bytes == 0 {
            return operations::signal(resolver.heap, word, op);
        }
        let (remote, local) = (resolver.remote(dest, bytes, pe)?, resolver.local(source, bytes)?);
        // SAFETY: both sides are checked, and the caller vouches for plain memory.
        unsafe { operations::transfer_and_signal(resolver.heap, remote, local, bytes, word, op) }
    })
}

#[inline(always)]
pub fn wait_until(signal: usize, cmp: Cmp, value: u64) -> Result<u64> {
    let wait =
        move |resolver: Resolver| operations::wait_until(resolver.heap, resolver.own_signal(signal)?, cmp, value);
    quick::wait_until(signal, cmp, value).map_or_else(|| generally(wait), Ok)
}

#[inline(always)]
pub fn atomic(dest: usize, atomic: Atomic, pe: i64) -> Result<u64> {
    let apply = move |resolver: Resolver| {
        operations::atomic(
            resolver.heap,
            resolver.word(dest, resolver.heap.check_pe(pe)?)?.word(resolver.heap)?,
            atomic,
        )
    };
    quick::atomic(dest, atomic, pe).map_or_else(|| generally(apply), Ok)
}

pub fn test(signal: usize, cmp: Cmp, value: u64) -> Result<bool> {
    let resolver = Resolver::new()?;
    operations::test(resolver.heap, resolver.own_signal(signal)?, cmp, value)
}

pub fn wait_any(signals: usize, count: usize, cmp: Cmp, value: u64) -> Result<usize> {
    let resolver = Resolver::new()?;
    let (heap, bytes) = (resolver.heap, count.saturating_mul(size_of::<u64>()));
    operations::wait_any(heap, resolver.remote(signals, bytes, heap.my_pe)?.signal()?, count, cmp, value)
}

/// `bytes` of `pe`, as the remote side of a call.
#[inline]
pub fn remote(address: usize, bytes: usize, pe: i64) -> Result<Region> {
    let resolver = Resolver::new()?;
    resolver.remote(address, bytes, resolver.heap.check_pe(pe)?)
}

/// `bytes` of this PE's, in any memory, for a call that the CPU serves. If there are none, any address will do.
#[inline(always)]
pub fn local(address: usize, bytes: usize) -> Result<Region> {
    if let Some(heap) = heap::started().filter(|heap| !heap.is_beside_gpu())
        && let Some(address) = quick::local(address, bytes)
        && !(device::has_driver() && device::device_allocation(address).is_some())
    {
        return Ok(Region::on_host(heap, address));
    }
    generally(move |resolver| match isize::try_from(bytes) {
        Ok(0) => Ok(Region::on_host(resolver.heap, address)),
        // It may be the device address of a local buffer, or from `cudaMalloc`, and those look like plain memory.
        Ok(end) if resolver.heap.is_beside_gpu() || device::device_allocation(address).is_some() => {
            resolver.locate(address, 0..end).map(|located| located.region)
        }
        _ => resolver.local(address, bytes),
    })
}

/// How many of this PE's bytes there are from `address` to the end of its buffer. Plain memory has no known end.
pub fn rest_of_buffer(address: usize) -> Result<Option<usize>> {
    let resolver = Resolver::new()?;
    // The host's copy of a map is as long as the device's.
    let named = host_mark::unmarked(address);
    Ok(resolver.buffer_at(named)?.map(|(span, index)| span.bytes.saturating_sub(index)))
}

/// Where a kernel finds the byte of `pe` that `address` names.
pub fn peer_address(address: usize, pe: i64) -> Result<usize> {
    let resolver = Resolver::new()?;
    resolver.remote(address, 1, resolver.heap.check_pe(pe)?)?.peer_address()?.ok_or_else(|| {
        Error::Unsupported(format!("kernels can't reach PE {pe} by loads and stores. Use a put or a get."))
    })
}

/// An address that means `offset` bytes from `address` in the same buffer, on whichever PE has that many.
///
/// It is the device address: a buffer's block is as long as its longest copy, and no other buffer lies in it.
pub fn at(address: usize, offset: usize) -> Result<usize> {
    let resolver = Resolver::new()?;
    let index = resolver.symmetric(address)?.index_of(address).saturating_add(offset);
    let What::InHeap(record) = resolver.meaning(address, 1).what else {
        return Err(crate::lookup::explain::freed_block(address));
    };
    let size = record.share.map_or(0, |share| share.most_bytes);
    if index < size {
        return Ok(record.address + index);
    }
    let (buffer, hint) = (record.label.to_string(), " No PE's copy is that large.");
    Err(Error::OutOfBounds { buffer, offset: index, bytes: 1, size: record.bytes, pe: resolver.heap.my_pe, hint })
}

/// The size on `pe` of the buffer that `address` lies in.
pub fn size_on(address: usize, pe: i64) -> Result<usize> {
    let resolver = Resolver::new()?;
    let pe = resolver.heap.check_pe(pe)?;
    resolver.symmetric(address)?.span.size_on(resolver.heap, pe)
}

/// How far `address` is from the start of its buffer, and that buffer's size here, if it is symmetric.
pub fn position(address: usize) -> Option<(usize, usize)> {
    let known = Resolver::new().ok()?.find(address).ok()?;
    known.span.is_symmetric().then(|| (known.index_of(address), known.span.bytes))
}

pub fn is_symmetric(address: usize) -> bool {
    position(address).is_some_and(|(index, bytes)| index < bytes.max(1))
}
