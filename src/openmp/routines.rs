//! The standard routines of whichever OpenMP and OpenACC runtimes the process has. They need no hook.

use std::ffi::c_int;

use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::size::Size;
use crate::sys::loader::{self, Object, Original};

loader::originals! {
    static DEVICE_COUNT = c"omp_get_num_devices": fn() -> c_int;
    static DEFAULT_DEVICE = c"omp_get_default_device": fn() -> c_int;
    static INITIAL_DEVICE = c"omp_get_initial_device": fn() -> c_int;
    static IS_PRESENT = c"omp_target_is_present": fn(usize, c_int) -> c_int;
    static ALLOCATE = c"omp_target_alloc": fn(usize, c_int) -> usize;
    static FREE = c"omp_target_free": fn(usize, c_int);
    static COPY = c"omp_target_memcpy": fn(usize, usize, usize, usize, usize, c_int, c_int) -> c_int;
    static MAPPED_ADDRESS = c"omp_get_mapped_ptr": fn(usize, c_int) -> usize;
    static DEVICE_OF_ADDRESS = c"ompx_get_device_from_ptr": fn(usize) -> c_int;
    static ALLOCATE_ON_HOST = c"llvm_omp_target_alloc_host": fn(usize, c_int) -> usize;
    static FREE_ON_HOST = c"llvm_omp_target_free_host": fn(usize, c_int);
    static OPENACC_ADDRESS = c"acc_deviceptr": fn(usize) -> usize;
}

pub fn is_libgomp(object: &Object) -> bool {
    object.soname().is_some_and(|name| name.to_bytes().starts_with(b"libgomp.so"))
}

/// Looks the routines up in a runtime's main `library`, and then in the others. Says whether those of OpenMP 4.5 are all there.
pub fn bind(library: Object) -> bool {
    fn bind_one<F: Copy>(routine: &Original<F>, libraries: &[Object]) -> bool {
        libraries.iter().any(|library| routine.bind(library))
    }
    // Many programs have a libgomp too, only for a library's threads.
    let others = loader::objects_where(|other| !is_libgomp(other) && !is_libgomp(&library));
    let libraries = &[vec![library], others].concat();
    let is_complete = bind_one(&IS_PRESENT, libraries)
        && bind_one(&DEVICE_COUNT, libraries)
        && bind_one(&DEFAULT_DEVICE, libraries)
        && bind_one(&INITIAL_DEVICE, libraries)
        && bind_one(&ALLOCATE, libraries)
        && bind_one(&FREE, libraries)
        && bind_one(&COPY, libraries);
    // These are newer, or a vendor's. They must come from the library that keeps the maps.
    let offloading: Vec<_> =
        libraries.iter().copied().filter(|it| it.symbol(c"omp_target_is_present").is_some()).take(1).collect();
    bind_one(&MAPPED_ADDRESS, &offloading);
    bind_one(&DEVICE_OF_ADDRESS, &offloading);
    if bind_one(&FREE_ON_HOST, &offloading) {
        bind_one(&ALLOCATE_ON_HOST, &offloading);
    }
    is_complete
}

/// Has OpenACC's maps looked up in `library`.
pub fn bind_openacc(library: &Object) -> bool {
    OPENACC_ADDRESS.bind(library)
}

#[inline]
pub fn has_openacc() -> bool {
    OPENACC_ADDRESS.try_get().is_some()
}

/// The device copy that OpenACC has of `host`, on this thread's device.
pub fn openacc_address(host: HostAddress) -> Option<DeviceAddress> {
    // SAFETY: the address is only looked up.
    let address = unsafe { OPENACC_ADDRESS.try_get()?(host.get()) };
    // A device that shares the host's memory gives the address back.
    DeviceAddress::unless_null(address).filter(|_| address != host.get())
}

pub fn device_count() -> u32 {
    // SAFETY: the function has no precondition.
    DEVICE_COUNT.try_get().map_or(0, |count| unsafe { count() }.max(0) as u32)
}

/// Whether there may be a device, in a runtime that has only a part of the routines.
pub fn may_have_devices() -> bool {
    // With no device, number 0 is the host, where every address is present.
    let lacks_an_address = || IS_PRESENT.try_get().is_some() && !is_present(HostAddress::new(1), DeviceId(0));
    if DEVICE_COUNT.try_get().is_some() { device_count() > 0 } else { lacks_an_address() }
}

// The functions from here on may be called only if there is a device.

pub fn default_device() -> i64 {
    // SAFETY: the function has no precondition.
    unsafe { DEFAULT_DEVICE.get()() }.into()
}

pub fn is_present(host: HostAddress, device: DeviceId) -> bool {
    // SAFETY: the address is only looked up.
    unsafe { IS_PRESENT.get()(host.get(), device.0 as c_int) != 0 }
}

/// Whether the runtime has `omp_get_mapped_ptr`, which is of OpenMP 5.1.
pub fn tells_mapped_addresses() -> bool {
    MAPPED_ADDRESS.try_get().is_some()
}

pub fn mapped_address(host: HostAddress, device: DeviceId) -> Option<DeviceAddress> {
    // SAFETY: the address is only looked up.
    DeviceAddress::unless_null(unsafe { MAPPED_ADDRESS.try_get()?(host.get(), device.0 as c_int) })
}

/// The device that holds `address`, if the runtime is Intel's, which can tell.
pub fn device_of_address(address: usize) -> Option<DeviceId> {
    // SAFETY: the address is only looked up.
    let number = unsafe { DEVICE_OF_ADDRESS.try_get()?(address) };
    u32::try_from(number).ok().filter(|&number| number < device_count()).map(DeviceId)
}

pub fn no_room(bytes: usize, device: DeviceId) -> Error {
    Error::OutOfMemory(format!("{device} has no free block of {}.", Size(bytes as u64)))
}

fn block_or_error(address: usize, bytes: usize, device: DeviceId) -> Result<usize> {
    Some(address).filter(|&address| address != 0).ok_or_else(|| no_room(bytes, device))
}

pub fn allocate(bytes: usize, device: DeviceId) -> Result<usize> {
    // SAFETY: the function has no precondition.
    block_or_error(unsafe { ALLOCATE.get()(bytes, device.0 as c_int) }, bytes, device)
}

/// # Safety
/// `address` is a block of [`allocate`] on `device`, and is no longer used.
pub unsafe fn free(address: usize, device: DeviceId) {
    // SAFETY: as the caller promises.
    unsafe { FREE.get()(address, device.0 as c_int) }
}

/// Allocates host memory for copies to and from `device`. It is page-locked where the runtime has a routine for that.
pub fn allocate_on_host(bytes: usize, device: DeviceId) -> Result<usize> {
    // SAFETY: neither function has a precondition.
    let address = unsafe {
        ALLOCATE_ON_HOST.try_get().map_or_else(|| libc::malloc(bytes) as usize, |it| it(bytes, device.0 as c_int))
    };
    block_or_error(address, bytes, device)
}

/// # Safety
/// `address` is a block of [`allocate_on_host`] for `device`, and is no longer used.
pub unsafe fn free_on_host(address: usize, device: DeviceId) {
    // SAFETY: as the caller promises.
    unsafe {
        match ALLOCATE_ON_HOST.try_get() {
            Some(_) => FREE_ON_HOST.get()(address, device.0 as c_int),
            None => libc::free(address as *mut _),
        }
    }
}

/// Which way a copy goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Towards {
    Host,
    Device,
}

/// Copies between the host's memory and that of `device`, and returns when that is done.
///
/// # Safety
/// Both sides have so many `bytes`.
pub unsafe fn copy(towards: Towards, on_host: usize, on_device: usize, bytes: usize, device: DeviceId) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    // SAFETY: the function has no precondition.
    let host = (on_host, unsafe { INITIAL_DEVICE.get()() });
    let other = (on_device, device.0 as c_int);
    let ((to, to_device), (from, from_device)) = if towards == Towards::Host { (host, other) } else { (other, host) };
    // SAFETY: as the caller promises.
    match unsafe { COPY.get()(to, from, bytes, 0, 0, to_device, from_device) } {
        0 => Ok(()),
        status => Err(Error::Offload(format!(
            "omp_target_memcpy has failed with {status}, for {bytes} bytes at {on_device:#x} on {device}. Check that the array is \
             that long, and still mapped."
        ))),
    }
}
