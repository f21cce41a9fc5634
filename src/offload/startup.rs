//! Finds and hooks the OpenMP runtime: as the process loads, and again when the program *attaches*, which is when it starts symmap
//! or sets an allocator.

use std::ffi::{c_char, c_int, c_void};

use super::placement::allocator::{self, DeviceAllocator};
use super::placement::{Frame, expect_untracked_maps, threads};
use super::{gnu, llvm, unhooked};
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::device::hsa;
use crate::openmp::{self, MAX_DEVICES, OffloadRuntime, routines};
use crate::settings::at_load;
use crate::sys::loader::{self, LoadCount, Object};
use crate::sys::locks::Mutex;

fn may_hook() -> bool {
    loader::is_live_copy() && !unhooked::is_hook_off()
}

/// Hooks the runtime before its devices start. It may run before the C library's constructor, and more than once.
///
/// # Safety
/// `environment` is null, or the process's environment, as the loader passes it to a constructor.
pub unsafe extern "C" fn start_early(_: c_int, _: usize, environment: *const *const c_char) {
    // SAFETY: as the caller promises.
    unsafe { at_load::read(environment) };
    if may_hook() {
        // A failure is kept, and reported when the program attaches.
        let _ = llvm::install();
        let _ = gnu::install();
    }
}

/// Runs before the constructors with which the compiler registers device images in the same object.
#[used]
#[unsafe(link_section = ".init_array.00090")]
static START_EARLY: unsafe extern "C" fn(c_int, usize, *const *const c_char) = start_early;

/// Has the effect of `__tgt_register_lib`, for a library that brings libomptarget into the process with it.
///
/// # Safety
/// As for that function.
pub unsafe fn register_library(descriptor: *mut c_void) {
    if may_hook() {
        // A failure is kept, and reported when the program attaches.
        let _ = llvm::install();
    }
    // If libomptarget is hooked, its symbol table names the wrapper in the live copy of symmap.
    let function = Object::named("libomptarget.so").and_then(|library| library.symbol(c"__tgt_register_lib"));
    if let Some(function) = function {
        // SAFETY: this is the signature of `__tgt_register_lib`.
        let function = unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(*mut c_void)>(function) };
        // SAFETY: as the caller promises.
        unsafe { function(descriptor) }
    }
}

/// Hooks or serves what has been loaded since the start. libomptarget comes first: many programs have libgomp only for a BLAS.
fn install() -> Result<()> {
    loader::check_live_copy()?;
    unhooked::register_openacc()?;
    if unhooked::is_unhooked() {
        return unhooked::register_openmp();
    }
    if !gnu::is_adopted() {
        llvm::install()?;
    }
    if openmp::runtime().is_none() {
        gnu::install()?;
        gnu::adopt_if_used();
    }
    Ok(())
}

/// Serves a runtime that a library has brought into the process since the last call, or that `address` turns out to be in the memory
/// of. Says whether that is the first with maps that the hook doesn't see.
pub fn follow_new_runtime(address: usize) -> Result<bool> {
    static LOADS: LoadCount = LoadCount::new();
    let had_any = openmp::has_unhooked_devices();
    if let Some(loads) = LOADS.if_changed().filter(|_| loader::is_live_copy()) {
        hsa::look_for_runtime();
        unhooked::register_openacc()?;
        if unhooked::is_unhooked() {
            unhooked::register_openmp()?;
        }
        LOADS.note_searched(loads);
    }
    if !had_any && address != 0 && hsa::device_allocation(address).is_some() {
        expect_untracked_maps();
    }
    Ok(!had_any && openmp::has_unhooked_devices())
}

/// Makes the offload devices available to a program that links no libomptarget, or brings no device image.
pub fn open_libomptarget() -> Result<()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    loader::check_live_copy()?;
    let _alone = ONE_AT_A_TIME.lock();
    llvm::load_libomptarget()?;
    install()?;
    llvm::start_plugins();
    Ok(())
}

fn find_runtime() -> Result<&'static dyn OffloadRuntime> {
    install()?;
    openmp::runtime().ok_or_else(openmp::no_device)
}

/// The device that the program most likely maps to. It may have made the host its default, and name another in each construct.
fn likely_device() -> Result<DeviceId> {
    openmp::default_device().or_else(|_| openmp::check_device(0))
}

/// Why the program's maps can't be symmetric, if it has devices and they can't.
pub fn why_maps_are_local() -> Option<&'static Error> {
    likely_device().ok().and_then(openmp::why_unhookable)
}

/// Checks that the program's maps can use the heap, by a probe of the hook on the default device.
///
/// A device that can't be hooked keeps its own allocator. With `needs_device`, it is an error to have an OpenMP runtime but no device.
/// A process with no runtime passes, since it has no maps to miss and may open its kernels later.
/// So does one that has libgomp, but no code that offloads through it.
pub fn check_for_heap(needs_device: bool) -> Result<()> {
    install()?;
    let has_openmp = || openmp::runtime().is_some() || Object::defining(c"__kmpc_fork_call").is_some();
    if why_maps_are_local().is_some() {
        expect_untracked_maps();
    } else if openmp::device_count() > 0 {
        openmp::memory_of(likely_device()?)?;
    } else if needs_device && has_openmp() && !routines::has_openacc() {
        return Err(openmp::no_device());
    }
    Ok(())
}

/// Makes the heap the allocator of every device, also of those that appear later, and this thread the attaching thread if there is
/// none yet. [`check_for_heap`] comes first.
pub fn attach_heap() {
    threads::attach_if_first();
    allocator::set(0..MAX_DEVICES, DeviceAllocator::Heap);
}

/// Makes sure that the registry hears of the program's maps, and changes none of them. It starts no device.
#[cfg(feature = "mpi")]
pub fn follow_maps() -> Result<()> {
    install()?;
    // If the runtime has started before symmap was loaded, this query has the registry expect maps that it has not seen.
    openmp::device_count();
    Ok(())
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
        None => Err(routines::no_room(bytes, device)),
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
