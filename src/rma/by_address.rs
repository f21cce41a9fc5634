//! Communication for callers that name buffers by address. Every check comes before the first write.

use super::operations::{self, Cmp, SignalOp};
use super::resolve::Resolver;
use super::span::{Local, Word, extents};
use crate::error::Result;
use crate::heap::Heap;
use crate::ids::Pe;
use crate::offload::{mappings, tasks};
use crate::transport::{Atomic, Completion, Direction, Rows};

impl Resolver {
    #[inline(always)]
    fn word(&self, address: usize, pe: Pe) -> Result<Word> {
        self.remote(address, size_of::<u64>(), pe)?.word()
    }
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
    let translate =
        |resolver: &Resolver, bytes| resolver.local(local, bytes).inspect(|_| watch_tasks(resolver.heap, local));
    // SAFETY: as the caller promises.
    unsafe { transfer_with(direction, remote, translate, rows, pe, completion) }
}

/// As [`transfer`], but as in OpenSHMEM, a host address on the local side is host memory even if it is mapped.
///
/// # Safety
/// As for [`transfer`].
pub unsafe fn transfer_as_is(
    direction: Direction,
    remote: usize,
    local: usize,
    rows: Rows,
    pe: i64,
    completion: Completion,
) -> Result<()> {
    let as_is = |resolver: &Resolver, bytes| match resolver.heap.segment_of(local) {
        Some(_) => resolver.local(local, bytes),
        None => Ok(Local::on_host(local)),
    };
    // SAFETY: as the caller promises.
    unsafe { transfer_with(direction, remote, as_is, rows, pe, completion) }
}

#[inline(always)]
unsafe fn transfer_with(
    direction: Direction,
    remote: usize,
    local: impl FnOnce(&Resolver, usize) -> Result<Local>,
    rows: Rows,
    pe: i64,
    completion: Completion,
) -> Result<()> {
    let resolver = Resolver::new()?;
    let pe = resolver.heap.check_pe(pe)?;
    let (remote_bytes, local_bytes) = extents(rows)?;
    if remote_bytes == 0 {
        return Ok(());
    }
    let (remote, local) = (resolver.remote(remote, remote_bytes, pe)?, local(&resolver, local_bytes)?);
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { operations::transfer(resolver.heap, direction, remote, local, rows, completion) }
}

/// # Safety
/// Where `source` is plain memory, `bytes` of it can be read.
#[inline(always)]
pub unsafe fn put_signal(dest: usize, source: usize, bytes: usize, signal: usize, op: SignalOp, pe: i64) -> Result<()> {
    let resolver = Resolver::new()?;
    let pe = resolver.heap.check_pe(pe)?;
    let word = resolver.word(signal, pe)?;
    if bytes == 0 {
        return operations::signal(resolver.heap, word, op);
    }
    let (remote, local) = (resolver.remote(dest, bytes, pe)?, resolver.local(source, bytes)?);
    watch_tasks(resolver.heap, source);
    // SAFETY: both sides are checked, and the caller vouches for plain memory.
    unsafe { operations::transfer_and_signal(resolver.heap, remote, local, bytes, word, op) }
}

#[inline(always)]
pub fn wait_until(signal: usize, cmp: Cmp, value: u64) -> Result<u64> {
    let resolver = Resolver::new()?;
    Ok(operations::wait_until(resolver.heap, resolver.word(signal, resolver.heap.my_pe)?, cmp, value))
}

#[inline(always)]
pub fn atomic(dest: usize, atomic: Atomic, pe: i64) -> Result<u64> {
    let resolver = Resolver::new()?;
    operations::atomic(resolver.heap, resolver.word(dest, resolver.heap.check_pe(pe)?)?, atomic)
}

/// Where a kernel finds the byte of `pe` that `address` names, if it can reach it.
pub fn peer_address(address: usize, pe: i64) -> Result<Option<usize>> {
    let resolver = Resolver::new()?;
    Ok(resolver.remote(address, 1, resolver.heap.check_pe(pe)?)?.peer_address())
}

/// The size on `pe` of the buffer that `address` lies in.
pub fn size_on(address: usize, pe: i64) -> Result<usize> {
    let resolver = Resolver::new()?;
    let pe = resolver.heap.check_pe(pe)?;
    resolver.symmetric(address)?.0.size_on(resolver.heap, pe)
}

pub fn is_symmetric(address: usize) -> bool {
    Resolver::new()
        .and_then(|resolver| resolver.find(address))
        .is_ok_and(|(span, index)| span.segment.is_some() && index < span.bytes.max(1))
}

#[inline(always)]
fn watch_tasks(heap: &Heap, local: usize) {
    #[cold]
    fn note(heap: &Heap, local: usize) -> Option<()> {
        let found = mappings::find(heap.device()?, local);
        let (_, buffer) = heap.buffer_at(found.mapping?.device_address)?;
        tasks::note_communication(found.range, buffer.label);
        Some(())
    }

    if tasks::any_outstanding() {
        note(heap, local);
    }
}
