//! Catches the allocations of libomptarget's CUDA plugin.
//!
//! The plugin calls the driver through a table of addresses in its writable data. symmap puts its own functions in the
//! places of `cuMemAlloc_v2` and `cuMemFree_v2`.

use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::base::address::DeviceAddress;
use crate::base::error::Error;
use crate::base::ids::Memory;
use crate::device::{self, LARGEST_SMALL_BLOCK, Location, Scratch};
use crate::diag::report;
use crate::job::{self, PROCESS};
use crate::offload::placement::route;
use crate::sys::loader::Object;
use crate::sys::locks::Mutex;

// The driver's results that the plugin gets from symmap.
const SUCCESS: c_int = 0;
const OUT_OF_MEMORY: c_int = 2;
const UNKNOWN_ERROR: c_int = 999;

crate::sys::loader::originals! {
    static MEM_ALLOC = c"cuMemAlloc_v2": fn(*mut usize, usize) -> c_int;
    static MEM_FREE = c"cuMemFree_v2": fn(usize) -> c_int;
    static CURRENT_DEVICE = c"cuCtxGetDevice": fn(*mut c_int) -> c_int;
}

/// The small blocks that the plugin holds, by their addresses. They come from symmap's pool, since libomptarget's is off.
static SMALL_BLOCKS: Mutex<BTreeMap<usize, Scratch>> = Mutex::new(BTreeMap::new());

/// Redirects the plugin's two calls, if it has started. The caller then checks with an allocation that this has worked.
pub fn install(library: &Object) {
    let Some(driver) = Object::defining(c"cuMemAlloc_v2") else { return };
    if !(MEM_ALLOC.bind(&driver) && MEM_FREE.bind(&driver) && CURRENT_DEVICE.bind(&driver)) {
        return;
    }
    let redirect = |name, original: usize, replacement: usize| {
        // A plugin that was linked against the driver has GOT entries in place of the table.
        let _ = crate::sys::loader::rebind_imports(library, name, replacement);
        crate::sys::loader::swap_words(library, original, replacement);
    };
    // The free comes first, so that no block of symmap's can reach the driver's own.
    redirect(c"cuMemFree_v2", MEM_FREE.get() as usize, free as *const () as usize);
    redirect(c"cuMemAlloc_v2", MEM_ALLOC.get() as usize, allocate as *const () as usize);
}

/// The GPU that the plugin is allocating on: it makes its device's context current before it allocates.
fn current_ordinal() -> Option<u32> {
    let mut ordinal = 0;
    // SAFETY: the driver writes one `int`.
    (unsafe { CURRENT_DEVICE.get()(&mut ordinal) } == SUCCESS).then_some(ordinal as u32)
}

/// Takes the place of `cuMemAlloc_v2`.
unsafe extern "C" fn allocate(result: *mut usize, bytes: usize) -> c_int {
    let outcome = match route::allocate(bytes, || current_ordinal().map(Memory::Gpu)) {
        Some(0) => Err(OUT_OF_MEMORY),
        Some(address) => Ok(address),
        None => original_allocate(bytes),
    };
    match outcome {
        Ok(address) => {
            // SAFETY: the plugin passes a place for the address.
            unsafe { result.write(address) };
            SUCCESS
        }
        Err(code) => code,
    }
}

/// Takes the place of `cuMemFree_v2`.
unsafe extern "C" fn free(address: usize) -> c_int {
    // The stock runtime keeps smaller blocks in its pool, with no wait.
    job::wait_for_gpu_before_free(&PROCESS, DeviceAddress::new(address), LARGEST_SMALL_BLOCK);
    if route::free(DeviceAddress::new(address)) {
        return SUCCESS;
    }
    // SAFETY: the plugin has given the block up, and it came from neither the heap nor an allocator of the program's.
    unsafe { original_free(address) }
}

/// Allocates a block outside the heap, as the plugin would without symmap. The error is the driver's result.
///
/// Memory that lies idle in the pool is never the reason for a failure.
pub fn original_allocate(bytes: usize) -> Result<usize, c_int> {
    let outcome = try_allocate(bytes);
    if outcome != Err(OUT_OF_MEMORY) {
        return outcome;
    }
    let pool_released = current_ordinal().is_some_and(|ordinal| device::release_idle_blocks(ordinal, Location::Device));
    if pool_released { try_allocate(bytes) } else { outcome }
}

fn try_allocate(bytes: usize) -> Result<usize, c_int> {
    if (1..=LARGEST_SMALL_BLOCK).contains(&bytes)
        && let Some(ordinal) = current_ordinal()
    {
        return allocate_from_pool(ordinal, bytes);
    }
    let mut address = 0;
    // SAFETY: the driver writes one address.
    match unsafe { MEM_ALLOC.get()(&mut address, bytes) } {
        SUCCESS => Ok(address),
        code => Err(code),
    }
}

fn allocate_from_pool(ordinal: u32, bytes: usize) -> Result<usize, c_int> {
    match Scratch::new(ordinal, Location::Device, bytes) {
        Ok(block) => {
            let address = block.address;
            SMALL_BLOCKS.lock().insert(address, block);
            Ok(address)
        }
        Err(Error::OutOfMemory(_)) => Err(OUT_OF_MEMORY),
        Err(error) => {
            // The plugin reports the failure, but doesn't know the cause.
            report::say_or_hold(error);
            Err(UNKNOWN_ERROR)
        }
    }
}

/// Frees a block that is outside the heap, and gives the driver's result.
///
/// # Safety
/// `address` is a block of the driver's or of [`original_allocate`] that is no longer used.
pub unsafe fn original_free(address: usize) -> c_int {
    let small_block = SMALL_BLOCKS.lock().remove(&address);
    match small_block {
        // Dropping the block returns it to the pool.
        Some(_) => SUCCESS,
        // SAFETY: as the caller promises.
        None => unsafe { MEM_FREE.get()(address) },
    }
}
