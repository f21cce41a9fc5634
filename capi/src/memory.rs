//! Memory kinds.

use std::ffi::{c_int, c_void};

use symmap::Error;
use symmap::ffi::status::{answer, pointer, status};
use symmap::ffi::{AllocateFn, FreeFn, memory};

/// A negative device is the default.
#[inline(always)]
fn device_or_default(device: c_int) -> Option<u32> {
    device.try_into().ok()
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_alloc(bytes: usize, kind: c_int, device: c_int) -> *mut c_void {
    pointer(memory::kind_numbered(kind).and_then(|kind| memory::allocate(bytes, kind, device_or_default(device))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_free(address: *mut c_void) -> c_int {
    // SAFETY: the header demands that the block is no longer used.
    status(unsafe { memory::free(address as usize) })
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_kind_of(address: *const c_void) -> c_int {
    answer(memory::kind_of(address as usize))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_register_kind(allocate: Option<AllocateFn>, free: Option<FreeFn>) -> c_int {
    answer(match allocate.zip(free) {
        // SAFETY: the header demands an allocator and its deallocator.
        Some((allocate, free)) => unsafe { symmap::memory::register(allocate, free) }.map(memory::number_of),
        None => Err(Error::Argument("a function is null. Pass both an allocator and a deallocator.".into())),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_pin(
    host: *mut c_void,
    bytes: usize,
    device: c_int,
    accessible: *mut *mut c_void,
) -> c_int {
    status(memory::pin(host as usize, bytes, device_or_default(device)).map(|address| {
        if !accessible.is_null() {
            // SAFETY: the header demands a place for the result, or null.
            unsafe { accessible.write(address as *mut c_void) };
        }
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_unpin(host: *mut c_void, device: c_int) -> c_int {
    status(memory::unpin(host as usize, device_or_default(device)))
}
