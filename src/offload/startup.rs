//! Finding and hooking the OpenMP runtime: as the process loads, and again when the program attaches.

use super::allocator::{self, AllocateFn, FreeFn};
use super::device::{self, MAX_DEVICES, Runtime};
use super::{gnu, llvm};
use crate::error::Result;
use crate::loader::{self, Object};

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
    if device::runtime().is_none() {
        gnu::install()?;
        gnu::adopt_if_used();
    }
    Ok(())
}

pub(super) fn find_runtime() -> Result<&'static dyn Runtime> {
    install()?;
    device::runtime().ok_or_else(device::no_device)
}

/// Sets the allocator of every device, also of those that appear later, and proves it on the default device.
///
/// A process without any OpenMP runtime has no maps to miss, and may open its kernels later, so that is no error.
/// Nor is it in one that has libgomp, but no code that offloads through it.
///
/// # Safety
/// As for [`set_allocator`](super::set_allocator).
pub unsafe fn attach_to_all_devices(allocate: AllocateFn, free: FreeFn, needs_device: bool) -> Result<()> {
    install()?;
    if device::device_count() > 0 {
        // The program may have made the host its default device, and name another in each construct.
        device::memory_of(device::default_device().or_else(|_| device::check_device(0))?)?;
    } else if needs_device && (gnu::is_adopted() || Object::defining(c"__kmpc_fork_call").is_some()) {
        return Err(device::no_device());
    }
    super::scope::attach_this_thread();
    allocator::set_unchecked(0..MAX_DEVICES, allocate, free);
    Ok(())
}
