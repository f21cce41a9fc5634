//! Freeing a buffer. That never waits for another PE, works on any thread, and is harmless after the finalize.

use std::num::NonZeroU32;

use super::process::Process;
use super::references;
use super::state::Job;
use crate::base::address::{DeviceAddress, NonNullHost};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::device::Gpu;
use crate::diag::label::Label;
use crate::diag::report;
use crate::diag::trace::Event;
use crate::heap::registry::{Arena, MAX_STRUCT_PADDING, Owner, Record, Registry, Removal};
use crate::heap::symmetric::HeapBlock;
use crate::openmp::FreeFn;
use crate::sys::process;
use crate::team::ExchangeStage;

/// What is left to know of a buffer that has been freed.
#[derive(Clone, Copy)]
pub struct Freed {
    pub host: Option<NonNullHost>,
    pub deallocator: Option<FreeFn>,
    pub device: DeviceId,
    pub was_in_heap: bool,
    /// Whether an exchange may still use its memory, which must then go back to no allocator.
    pub is_in_use: bool,
}

/// What is left to do for a buffer in the heap, once the registry's lock is released.
#[derive(Clone, Copy)]
struct InHeap {
    address: DeviceAddress,
    serial: u64,
    arena: Arena,
    /// Its block, unless an exchange may still use that.
    block: Option<HeapBlock>,
    handle_slot: Option<NonZeroU32>,
}

/// Frees the buffer that `owner` holds by `allocation`. `None` means that the address is neither a buffer's nor in a window.
#[inline(always)]
pub fn free(process: &Process, allocation: DeviceAddress, owner: Owner) -> Result<Option<Freed>> {
    if owner == Owner::Program {
        wait_for_gpu_before_free(process, allocation, 0);
    }
    free_in(&process.registry, process.started(), allocation, owner)
}

/// If `allocation` is a buffer of more than `bytes` in the heap on a GPU, waits until that GPU is idle, as the driver's own free would.
/// A library's asynchronous call may still be using the buffer, and the heap is about to give its memory to another.
#[inline]
pub fn wait_for_gpu_before_free(process: &Process, allocation: DeviceAddress, bytes: usize) {
    let Some(window) = process.started().and_then(|job| job.segments.gpu.get()) else { return };
    let record = process.registry.record_of_allocation(allocation);
    if let Memory::Gpu(ordinal) = window.memory()
        && record.is_some_and(|record| window.addresses().contains(&record.address) && record.bytes > bytes)
    {
        // A kernel's fault is for its own library to report.
        let _ = Gpu::get(ordinal).and_then(Gpu::synchronize);
    }
}

#[inline(always)]
pub(super) fn free_in(
    registry: &Registry,
    job: Option<&Job>,
    allocation: DeviceAddress,
    owner: Owner,
) -> Result<Option<Freed>> {
    if let Some(job) = job {
        job.kernels.note_device_error();
    }
    // Only these few words leave the registry, as a copy of the whole record would slow every unmap.
    let mut freed = None;
    let mut in_heap = None;
    let mut in_started_exchange = None;
    let removed = registry.remove(
        allocation,
        owner,
        #[inline(always)]
        |record: &Record, removal| {
            let &Record { address, host, deallocator, device, label, .. } = record;
            let is_in_use = removal != Removal::Free;
            freed = Some(Freed { host, deallocator, device, was_in_heap: record.in_heap.is_some(), is_in_use });
            in_started_exchange = (removal == Removal::InUse(ExchangeStage::Started)).then_some(label);
            if let Some((job, entry)) = job.zip(record.in_heap.as_ref()) {
                job.trace().instant(|| Event::Freed(record.traced()));
                let block = (!is_in_use).then_some(entry.block);
                in_heap = Some(InHeap {
                    address,
                    serial: entry.serial,
                    arena: entry.arena,
                    block,
                    handle_slot: entry.handle_slot,
                });
            }
        },
    );
    match removed {
        Some(result) => result?,
        None if job.is_some_and(|job| is_in_window(job, allocation, owner)) => return Err(already_freed(allocation)),
        None => {}
    }
    if let Some(job) = job.filter(|job| job.is_running()) {
        if let Some(in_heap) = in_heap {
            release(job, in_heap);
        }
        if let Some(label) = in_started_exchange {
            report_free_during_exchange(label);
        }
    }
    Ok(freed)
}

#[inline(always)]
fn release(job: &Job, InHeap { address, serial, arena, block, handle_slot }: InHeap) {
    if arena == Arena::Symmetric {
        job.kernels.remove_buffer(address, serial);
    }
    match handle_slot {
        Some(slot) => references::end_handle(job, slot, block, arena),
        None if arena == Arena::Asymmetric => job.heap.asymmetric.release(block.map(HeapBlock::offsets)),
        // The registry has kept the block for the next sync round.
        None => {}
    }
}

/// Whether `allocation`, which has no record, can only have been a buffer's in the heap.
#[inline(always)]
fn is_in_window(job: &Job, allocation: DeviceAddress, owner: Owner) -> bool {
    // After the finalize, the C library may get the addresses of a window, and give them to the OpenMP runtime.
    let are_windows_ours = job.is_running() || owner == Owner::Program;
    are_windows_ours
        && [allocation, allocation.wrapping_add(MAX_STRUCT_PADDING)]
            .into_iter()
            .any(|address| job.segments.segment_of(address).is_some())
}

#[cold]
fn already_freed(allocation: DeviceAddress) -> Error {
    Error::Freed(format!("the symmetric block at {allocation:#x} is already freed. Free it once."))
}

/// An unmap has no way to fail, so this ends the job. Where errors return, the exchange's wait or the finalize reports it instead.
#[cold]
fn report_free_during_exchange(label: &Label) {
    // A destructor may unmap after an exit from a signal handler, which can come at any moment.
    if report::errors_end_job() && !process::is_in_signal_handler() {
        report::fatal(&Error::Argument(format!(
            "{label} is unmapped or freed while an exchange that uses it is under way. Call symmap_exchange_wait() first."
        )));
    }
}
