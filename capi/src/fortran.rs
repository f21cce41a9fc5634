//! The entry points that are for the Fortran module alone, and not in `symmap.h`.

use std::ffi::{CStr, c_char, c_int};

use symmap::raw::fortran::{Descriptor, Transfer, describe};
use symmap::raw::status::checked;

unsafe fn describe_to(
    name: *const c_char,
    arrays: [*const Descriptor; 2],
    pe: Option<c_int>,
    place: *mut Transfer,
) -> c_int {
    // SAFETY: the module passes a constant C string.
    let function = unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default();
    // SAFETY: the compiler makes whole descriptors.
    let transfer = unsafe { describe(function, arrays[0], arrays[1], pe) };
    // SAFETY: the module passes a place for the result.
    checked(function, transfer.map(|transfer| unsafe { place.write(transfer) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_describe_f(
    name: *const c_char,
    remote: *const Descriptor,
    local: *const Descriptor,
    place: *mut Transfer,
) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { describe_to(name, [remote, local], None, place) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_describe_rows_f(
    name: *const c_char,
    remote: *const Descriptor,
    local: *const Descriptor,
    pe: c_int,
    place: *mut Transfer,
) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { describe_to(name, [remote, local], Some(pe), place) }
}
