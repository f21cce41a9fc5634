//! The entry points that are for the Fortran module alone, and not in `symmap.h`.

use std::ffi::{CStr, c_char, c_int};

use symmap::ffi::exchange::{self, Handle};
use symmap::ffi::fortran::{Array, Descriptor, Transfer, address_in_copy, describe};
use symmap::ffi::reference::{self, Words};
use symmap::ffi::status::checked;
use symmap::ffi::{Direction, arrays};

use crate::status::{entry_points, fill};

type Described = *const Descriptor;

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

/// Makes the local side of a transfer the copy that `copy` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_choose_copy_f(name: *const c_char, address: *mut usize, copy: c_int) -> c_int {
    // SAFETY: the module passes a constant C string, and the address that it has had described.
    let (function, address) = unsafe { (CStr::from_ptr(name).to_str().unwrap_or_default(), &mut *address) };
    checked(function, address_in_copy(*address, copy).map(|chosen| *address = chosen))
}

entry_points! {
    symmap_exchange_add_copy_f as "symmap_exchange_add"(
        x: *mut Handle, side: c_int, pe: c_int, tag: c_int, section: Described, copy: c_int
    ) = exchange::add_section(x, (side, pe, tag), Array(section, copy));
    symmap_exchange_add_indexed_copy_f as "symmap_exchange_add_indexed"(
        x: *mut Handle, side: c_int, pe: c_int, tag: c_int, array: Described, indices: Described, copy: c_int, indices_copy: c_int
    ) = exchange::add_elements(x, (side, pe, tag), Array(array, copy), Array(indices, indices_copy));
    symmap_allreduce_copy_f as "symmap_allreduce"(dest: Described, source: Described, op: c_int, dest_copy: c_int, copy: c_int) =
        arrays::allreduce(Array(dest, dest_copy), Array(source, copy), op);
    symmap_broadcast_copy_f as "symmap_broadcast"(data: Described, root: c_int, copy: c_int) =
        arrays::broadcast(Array(data, copy), root);
    symmap_allgather_copy_f as "symmap_allgather"(dest: Described, source: Described, dest_copy: c_int, copy: c_int) =
        arrays::allgather(Array(dest, dest_copy), Array(source, copy));
    symmap_alltoall_copy_f as "symmap_alltoall"(dest: Described, source: Described, dest_copy: c_int, copy: c_int) =
        arrays::alltoall(Array(dest, dest_copy), Array(source, copy));
    symmap_update_copy_f as "symmap_update"(
        table: Described, op: c_int, pes: Described, indices: Described, values: Described,
        dest_copy: c_int, copy: c_int, indices_copy: c_int
    ) = arrays::update(Array(table, dest_copy), op, Array(pes, indices_copy), Array(indices, indices_copy), Array(values, copy));
    symmap_ref_put_copy_f as "symmap_ref_put"(words: *const Words, offset: usize, source: Described, copy: c_int) =
        reference::transfer_array(Direction::Put, words, offset, Array(source, copy));
    symmap_ref_get_copy_f as "symmap_ref_get"(dest: Described, words: *const Words, offset: usize, copy: c_int) =
        reference::transfer_array(Direction::Get, words, offset, Array(dest, copy));
    symmap_signal_wait_any_f as "symmap_signal_wait_any"(signals: Described, cmp: c_int, value: u64, which: *mut usize) =
        fill(which, "which", || arrays::wait_any(signals, cmp, value));
}

/// Defines entry points that name no copy. They are part of the ABI: programs that were built with the module of 1.1 call them.
macro_rules! with_no_copy {
    ($($name:ident($($argument:ident: $type:ty),*) = $target:ident($($none:literal),*);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the arguments are passed on.
            unsafe { $target($($argument,)* $($none),*) }
        }
    )*};
}

with_no_copy! {
    symmap_exchange_add_f(x: *mut Handle, side: c_int, pe: c_int, tag: c_int, section: Described) =
        symmap_exchange_add_copy_f(0);
    symmap_exchange_add_indexed_f(x: *mut Handle, side: c_int, pe: c_int, tag: c_int, array: Described, indices: Described) =
        symmap_exchange_add_indexed_copy_f(0, 0);
    symmap_allreduce_f(dest: Described, source: Described, op: c_int) = symmap_allreduce_copy_f(0, 0);
    symmap_broadcast_f(data: Described, root: c_int) = symmap_broadcast_copy_f(0);
    symmap_allgather_f(dest: Described, source: Described) = symmap_allgather_copy_f(0, 0);
    symmap_alltoall_f(dest: Described, source: Described) = symmap_alltoall_copy_f(0, 0);
    symmap_update_f(table: Described, op: c_int, pes: Described, indices: Described, values: Described) =
        symmap_update_copy_f(0, 0, 0);
    symmap_ref_put_f(words: *const Words, offset: usize, source: Described) = symmap_ref_put_copy_f(0);
    symmap_ref_get_f(dest: Described, words: *const Words, offset: usize) = symmap_ref_get_copy_f(0);
}
