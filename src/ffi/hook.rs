//! Entry points that set the allocator behind OpenMP's maps, and the symmetric heap as such an allocator.

use std::ffi::{c_int, c_void};

use super::memory::free_symmetric_block;
use super::status;
use crate::base::error::{Error, Result};
use crate::job::PROCESS;
use crate::offload;
use crate::offload::placement::allocator::DeviceAllocator;
use crate::offload::placement::partition;
use crate::openmp::{AllocateFn, FreeFn};
use crate::sys::loader::Caller;

/// The addresses of the exported `shmem_partition_malloc` and `shmem_partition_free`. Only the crate that exports them
/// knows these.
pub struct HeapFunctions {
    pub allocate: usize,
    pub free: usize,
}

#[inline(always)]
pub unsafe fn __tgt_set_device_allocator(
    device: i64,
    allocate: Option<AllocateFn>,
    free: Option<FreeFn>,
    heap_functions: HeapFunctions,
) -> c_int {
    let allocator = identify_allocator(allocate, free, heap_functions);
    status::or_print("__tgt_set_device_allocator", allocator.and_then(|chosen| offload::set_allocator(device, chosen)))
}

/// Tells whether a pair of C functions is the symmetric heap's, or the program's own.
fn identify_allocator(
    allocate: Option<AllocateFn>,
    free: Option<FreeFn>,
    heap_functions: HeapFunctions,
) -> Result<DeviceAllocator> {
    let Some((allocate, free)) = allocate.zip(free) else {
        return Err(Error::Argument(
            "a function is null. Pass both an allocator and a deallocator, or call __tgt_reset_device_allocator."
                .into(),
        ));
    };
    let allocates_from_heap = allocate as usize == heap_functions.allocate;
    // After the finalize, the heap's allocator would make every map local without a word.
    if allocates_from_heap && PROCESS.running().is_err_and(|error| error == Error::Finalized) {
        return Err(Error::Finalized);
    }
    if allocates_from_heap && free as usize == heap_functions.free {
        return Ok(DeviceAllocator::Heap);
    }
    Ok(DeviceAllocator::Program(allocate, free))
}

#[inline(always)]
pub fn __tgt_reset_device_allocator(device: i64) -> c_int {
    status::or_print("__tgt_reset_device_allocator", offload::set_allocator(device, DeviceAllocator::Runtime))
}

/// The core reports this call's errors itself, as it does for a map.
pub extern "C" fn shmem_partition_malloc(bytes: usize, device: c_int, caller: Caller) -> usize {
    partition::partition_malloc(bytes, device, caller.address())
}

#[inline(always)]
pub unsafe fn shmem_partition_free(address: usize, _device: c_int) {
    // SAFETY: the header requires a block of `shmem_partition_malloc` that is no longer used.
    status::or_raise("shmem_partition_free", unsafe { free_symmetric_block(address) });
}

/// Called by a library that the program opens later, and that brings libomptarget with it.
///
/// symmap hooks libomptarget's other functions by rewriting their callers' imports. This one must be exported, because
/// the new library calls it before symmap can know that the library is there.
#[inline(always)]
pub unsafe fn __tgt_register_lib(descriptor: *mut c_void) {
    // SAFETY: the argument is passed on unchanged.
    unsafe { offload::register_library(descriptor) }
}
