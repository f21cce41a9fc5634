//! Entry points behind the Fortran module's puts, gets and signals.
//!
//! For a put or a get, the module first has its two arrays described here, and then calls the C function with the
//! result.

use std::ffi::{CStr, c_char, c_int};

use super::descriptor::ArrayArgument;
use super::layout::Descriptor;
use super::transfer::{self, Transfer};
use crate::base::error::Error;
use crate::ffi::addresses::address_in_copy;
use crate::ffi::constants::{self, NO_COPY};
use crate::ffi::pointers::{write_optional, write_result};
use crate::ffi::reference::transfer_by_reference;
use crate::ffi::status;
use crate::job::PROCESS;
use crate::rma::by_address;
use crate::rma::reference::Words;
use crate::transport::Direction::{Get, Put};

/// The name of the module's procedure that is calling.
///
/// # Safety
/// `name` is a constant C string.
unsafe fn procedure_name(name: *const c_char) -> &'static str {
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default()
}

/// Checks the two arrays of a put or a get, and writes the arguments of the C function to `place`.
#[inline(always)]
pub unsafe fn symmap_describe_f(
    name: *const c_char,
    remote: *const Descriptor,
    local: *const Descriptor,
    place: *mut Transfer,
) -> c_int {
    // SAFETY: the arguments are passed on unchanged.
    unsafe { describe(name, remote, local, None, place) }
}

/// As [`symmap_describe_f`], and also checks that the remote array has a compatible shape on `pe`.
#[inline(always)]
pub unsafe fn symmap_describe_rows_f(
    name: *const c_char,
    remote: *const Descriptor,
    local: *const Descriptor,
    pe: c_int,
    place: *mut Transfer,
) -> c_int {
    // SAFETY: the arguments are passed on unchanged.
    unsafe { describe(name, remote, local, Some(pe), place) }
}

unsafe fn describe(
    name: *const c_char,
    remote: *const Descriptor,
    local: *const Descriptor,
    pe: Option<c_int>,
    place: *mut Transfer,
) -> c_int {
    // SAFETY: the module passes a constant C string.
    let procedure = unsafe { procedure_name(name) };
    // SAFETY: the compiler makes the descriptor.
    let remote = unsafe { ArrayArgument::new(remote, NO_COPY) };
    // SAFETY: the compiler makes the descriptor.
    let local = unsafe { ArrayArgument::new(local, NO_COPY) };
    let transfer = transfer::describe(procedure, remote, local, pe);
    // SAFETY: the module passes a place for the result.
    status::or_raise(procedure, unsafe { write_optional(place, transfer) })
}

/// Replaces `address`, the local side of a described transfer, by the address of the copy that `copy` names.
#[inline(always)]
pub unsafe fn symmap_choose_copy_f(name: *const c_char, address: *mut usize, copy: c_int) -> c_int {
    // SAFETY: the module passes a constant C string.
    let procedure = unsafe { procedure_name(name) };
    // SAFETY: the module passes a member of its own `transfer`.
    let address = unsafe { &mut *address };
    let result = address_in_copy(*address, copy).map(|chosen| *address = chosen);
    status::or_raise(procedure, result)
}

#[inline(always)]
pub unsafe fn symmap_ref_put_copy_f(
    words: *const Words,
    offset: usize,
    source: *const Descriptor,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let source = unsafe { ArrayArgument::new(source, copy) }.contiguous("source");
    // SAFETY: the module passes a reference, and the size is the array's own.
    let result =
        source.and_then(|source| unsafe { transfer_by_reference(Put, words, offset, source.address, source.bytes()) });
    status::or_raise("symmap_ref_put", result)
}

#[inline(always)]
pub unsafe fn symmap_ref_get_copy_f(dest: *const Descriptor, words: *const Words, offset: usize, copy: c_int) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let dest = unsafe { ArrayArgument::new(dest, copy) }.contiguous("dest");
    // SAFETY: the module passes a reference, and the size is the array's own.
    let result = dest.and_then(|dest| unsafe { transfer_by_reference(Get, words, offset, dest.address, dest.bytes()) });
    status::or_raise("symmap_ref_get", result)
}

/// The index in `which` counts from 1.
#[inline(always)]
pub unsafe fn symmap_signal_wait_any_f(signals: *const Descriptor, cmp: c_int, value: u64, which: *mut usize) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let signals = unsafe { ArrayArgument::new(signals, NO_COPY) };
    let wait = || {
        let signals = signals.contiguous("signals")?;
        if signals.element_bytes != size_of::<u64>() {
            return Err(Error::Argument(
                "`signals` has elements of another size than 8 bytes. Pass those of symmap_signal_alloc.".into(),
            ));
        }
        let index = by_address::wait_any(&PROCESS, signals.address, signals.count, constants::comparison(cmp)?, value)?;
        Ok(index + 1)
    };
    // SAFETY: the module passes a place for the index.
    status::or_raise("symmap_signal_wait_any", unsafe { write_result(which, "which", wait) })
}
