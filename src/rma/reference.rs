//! References: a buffer of one PE's, as plain data by which any PE reaches it.

use super::by_address::generally;
use super::reference_form::{BOUND, CONTROL, GPU, HOST};
pub use super::reference_form::{Reference, Words};
use super::{operations, quick};
use crate::base::error::{Error, Result};
use crate::base::ids::Memory;
use crate::directory::{self, Provenance, What};
use crate::heap::tickets::{self, Tickets};
use crate::heap::{self, Heap, hazards};
use crate::lookup::explain;
use crate::lookup::region::{Region, Residence, Span};
use crate::lookup::resolve::Resolver;
use crate::transport::{Completion, Direction, Rows, Segment, copy};
use crate::{device, openmp};

/// A reference from `address` to the end of its map or block.
pub fn of(address: usize) -> Result<Words> {
    let resolver = Resolver::new()?;
    let known = resolver.find(address)?;
    let meaning = resolver.meaning(address, 1);
    let What::InHeap(record) = meaning.what else { return Err(unreachable(address, known.provenance)) };
    let start = meaning.address + (address - meaning.range.start);
    // A map may be a part of a block, and a block goes on past its last byte.
    // Of a map that its thread has yet to list, the directory knows only the byte that it was asked for.
    let length = if meaning.map.is_some() || meaning.range.len() > 1 { meaning.range.len() } else { record.bytes };
    let end = (meaning.address + length).min(record.address + record.bytes);
    known.span.region(resolver.heap, known.index_of(address), 0, resolver.heap.my_pe)?;
    to(resolver.heap, &record, start, end.saturating_sub(start))
}

/// A reference to the whole of a buffer in the heap.
pub fn of_span(heap: &Heap, span: &Span) -> Result<Words> {
    let record = directory::record_at(span.address).ok_or_else(|| explain::freed_block(span.address))?;
    to(heap, &record, span.address, span.bytes)
}

fn to(heap: &Heap, record: &directory::Record, start: usize, bytes: usize) -> Result<Words> {
    let holds = |&(_, window): &(u32, &Segment)| window.addresses().contains(&record.address);
    let mut windows =
        [HOST, GPU, BOUND, CONTROL].into_iter().filter_map(|number| Some((number, window(heap, number)?)));
    let (window, segment) = windows.find(holds).expect("the buffer is in a window");
    let (ticket, token) = heap.ticket_of(record)?;
    Ok(Reference { pe: heap.my_pe, window, ticket, offset: start - segment.base(), bytes, token }.words())
}

#[cold]
fn unreachable(address: usize, provenance: Option<Provenance>) -> Error {
    let by_device_address = || directory::read().search(address).map(|record| record.provenance);
    match provenance.or_else(by_device_address) {
        Some(provenance) => {
            Error::NotSymmetric(format!("no peer can reach the buffer at {address:#x}: {}", provenance.explain()))
        }
        None => match explain::not_symmetric(address) {
            Error::NotMapped(_) => Error::NotMapped(format!(
                "{address:#x} is not mapped. Map it with target data or target enter data, in the asymmetric scope or the \
                 symmetric one."
            )),
            error => error,
        },
    }
}

#[inline(always)]
fn window(heap: &Heap, number: u32) -> Option<&'static Segment> {
    match number {
        HOST => heap.on_host(),
        BOUND => heap.bound(),
        CONTROL => Some(heap.routes.control),
        _ => heap.routes.gpu.get().copied(),
    }
}

/// A PE may get a reference to a GPU's memory before it has mapped anything. Its own heap then goes to the GPU of the
/// `local` side, or else to its default device.
#[cold]
fn first_gpu_window(heap: &Heap, local: Region) -> Result<Option<&'static Segment>> {
    match openmp::default_device().and_then(openmp::memory_of) {
        _ if local.is_on_gpu() => heap.gpu_window(device::ordinal_of(local.address)?),
        Ok(Memory::Gpu(ordinal)) => heap.gpu_window(ordinal),
        _ if device::find_driver() => heap.gpu_window(0),
        _ => Ok(None),
    }
}

impl Reference {
    /// Whether all that it names exists, but perhaps for the buffer.
    #[inline(always)]
    fn fits(&self, tickets: u32, window_bytes: usize) -> bool {
        self.ticket < tickets && self.offset.checked_add(self.bytes).is_some_and(|end| end <= window_bytes)
    }

    #[inline(always)]
    fn holds(&self, offset: usize, bytes: usize) -> bool {
        offset.checked_add(bytes).is_some_and(|end| end <= self.bytes)
    }
}

/// The commonest case: a buffer in host memory on this node. It does the whole call or, giving `None`, nothing.
///
/// # Safety
/// The CPU can read (put) or write (get) `bytes` at `local`.
#[inline(always)]
unsafe fn near(
    heap: &Heap,
    direction: Direction,
    words: &Words,
    offset: usize,
    local: usize,
    bytes: usize,
) -> Option<()> {
    let (reference, Tickets { count, near, window_bytes, .. }) = (Reference::read(words), &heap.tickets);
    let &[window, tickets] = near.get(reference.pe.0)?;
    // A ticket that has ended shows 0.
    let is_near = reference.window == HOST && window != 0 && reference.token != 0;
    if !(is_near && reference.fits(*count, *window_bytes) && reference.holds(offset, bytes)) {
        return None;
    }
    let (remote, ticket) = (window + reference.offset + offset, tickets + reference.ticket as usize * tickets::BYTES);
    // SAFETY: the ticket exists, and while it shows the token, the range lies in its buffer.
    unsafe {
        hazards::guarded(
            ticket,
            reference.token,
            #[inline(always)]
            || copy::between(direction, remote, local, bytes),
        )
    }
}

/// A put or a get at `offset` in the reference's range.
///
/// # Safety
/// Where `local` is plain memory, `bytes` of it can be read (put) or written (get).
#[inline(always)]
pub unsafe fn transfer(direction: Direction, words: &Words, offset: usize, local: usize, bytes: usize) -> Result<()> {
    if let Some((heap, local)) = heap::started().zip(quick::local(local, bytes))
        // SAFETY: the local side is checked, and the caller vouches for plain memory.
        && unsafe { near(heap, direction, words, offset, local, bytes) }.is_some()
    {
        return Ok(());
    }
    generally(move |resolver| match bytes {
        0 => Ok(()),
        // SAFETY: as above.
        _ => unsafe { checked(resolver.heap, direction, words, offset, resolver.local(local, bytes)?, bytes) },
    })
}

/// As [`transfer`], for a local side that has been checked.
///
/// # Safety
/// As for that function.
#[inline(always)]
pub unsafe fn transfer_region(
    heap: &Heap,
    direction: Direction,
    words: &Words,
    offset: usize,
    local: Region,
    bytes: usize,
) -> Result<()> {
    let is_quick = !heap.settings.stats && !local.is_on_gpu();
    // SAFETY: as the caller promises.
    if bytes == 0 || (is_quick && unsafe { near(heap, direction, words, offset, local.address, bytes) }.is_some()) {
        return Ok(());
    }
    // SAFETY: as above.
    unsafe { checked(heap, direction, words, offset, local, bytes) }
}

#[inline(never)]
unsafe fn checked(
    heap: &Heap,
    direction: Direction,
    words: &Words,
    offset: usize,
    local: Region,
    bytes: usize,
) -> Result<()> {
    let reference @ Reference { pe, ticket, token, .. } = Reference::read(words);
    let segment = match window(heap, reference.window) {
        _ if !tickets::is_token(token) || pe.0 >= heap.n_pes => None,
        None if reference.window == GPU => first_gpu_window(heap, local)?,
        segment => segment,
    };
    let is_genuine = |window: &&Segment| reference.fits(heap.tickets.count, window.bytes());
    let segment = segment.filter(is_genuine).ok_or_else(|| no_reference(words))?;
    if !reference.holds(offset, bytes) {
        let buffer = "the reference's range".into();
        return Err(Error::OutOfBounds { buffer, offset, bytes, size: reference.bytes, pe, hint: "" });
    }
    let residence = if reference.window == CONTROL { Residence::Host } else { Residence::of(heap, segment) };
    let remote = Region { address: segment.base() + reference.offset + offset, segment: Some(segment), pe, residence };
    // SAFETY: it runs only while the memory is the buffer's, and the caller vouches for the local side.
    let transfer =
        || unsafe { operations::transfer(heap, direction, remote, local, Rows::one(bytes), Completion::Blocking) };
    let is_copy = segment.memory() == Memory::Host && segment.direct_address(pe, 0).is_some();
    let result = match heap.routes.control.direct_address(pe, heap.tickets.offset(ticket)) {
        // SAFETY: the ticket exists.
        Some(ticket) if is_copy && heap.take_hazard() => unsafe { hazards::guarded(ticket, token, transfer) },
        _ => heap.with_lease(pe, ticket, token, transfer)?,
    };
    result.unwrap_or_else(|| {
        Err(Error::Freed(format!(
            "the reference is stale: {pe} has unmapped or freed its buffer. Get a new reference from {pe} after each map."
        )))
    })
}

#[cold]
fn no_reference(words: &Words) -> Error {
    Error::Argument(if *words == [0; 4] {
        "the reference is all zeros. Fill it in with symmap_ref_of, and wait until it has arrived.".into()
    } else {
        "the reference is not one that symmap_ref_of has made in this job. Send all its 32 bytes, and change none."
            .into()
    })
}
