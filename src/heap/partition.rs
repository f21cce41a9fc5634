//! The allocator that symmap registers with the hook. It decides what is symmetric.

use std::ffi::{c_int, c_void};

use super::{Place, Wanted};
use crate::error::{Error, Result};
use crate::ids::DeviceId;
use crate::loader::Caller;
use crate::offload::{self, AllocateFn, Label, Placement, Request};
use crate::report;

crate::with_caller!(fn allocate_shim => allocate);

/// Makes this pair the allocator of every device. `needs_device` is as for `attach_to_all_devices`.
pub fn attach(needs_device: bool) -> Result<()> {
    // SAFETY: the shim takes the arguments of its target, less the caller.
    let allocate = unsafe { std::mem::transmute::<unsafe extern "C" fn(), AllocateFn>(allocate_shim) };
    // SAFETY: these two are an allocator of each device's memory.
    unsafe { offload::attach_to_all_devices(allocate, free, needs_device) }
}

/// `shmem_partition_malloc`.
pub extern "C" fn allocate(bytes: usize, device: c_int, caller: Caller) -> *mut c_void {
    offload::with_request(|request| {
        let result = match request {
            Some(request) => serve(request, bytes),
            None => allocate_directly(bytes, device, caller),
        };
        result.unwrap_or_else(|error| {
            if request.is_some_and(Request::is_map) {
                report::fatal(&error);
            }
            // As with `shmem_malloc`, a full heap gives null. Few programs check for it, so it gets a message too.
            if matches!(error, Error::HeapFull { .. }) && !report::errors_return() {
                report::say_for_all(format_args!("warning: {error}"));
                report::record(&error);
            } else {
                report::raise_in("shmem_partition_malloc", &error);
            }
            0
        }) as *mut c_void
    })
}

fn serve(request: &Request, bytes: usize) -> Result<usize> {
    if let Some(address) = request.take_reserved(bytes) {
        return Ok(address);
    }
    if let Some(reason) = request.local_reason() {
        return Ok(request.allocate_own(bytes, reason));
    }
    let heap = match super::running() {
        // A destructor may still map, and symmap can no longer communicate.
        Err(Error::Finalized) => return Ok(request.allocate_own(bytes, Placement::NoAllocator)),
        heap => heap?,
    };
    let names = || request.describe_list();
    let mut following = request.following(bytes);
    let wanted = Wanted {
        place: place_of(request.device()),
        layout: request.layout(bytes),
        label: request.label(),
        list: request.is_map().then(|| (request.list_digest(), &names as _)),
        following: &mut following,
    };
    let address = heap.allocate(wanted)?.address;
    request.reserve(&following, |unused| drop(super::started().map(|heap| heap.free(unused))));
    Ok(request.with_slack(address, bytes))
}

fn allocate_directly(bytes: usize, device: c_int, caller: Caller) -> Result<usize> {
    let heap = super::running()?;
    let place = offload::check_device(device.into()).and_then(place_of);
    let allocation = heap.allocate(Wanted::direct(place, bytes, Label::at_address(caller.address())))?;
    if allocation.most_bytes == 0 { heap.free(allocation.address).map(|()| 0) } else { Ok(allocation.address) }
}

pub fn place_of(device: DeviceId) -> Result<Place> {
    offload::memory_of(device).map(|memory| Place::Heap(memory, Some(device)))
}

/// `shmem_partition_free`.
///
/// # Safety
/// `address` is null, or came from [`allocate`] for `device` and is no longer used.
pub unsafe extern "C" fn free(address: *mut c_void, device: c_int) {
    let address = address as usize;
    let result = match super::started() {
        _ if address == 0 => Ok(()),
        _ if offload::is_freeing_own() => {
            // SAFETY: the hook made this block with the runtime's own allocator, and the runtime has given it up.
            unsafe { offload::free_own(address, DeviceId(device as u32)) };
            Ok(())
        }
        Some(heap) if heap.owns(address) => heap.free(address),
        _ => Err(Error::Argument(format!(
            "shmem_partition_free was given {address:#x}, which didn't come from shmem_partition_malloc."
        ))),
    };
    if let Err(error) = result {
        report::raise_in("shmem_partition_free", &error);
    }
}
