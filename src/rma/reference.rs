//! Makes references, and puts and gets through them.
//!
//! A reference names a range in one PE's buffer. It is plain data, which the program can send to any PE. `crate::reference` has
//! its format, and keeps the buffer from being reused during a transfer.

use super::by_address::slow_path;
use super::operations;
use crate::base::address::{ByteRange, DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::Memory;
use crate::heap::registry::{Provenance, Record, Registry, Target};
use crate::job::{self, Job, Process};
use crate::lookup::cache::LookupCache;
use crate::lookup::explain;
use crate::lookup::region::{Region, Residence, Span};
use crate::lookup::remote::JobResolver;
use crate::reference::form::{CONTROL, GPU, HEAP, HOST};
pub use crate::reference::form::{Reference, Words};
use crate::reference::handles::{self, DirectAddresses, Handle};
use crate::reference::hazards;
use crate::transport::{Completion, Direction, Rows, Segment, copy};
use crate::{device, openmp};

/// A reference from `address` to the end of its map or block.
pub fn of(job: &'static Job, address: usize) -> Result<Words> {
    let resolver = JobResolver::new(job);
    let entry = resolver.find(address)?;
    let resolved = resolver.resolve(address, 1);
    let Target::InHeap(record) = resolved.target else {
        return Err(not_in_heap(resolver.registry(), address, entry.provenance));
    };
    let first = DeviceAddress::new(resolved.address);
    let start = first + (address - resolved.range.start);
    // The map's length comes first, as a map may be only a part of a block. But for a map that another thread has yet to
    // register, the resolved range is just the one byte that was asked for.
    let length = if resolved.map.is_some() || resolved.range.len() > 1 { resolved.range.len() } else { record.bytes };
    let end = (first + length).min(record.address + record.bytes);
    entry.span.region(resolver.job, entry.index_of(address), 0, resolver.job.my_pe())?;
    to_range(resolver.job, &record, start, (start..end).len())
}

/// A reference to the whole of a buffer in the heap.
pub fn of_span(job: &Job, span: &Span) -> Result<Words> {
    let record =
        job.heap.registry.record_at(span.device_address()).ok_or_else(|| explain::freed_block(span.address()))?;
    to_range(job, &record, span.device_address(), span.bytes)
}

/// A reference to `bytes` at `start`, in the buffer of `record`.
fn to_range(job: &Job, record: &Record, start: DeviceAddress, bytes: usize) -> Result<Words> {
    let holds = |&(_, window): &(u32, &Segment)| window.addresses().contains(&record.address);
    let mut windows = [HOST, GPU, HEAP, CONTROL].into_iter().filter_map(|number| Some((number, window(job, number)?)));
    let (window, segment) = windows.find(holds).expect("the buffer is in a window");
    let Handle { slot, generation } = job::handle_of(job, record)?;
    Ok(Reference { pe: job.my_pe(), window, slot, offset: segment.offset_of(start), bytes, generation }.words())
}

/// The error for a reference to an address outside the heap.
#[cold]
fn not_in_heap(registry: &Registry, address: usize, provenance: Option<Provenance>) -> Error {
    let by_device_address = || registry.read().buffer_at(DeviceAddress::new(address)).map(|record| record.provenance);
    match provenance.or_else(by_device_address) {
        Some(provenance) => {
            Error::NotSymmetric(format!("no peer can reach the buffer at {address:#x}: {}", provenance.explain()))
        }
        None => match explain::not_mapped(registry, address) {
            Error::NotMapped(_) => Error::NotMapped(format!(
                "{address:#x} is not mapped. Map it with target data or target enter data, in the asymmetric scope or the \
                 symmetric one."
            )),
            error => error,
        },
    }
}

/// The window that a reference names by `number`, if this PE has it.
#[inline(always)]
fn window(job: &Job, number: u32) -> Option<&'static Segment> {
    match number {
        HOST => job.segments.host,
        HEAP => job.heap.window(),
        CONTROL => Some(job.segments.control),
        _ => job.segments.gpu.get().copied(),
    }
}

/// Opens this PE's window on a GPU, for a reference to GPU memory that arrives before this PE has mapped anything.
/// The window goes on the GPU of the `local` side, or else on the default device.
#[cold]
fn first_gpu_window(job: &Job, local: Region) -> Result<Option<&'static Segment>> {
    match openmp::default_device().and_then(openmp::memory_of) {
        _ if local.is_on_gpu() => job.gpu.on(device::ordinal_of(local.address())?),
        Ok(Memory::Gpu(ordinal)) => job.gpu.on(ordinal),
        _ if device::find_driver() => job.gpu.on(0),
        _ => Ok(None),
    }
}

impl Reference {
    /// Whether its slot exists, and its range lies within the window. That says nothing of whether its buffer is live.
    #[inline(always)]
    fn fits(&self, slots: u32, window_bytes: usize) -> bool {
        self.slot < slots && self.offset.checked_add(self.bytes).is_some_and(|end| end <= Offset::new(window_bytes))
    }

    /// Whether `bytes` at `offset` lie within its range.
    #[inline(always)]
    fn holds(&self, offset: usize, bytes: usize) -> bool {
        offset.checked_add(bytes).is_some_and(|end| end <= self.bytes)
    }
}

/// The fast path, for a buffer in host memory on this node. It either does the whole call, or does nothing and gives `None`.
///
/// # Safety
/// The CPU can read (put) or write (get) `bytes` at `local`.
#[inline(always)]
unsafe fn direct_transfer(
    job: &Job,
    direction: Direction,
    words: &Words,
    offset: usize,
    local: usize,
    bytes: usize,
) -> Option<()> {
    let reference = Reference::read(words);
    let handles = job.handles;
    let &DirectAddresses { heap, slots } = handles.direct.get(reference.pe.0)?;
    // A freed handle's slot holds 0, which a generation of 0 would wrongly match.
    let is_direct = reference.window == HOST && heap != 0 && reference.generation != 0;
    if !(is_direct && reference.fits(handles.slots, handles.heap_bytes) && reference.holds(offset, bytes)) {
        return None;
    }
    let remote = heap + reference.offset + offset;
    let slot = slots + reference.slot as usize * handles::SLOT_BYTES;
    // SAFETY: the slot exists, and while it shows the generation, the range lies in its buffer.
    unsafe {
        hazards::guarded(
            slot,
            reference.generation,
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
pub unsafe fn transfer(
    process: &Process,
    direction: Direction,
    words: &Words,
    offset: usize,
    local: usize,
    bytes: usize,
) -> Result<()> {
    if let Some(job) = process.started()
        && let Some(local) = LookupCache::new(&process.registry).local_address(local, bytes)
        // SAFETY: the local side is checked, and the caller vouches for plain memory.
        && unsafe { direct_transfer(job, direction, words, offset, local, bytes) }.is_some()
    {
        return Ok(());
    }
    slow_path(process, move |resolver| match bytes {
        0 => Ok(()),
        // SAFETY: as above.
        _ => unsafe { slow_transfer(resolver.job, direction, words, offset, resolver.local(local, bytes)?, bytes) },
    })
}

/// As [`transfer`], for a local side that has been checked.
///
/// # Safety
/// As for [`transfer`].
#[inline(always)]
pub unsafe fn transfer_region(
    job: &Job,
    direction: Direction,
    words: &Words,
    offset: usize,
    local: Region,
    bytes: usize,
) -> Result<()> {
    let has_fast_path = !job.settings.stats && !local.is_on_device();
    if bytes == 0 {
        return Ok(());
    }
    // SAFETY: as the caller promises.
    if has_fast_path && unsafe { direct_transfer(job, direction, words, offset, local.address(), bytes) }.is_some() {
        return Ok(());
    }
    // SAFETY: as above.
    unsafe { slow_transfer(job, direction, words, offset, local, bytes) }
}

/// Checks the reference in full, and transfers by any route. A hazard pointer keeps the buffer alive during a copy by the CPU,
/// and a lease during any other transfer.
///
/// # Safety
/// As for [`transfer`].
#[inline(never)]
unsafe fn slow_transfer(
    job: &Job,
    direction: Direction,
    words: &Words,
    offset: usize,
    local: Region,
    bytes: usize,
) -> Result<()> {
    let reference @ Reference { pe, slot, generation, .. } = Reference::read(words);
    let segment = match window(job, reference.window) {
        _ if !handles::is_generation(generation) || pe.0 >= job.n_pes() => None,
        None if reference.window == GPU => first_gpu_window(job, local)?,
        segment => segment,
    };
    let is_valid = |window: &&Segment| reference.fits(job.handles.slots, window.bytes());
    let segment = segment.filter(is_valid).ok_or_else(|| no_reference(words))?;
    if !reference.holds(offset, bytes) {
        let buffer = "the reference's range".into();
        return Err(Error::OutOfBounds { buffer, offset, bytes, size: reference.bytes, pe, hint: "" });
    }
    let residence = if reference.window == CONTROL { Residence::Host } else { Residence::of(job, segment) };
    let remote = Region::of_reference(segment, reference.offset + offset, pe, residence);
    // SAFETY: it runs only while the memory is the buffer's, and the caller vouches for the local side.
    let transfer =
        || unsafe { operations::transfer(job, direction, remote, local, Rows::one(bytes), Completion::Blocking) };
    let is_copy = segment.memory() == Memory::Host && segment.is_direct(pe);
    let result = match job.segments.control.direct_address(pe, job.handles.offset(slot)) {
        // SAFETY: the slot exists.
        Some(slot) if is_copy && job.handles.hazards.take_for_this_thread() => unsafe {
            hazards::guarded(slot, generation, transfer)
        },
        _ => job.leases.with_lease(pe, Handle { slot, generation }, transfer)?,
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
