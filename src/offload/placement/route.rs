//! Sends each allocation and free of the OpenMP runtime to the right allocator, and records the block in the registry.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use super::allocator::{self, DeviceAllocator};
use super::construct::{Construct, ConstructKind, Frame, ProbeLog, RuntimeAllocation, with_frame};
use super::observer;
use crate::base::address::{ByteRange, DeviceAddress};
use crate::base::error::Error;
use crate::base::ids::{DeviceId, Memory};
use crate::base::size::Size;
use crate::diag::report::{self, Topic};
use crate::heap::registry::{Owner, Provenance, Record};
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
                    .then(|| allocate_for_item(construct, bytes).map_or(0, DeviceAddress::get));
            }
            Some(Frame::Probe(probe)) => probe.memory.set(memory()),
            Some(Frame::Bypass | Frame::Allocator(_)) => {}
            None => warn_of_allocation_outside_constructs(bytes),
        }
        None
    })
}

/// Allocates `bytes` for the runtime within `construct`, and records the buffer. `None` is failure.
fn allocate_for_item(construct: &Construct, bytes: usize) -> Option<DeviceAddress> {
    let item = construct.plan.borrow_mut().take(bytes);
    let device = construct.device;
    let padding = item.as_ref().map_or(0, |item| item.padding(bytes));
    let reserved = item.as_ref().and_then(|item| item.reserved);
    let request = RuntimeAllocation { construct, item, bytes, provenance: Cell::new(Provenance::ProgramAllocator) };
    let from_runtime = |reason| (construct.runtime.original_allocate(bytes, construct.memory), reason);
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
        || PROCESS.started().is_some_and(|job| job.segments.segment_of(allocation).is_some())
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
fn warn_of_allocation_outside_constructs(bytes: usize) {
    PROCESS.registry.note_unknown_mapping();
    if allocator::is_any_set() && !openmp::runtime().is_some_and(OffloadRuntime::has_started_openacc) {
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
