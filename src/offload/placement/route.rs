//! Sends each allocation and free of the OpenMP runtime to the right allocator, and records the block in the registry.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use super::allocator::{self, DeviceAllocator};
use super::construct::{Construct, ConstructKind, Frame, ProbeLog, RuntimeAllocation, with_frame};
use super::observer;
use super::reserve::report_null;
use crate::base::address::{ByteRange, DeviceAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::base::size::Size;
use crate::diag::label::Label;
use crate::diag::report::{self, Topic};
use crate::heap::registry::{Owner, Provenance, Record};
use crate::heap::{DeviceMemory, MemorySpace};
use crate::job::{self, PROCESS};
use crate::openmp::{self, OffloadRuntime};

/// Serves a device allocation of the runtime. `None` leaves it to the runtime's own allocator, and 0 is failure.
/// `memory` tells which memory the plugin is allocating in, and is called only during a probe.
#[inline]
pub fn allocate(bytes: usize, memory: impl FnOnce() -> Option<Memory>) -> Option<usize> {
    with_frame(|frame| {
        match frame {
            Some(Frame::Construct(construct)) => {
                let is_kernel = construct.kind == ConstructKind::Kernel;
                let has_program_allocator = matches!(construct.allocator, DeviceAllocator::Program(..));
                return (!is_kernel || has_program_allocator || construct.wants_plan())
                    .then(|| serve(construct, bytes).map_or(0, DeviceAddress::get));
            }
            Some(Frame::Probe(probe)) => probe.memory.set(memory()),
            Some(Frame::Bypass | Frame::Allocator(_)) => {}
            None => warn_of_stray(bytes),
        }
        None
    })
}

/// Allocates `bytes` for the runtime within `construct`, and records the buffer. `None` is failure.
fn serve(construct: &Construct, bytes: usize) -> Option<DeviceAddress> {
    let item = construct.plan.borrow_mut().take(bytes);
    let device = construct.device;
    let padding = item.as_ref().map_or(0, |item| item.padding(bytes));
    let reserved = item.as_ref().and_then(|item| item.reserved);
    let request = RuntimeAllocation { construct, item, bytes, provenance: Cell::new(Provenance::ProgramAllocator) };
    let from_runtime = |reason| (construct.runtime.own_allocate(bytes, construct.memory), reason);
    let mut deallocator = None;
    let (allocation, provenance) = match (reserved, construct.allocator) {
        (Some(reserved), _) => (Some(reserved.address - padding), Provenance::Heap),
        (None, DeviceAllocator::Runtime) => from_runtime(Provenance::NoAllocator),
        (None, DeviceAllocator::Heap) => match request.allocate_unreserved(bytes, Owner::Construct) {
            Ok(Ok(allocation)) => (Some(allocation), Provenance::Heap),
            Ok(Err(error)) => {
                construct.fail(&error);
                (None, Provenance::Heap)
            }
            Err(reason) => from_runtime(reason),
        },
        (None, DeviceAllocator::Program(allocate, free)) => {
            deallocator = Some(free);
            // SAFETY: whoever set it has promised that this is an allocator.
            let allocation = Frame::Allocator(&request).run(|| unsafe { allocate(bytes, device.0 as c_int) });
            (DeviceAddress::unless_null(allocation as usize), request.provenance.get())
        }
    };
    let Some(allocation) = allocation else {
        // The runtime would add its padding to the null and go on.
        if construct.allocator.is_set() && construct.kind != ConstructKind::Alloc {
            report::fatal(&Error::OutOfMemory(format!(
                "can't map {} on {device}: the allocator gave NULL for {}. Give it more memory, or map less.",
                request.label(),
                Size(bytes as u64)
            )));
        }
        return None;
    };

    let item = request.item.as_ref();
    let host = item.and_then(|item| item.host.start.non_null());
    let bytes = item.map_or(bytes, |item| item.host.len());
    let alignment = item.map_or(1, |item| item.alignment);
    let label = reserved.map_or_else(|| request.label(), |reserved| reserved.label);
    // This is where the runtime will put the item's first byte.
    let address = DeviceAddress::new((allocation.get() + alignment - 1) & !(alignment - 1)) + padding;
    let owner = Owner::Runtime;
    let record =
        Record { label, address, bytes, host, device, provenance, owner, allocation, deallocator, in_heap: None };
    // The heap has recorded its own blocks already.
    if provenance != Provenance::Heap {
        PROCESS.registry.insert([record]);
    }
    if host.is_some() {
        observer::tell(|observer| observer.mapped(record.host_range(), device));
    }
    if construct.kind != ConstructKind::Kernel && request.item.is_some() {
        let made = &mut construct.progress.borrow_mut().made;
        made.reserve(construct.plan.borrow().expected.saturating_sub(made.len()));
        made.push(record);
    }
    Some(allocation)
}

/// Serves a free of the runtime. `false` leaves it to the runtime's own deallocator.
pub fn free(allocation: DeviceAddress) -> bool {
    let record = match job::free(&PROCESS, allocation, Owner::Runtime) {
        Ok(Some(record)) => record,
        Ok(None) => {
            with_frame(|frame| {
                if let Some(Frame::Probe(probe)) = frame {
                    probe.freed.borrow_mut().push(allocation);
                }
            });
            return false;
        }
        Err(error) => {
            report::raise_in("omp_target_free", &error);
            return true;
        }
    };
    if let Some(host) = record.host {
        observer::tell(|observer| observer.unmapped(host.address(), record.device));
    }
    if let Some(free) = record.deallocator.filter(|_| !record.is_in_use) {
        // SAFETY: the block came from this function's allocator, and the runtime has given it up.
        unsafe { free(allocation.get() as *mut c_void, record.device.0 as c_int) };
    }
    record.deallocator.is_some() || record.was_in_heap || record.is_in_use
}

/// Whether [`free`] has anything to do for `allocation`.
#[allow(dead_code, reason = "only a build with a GPU back end calls it")]
pub fn handles_free_of(allocation: DeviceAddress) -> bool {
    PROCESS.registry.read().held_by_runtime(allocation).is_some()
        || PROCESS.started().is_some_and(|job| job.routes.segment_of(allocation).is_some())
        || with_frame(|frame| matches!(frame, Some(Frame::Probe(_))))
}

/// Whether the program may give `address` to `omp_target_free`. If it is the device copy of a live map, this raises an error:
/// the runtime would free it without a check.
pub fn may_target_free(address: DeviceAddress) -> bool {
    let mapped = PROCESS
        .registry
        .read()
        .held_by_runtime(address)
        .filter(|record| record.host.is_some())
        .map(|record| record.label);
    let Some(label) = mapped else { return true };
    let why = format!("{address:#x} is the device copy of {label}, which is still mapped. End its map instead.");
    report::raise_in("omp_target_free", &Error::Argument(why));
    false
}

/// Handles an allocation that the runtime makes outside any construct that the hook has wrapped.
#[cold]
fn warn_of_stray(bytes: usize) {
    PROCESS.registry.note_unknown_mapping();
    if allocator::is_any_set() && !openmp::runtime().is_some_and(OffloadRuntime::serves_another_model) {
        report::warn_once(
            Topic::StrayAllocation,
            format_args!(
                "the OpenMP runtime allocated {} of device memory outside any construct that symmap knows. \
                 The block is local. If it is one of your buffers, map it with target data or target enter data.",
                Size(bytes as u64)
            ),
        );
    }
}

/// Has the runtime allocate and free a block of `bytes`. Gives the memory that the block was in, if the hook saw both calls.
pub fn probe_hook(runtime: &dyn OffloadRuntime, device: DeviceId, bytes: usize) -> Option<Memory> {
    let probe = ProbeLog::default();
    let address = Frame::Probe(&probe).run(|| runtime.target_alloc(bytes, device))?;
    // Only a free that comes after the allocation counts.
    probe.freed.take();
    // SAFETY: the block is ours, or null.
    Frame::Probe(&probe).run(|| unsafe { runtime.target_free(address, device) });
    probe.memory.get().filter(|_| probe.freed.borrow().contains(&address))
}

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
    let allocation = runtime.own_allocate(bytes, memory);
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
        unsafe { runtime.own_free(allocation, memory) };
    }
    Ok(true)
}
