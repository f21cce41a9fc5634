//! The hook, and the proof of concept's allocator.

use std::ffi::{c_int, c_void};

use symmap::raw::heap::{self, partition};
use symmap::raw::offload::{self, AllocateFn, FreeFn};
use symmap::raw::report;
use symmap::{Error, Result};

use crate::status::status;

/// The proof of concept's programs ignore the result, and would go on with local maps, so this prints too.
fn told(function: &str, result: Result<()>) -> c_int {
    status(result.inspect_err(|error| report::complain(format_args!("{function} failed: {error}"))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_set_device_allocator(
    device: i64,
    allocate: Option<AllocateFn>,
    free: Option<FreeFn>,
) -> c_int {
    let has_ended = heap::started().is_some() && heap::if_running().is_none();
    let result = match allocate.zip(free) {
        // Its maps would all be local.
        Some((allocate, _)) if has_ended && allocate as usize == shmem_partition_malloc as *const () as usize => {
            Err(Error::Finalized)
        }
        // SAFETY: the header demands an allocator and its deallocator.
        Some((allocate, free)) => unsafe { offload::set_allocator(device, allocate, free) },
        None => Err(Error::Argument(
            "a function is null. Pass both an allocator and a deallocator, or call __tgt_reset_device_allocator."
                .into(),
        )),
    };
    told("__tgt_set_device_allocator", result)
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_reset_device_allocator(device: i64) -> c_int {
    told("__tgt_reset_device_allocator", offload::reset_allocator(device))
}

symmap::with_caller!(#[unsafe(no_mangle)] pub fn shmem_partition_malloc => partition::allocate);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmem_partition_free(address: *mut c_void, device: c_int) {
    // SAFETY: the header demands a block of `shmem_partition_malloc`.
    unsafe { partition::free(address, device) }
}

/// Reached only by a library that is opened later and brings libomptarget with it. It is the one entry point that
/// must be exported: the call comes before anything else can hook the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_register_lib(descriptor: *mut c_void) {
    // SAFETY: the argument is passed on.
    unsafe { offload::register_library(descriptor) }
}
