//! The way of each of the runtime's blocks to its allocator, and back.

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

/// Serves a device allocation of the runtime, in the `memory` that the plugin tells. `None` leaves it to the runtime's
/// own allocator; 0 is failure.
#[inline]
pub fn allocate(bytes: usize, memory: impl FnOnce() -> Option<Memory>) -> Option<usize> {
    with_frame(|frame| {
        match frame {
            Some(Frame::Construct(construct)) => {
                let is_wanted = construct.kind != ConstructKind::Kernel
                    || matches!(construct.allocator, DeviceAllocator::Program(..));
                return (is_wanted || construct.wants_plan())
                    .then(|| serve(construct, bytes).map_or(0, DeviceAddress::get));
            }
            Some(Frame::Probe(probe)) => probe.memory.set(memory()),
            Some(Frame::Bypass | Frame::Allocator(_)) => {}
            None => warn_of_stray(bytes),
        }
        None
    })
}

fn serve(construct: &Construct, bytes: usize) -> Option<DeviceAddress> {
    let (item, device) = (construct.plan.borrow_mut().take(bytes), construct.device);
    let padding = item.as_ref().map_or(0, |item| item.padding(bytes));
    let reserved = item.as_ref().and_then(|item| item.reserved);
    let request = RuntimeAllocation { construct, item, bytes, provenance: Cell::new(Provenance::ProgramAllocator) };
    let own = |reason| (construct.runtime.own_allocate(bytes, construct.memory), reason);
    let mut deallocator = None;
    let (allocation, provenance) = match (reserved, construct.allocator) {
        (Some((address, _)), _) => (Some(address - padding), Provenance::Heap),
        (None, DeviceAllocator::Runtime) => own(Provenance::NoAllocator),
        (None, DeviceAllocator::Heap) => match request.allocate_unreserved(bytes, Owner::Construct) {
            Ok(allocation) => (allocation.inspect_err(|error| construct.fail(error)).ok(), Provenance::Heap),
            Err(reason) => own(reason),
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

    let (host, bytes, alignment) = request
        .item
        .as_ref()
        .map_or((None, bytes, 1), |item| (item.host.start.non_null(), item.host.len(), item.alignment));
    let label = reserved.map_or_else(|| request.label(), |(_, label)| label);
    let address = DeviceAddress::new((allocation.get() + alignment - 1) & !(alignment - 1)) + padding;
    let owner = Owner::Runtime;
    let record =
        Record { label, address, bytes, host, device, provenance, owner, allocation, deallocator, in_heap: None };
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

/// Whether the program may give `address` to `omp_target_free`. The runtime would free a map's device copy under it.
pub fn may_target_free(address: DeviceAddress) -> bool {
    let mapped = PROCESS
        .registry
        .read()
        .held_by_runtime(address)
        .filter(|record| record.host.is_some())
        .map(|record| record.label);
    let why = |label: &Label| {
        format!("{address:#x} is the device copy of {label}, which is still mapped. End its map instead.")
    };
    mapped.inspect(|label| report::raise_in("omp_target_free", &Error::Argument(why(label)))).is_none()
}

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

/// Has the runtime allocate and free a block. Gives the memory that it was in, if the hook saw both.
pub fn probe_hook(runtime: &dyn OffloadRuntime, device: DeviceId, bytes: usize) -> Option<Memory> {
    let probe = ProbeLog::default();
    let address = Frame::Probe(&probe).run(|| runtime.target_alloc(bytes, device))?;
    probe.freed.take();
    // SAFETY: the block is ours, or null.
    Frame::Probe(&probe).run(|| unsafe { runtime.target_free(address, device) });
    probe.memory.get().filter(|_| probe.freed.borrow().contains(&address))
}

/// `shmem_partition_malloc`, called from `caller`. Inside an allocator of the program's, it serves that one's request.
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
    PROCESS.registry.insert(
        allocation
            .map(|allocation| Record::local(request.label(), allocation, bytes, device, provenance, Owner::Program)),
    );
    request.provenance.set(provenance);
    Ok(allocation)
}

fn allocate_directly(bytes: usize, device: c_int, caller: usize) -> Result<Option<DeviceAddress>> {
    let place = openmp::check_device(device.into()).and_then(DeviceMemory::of).map(MemorySpace::Heap);
    let record = job::allocate_one(PROCESS.running()?, place, Owner::Program, bytes, Label::at_address(caller))?;
    let is_empty = record.in_heap.is_some_and(|entry| entry.most_bytes == 0);
    if is_empty {
        job::free(&PROCESS, record.allocation, Owner::Program).map(|_| None)
    } else {
        Ok(Some(record.allocation))
    }
}

/// Frees a block of [`partition_malloc`], or any other symmetric one that is no map. Says whether `allocation` is one.
///
/// # Safety
/// If it is a live block, it is no longer used.
pub unsafe fn partition_free(allocation: DeviceAddress) -> Result<bool> {
    let Some(record) = job::free(&PROCESS, allocation, Owner::Program)? else { return Ok(false) };
    if let (false, Some(runtime)) = (record.was_in_heap || record.is_in_use, openmp::runtime()) {
        let memory = openmp::memory_of(record.device)?;
        // SAFETY: `serve_allocator` had it from the runtime's own allocator, and the caller has given it up.
        unsafe { runtime.own_free(allocation, memory) };
    }
    Ok(true)
}
