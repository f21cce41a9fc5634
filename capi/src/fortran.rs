//! The entry points that are for the Fortran module alone, and not in `symmap.h`.

use std::ffi::{CStr, c_char, c_int};

use symmap::raw::exchange::{self, Handle};
use symmap::raw::fortran::{Descriptor, Transfer, describe};
use symmap::raw::reference::{self, Words};
use symmap::raw::status::checked;
use symmap::raw::{Direction, arrays};

use crate::status::{entry_points, fill};

type Array = *const Descriptor;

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

entry_points! {
    symmap_exchange_add_f as "symmap_exchange_add"(x: *mut Handle, side: c_int, pe: c_int, tag: c_int, section: Array) =
        exchange::add_section(x, (side, pe, tag), section);
    symmap_exchange_add_indexed_f as "symmap_exchange_add_indexed"(
        x: *mut Handle, side: c_int, pe: c_int, tag: c_int, array: Array, indices: Array
    ) = exchange::add_elements(x, (side, pe, tag), array, indices);
    symmap_allreduce_f as "symmap_allreduce"(dest: Array, source: Array, op: c_int) = arrays::allreduce(dest, source, op);
    symmap_broadcast_f as "symmap_broadcast"(data: Array, root: c_int) = arrays::broadcast(data, root);
    symmap_allgather_f as "symmap_allgather"(dest: Array, source: Array) = arrays::allgather(dest, source);
    symmap_alltoall_f as "symmap_alltoall"(dest: Array, source: Array) = arrays::alltoall(dest, source);
    symmap_update_f as "symmap_update"(table: Array, op: c_int, pes: Array, indices: Array, values: Array) =
        arrays::update(table, op, pes, indices, values);
    symmap_ref_put_f as "symmap_ref_put"(words: *const Words, offset: usize, source: Array) =
        reference::transfer_array(Direction::Put, words, offset, source);
    symmap_ref_get_f as "symmap_ref_get"(dest: Array, words: *const Words, offset: usize) =
        reference::transfer_array(Direction::Get, words, offset, dest);
    symmap_signal_wait_any_f as "symmap_signal_wait_any"(signals: Array, cmp: c_int, value: u64, which: *mut usize) =
        fill(which, "which", || arrays::wait_any(signals, cmp, value));
}
