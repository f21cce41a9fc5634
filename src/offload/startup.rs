//! Finds and hooks the OpenMP runtime: as the process loads, and again when the program *attaches*, which is when it starts symmap
//! or sets an allocator.

use super::placement::allocator::{self, DeviceAllocator};
use super::placement::{Frame, threads};
use super::{gnu, llvm, vendors};
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::size::Size;
use crate::openmp::{self, MAX_DEVICES, OffloadRuntime};
use crate::sys::loader::{self, Object};

/// Hooks the runtime before its devices start. It may run before the C library's constructor, and more than once.
pub extern "C" fn start_early() {
    if loader::is_live_copy() {
        // A failure is kept, and reported when the program attaches.
        let _ = llvm::install();
        let _ = gnu::install();
    }
}

/// Runs before the constructors with which the compiler registers device images in the same object.
#[used]
#[unsafe(link_section = ".init_array.00090")]
static START_EARLY: extern "C" fn() = start_early;

/// Hooks what has been loaded since the start. libomptarget comes first: many programs have libgomp only for a BLAS.
fn install() -> Result<()> {
    loader::check_live_copy()?;
    if !gnu::is_adopted() {
        llvm::install()?;
    }
    if openmp::runtime().is_none() {
        gnu::install()?;
        gnu::adopt_if_used();
    }
    Ok(())
}

fn find_runtime() -> Result<&'static dyn OffloadRuntime> {
    install()?;
    openmp::runtime().ok_or_else(|| vendors::unsupported_runtime().unwrap_or_else(openmp::no_device))
}

/// Makes the heap the allocator of every device, also of those that appear later, and probes the hook on the default device.
///
/// With `needs_device`, it is an error to have an OpenMP runtime but no device. A process with no runtime passes, since it has
/// no maps to miss and may open its kernels later. So does one that has libgomp, but no code that offloads through it.
pub fn attach_heap(needs_device: bool) -> Result<()> {
    install()?;
    if openmp::device_count() > 0 {
        // The program may have made the host its default device, and name another in each construct.
        openmp::memory_of(openmp::default_device().or_else(|_| openmp::check_device(0))?)?;
    } else if let Some(error) = vendors::unsupported_runtime().filter(|_| needs_device) {
        return Err(error);
    } else if needs_device && (gnu::is_adopted() || Object::defining(c"__kmpc_fork_call").is_some()) {
        return Err(openmp::no_device());
    }
    threads::attach();
    allocator::set(0..MAX_DEVICES, DeviceAllocator::Heap);
    Ok(())
}

/// Makes sure that the registry hears of the program's maps, and changes none of them. It starts no device.
#[cfg(feature = "mpi")]
pub fn follow_maps() -> Result<()> {
    install()?;
    // If the runtime has started before symmap was loaded, this query has the registry expect maps that it has not seen.
    if openmp::device_count() > 0 || vendors::is_only_from_mkl() {
        return Ok(());
    }
    // The address of an array that such a runtime has mapped would be taken for the host's copy.
    vendors::unsupported_runtime().map_or(Ok(()), Err)
}

/// Sends the device's allocations to `chosen` from now on. The first thread to set one is the attaching thread.
pub fn set_allocator(device_number: i64, chosen: DeviceAllocator) -> Result<()> {
    find_runtime()?;
    let device = openmp::check_device(device_number)?;
    if chosen.is_set() {
        openmp::memory_of(device)?;
        threads::attach_if_first();
    }
    allocator::set(device.0 as usize..device.0 as usize + 1, chosen);
    Ok(())
}

/// Allocates memory of an offload device that involves no other PE, whichever allocator is set.
pub fn allocate_local(bytes: usize, device: DeviceId) -> Result<usize> {
    let runtime = find_runtime()?;
    match Frame::Bypass.run(|| runtime.target_alloc(bytes, device)) {
        None => Err(Error::OutOfMemory(format!("{device} has no free block of {}.", Size(bytes as u64)))),
        Some(address) => Ok(address.get()),
    }
}

/// Frees a block of [`allocate_local`].
///
/// # Safety
/// `address` is a block of [`allocate_local`] on `device`, and is no longer used.
pub unsafe fn free_local(address: usize, device: DeviceId) {
    if let Some(runtime) = openmp::runtime() {
        // SAFETY: the caller's promise is what `target_free` asks.
        unsafe { runtime.target_free(DeviceAddress::new(address), device) };
    }
}
