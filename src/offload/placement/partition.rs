//! `shmem_partition_malloc` and `shmem_partition_free`, which a program may call itself, or from an allocator of its own.

use super::construct::{Construct, Frame, RuntimeAllocation, with_frame};
use super::reserve::report_null;
use crate::base::address::DeviceAddress;
use crate::base::error::Result;
use crate::diag::label::Label;
use crate::heap::registry::{Owner, Record};
use crate::heap::{DeviceMemory, MemorySpace};
use crate::job::{self, PROCESS};
use crate::openmp;
use std::ffi::c_int;

/// `shmem_partition_malloc`, called from the address `caller`. Inside an allocator of the program's, it serves the runtime's
/// allocation that is under way. Anywhere else it allocates a symmetric block. 0 is failure.
pub fn partition_malloc(bytes: usize, device: c_int, caller: usize) -> usize {
    with_frame(|frame| match frame {
        Some(Frame::Allocator(request)) => {
            serve_allocator(request, bytes).inspect_err(|error| request.construct.fail(error))
        }
        _ => allocate_directly(bytes, device, caller).inspect_err(|error| report_null("shmem_partition_malloc", error)),
    })
    .ok()
    .flatten()
    .map_or(0, DeviceAddress::get)
}

fn serve_allocator(request: &RuntimeAllocation, bytes: usize) -> Result<Option<DeviceAddress>> {
    let provenance = match request.allocate_unreserved(bytes, Owner::Program) {
        Ok(allocation) => return allocation.map(Some),
        Err(reason) => reason,
    };
    let &Construct { runtime, device, memory, .. } = request.construct;
    let allocation = runtime.original_allocate(bytes, memory);
    if let Some(allocation) = allocation {
        let record = Record::local(request.label(), allocation, bytes, device, provenance, Owner::Program);
        PROCESS.registry.insert([record]);
    }
    request.provenance.set(provenance);
    Ok(allocation)
}

fn allocate_directly(bytes: usize, device: c_int, caller: usize) -> Result<Option<DeviceAddress>> {
    let space = openmp::check_device(device.into()).and_then(DeviceMemory::of).map(MemorySpace::Heap);
    let record = job::allocate_one(PROCESS.running()?, space, Owner::Program, bytes, Label::at_address(caller))?;
    // The result is null only if every PE has asked for 0 bytes.
    let is_empty = record.in_heap.is_some_and(|entry| entry.most_bytes == 0);
    if is_empty {
        job::free(&PROCESS, record.allocation, Owner::Program).map(|_| None)
    } else {
        Ok(Some(record.allocation))
    }
}

/// Frees a block of [`partition_malloc`], or any other symmetric block that is not a map's. Says whether `allocation` is one.
///
/// # Safety
/// If it is a live block, it is no longer used.
pub unsafe fn partition_free(allocation: DeviceAddress) -> Result<bool> {
    let Some(record) = job::free(&PROCESS, allocation, Owner::Program)? else { return Ok(false) };
    if !record.was_in_heap
        && !record.is_in_use
        && let Some(runtime) = openmp::runtime()
    {
        let memory = openmp::memory_of(record.device)?;
        // SAFETY: `serve_allocator` had it from the runtime's own allocator, and the caller has given it up.
        unsafe { runtime.original_free(allocation, memory) };
    }
    Ok(true)
}
