//! The hook, and the proof of concept's allocator.

use std::ffi::{c_int, c_void};

use symmap::Error;
use symmap::ffi::status::{checked, told};
use symmap::ffi::{self, AllocateFn, FreeFn, memory};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_set_device_allocator(
    device: i64,
    allocate: Option<AllocateFn>,
    free: Option<FreeFn>,
) -> c_int {
    let heap = [shmem_partition_malloc as *const () as usize, shmem_partition_free as *const () as usize];
    let result = match allocate.zip(free) {
        // SAFETY: the header demands an allocator and its deallocator.
        Some(functions) => unsafe { memory::set_allocator(device, Some(functions), heap) },
        None => Err(Error::Argument(
            "a function is null. Pass both an allocator and a deallocator, or call __tgt_reset_device_allocator."
                .into(),
        )),
    };
    told("__tgt_set_device_allocator", result)
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_reset_device_allocator(device: i64) -> c_int {
    // SAFETY: there are no functions to vouch for.
    told("__tgt_reset_device_allocator", unsafe { memory::set_allocator(device, None, [0; 2]) })
}

symmap::with_caller!(#[unsafe(no_mangle)] pub fn shmem_partition_malloc => memory::partition_malloc);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmem_partition_free(address: *mut c_void, _: c_int) {
    // SAFETY: the header demands a block of `shmem_partition_malloc`.
    checked("shmem_partition_free", unsafe { memory::partition_free(address as usize) });
}

/// Reached only by a library that is opened later and brings libomptarget with it. It is the one entry point that
/// must be exported: the call comes before anything else can hook the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_register_lib(descriptor: *mut c_void) {
    // SAFETY: the argument is passed on.
    unsafe { ffi::register_library(descriptor) }
}
