//! Exchanges.

use std::ffi::c_int;

use symmap::ffi::exchange::{self, Handle};
use symmap::ffi::status::checked;

use crate::status::{entry_points, fill};

#[unsafe(no_mangle)]
pub extern "C" fn symmap_exchange_create() -> *mut Handle {
    let mut handle = std::ptr::null_mut();
    checked("symmap_exchange_create", exchange::create().map(|new| handle = new));
    handle
}

entry_points! {
    symmap_exchange_add(x: *mut Handle, side: c_int, pe: c_int, tag: c_int, first: usize, bytes: usize) =
        exchange::add(x, (side, pe, tag), first, bytes);
    symmap_exchange_add_block(
        x: *mut Handle, side: c_int, pe: c_int, tag: c_int, first: usize, element_bytes: usize,
        rank: c_int, counts: *const usize, strides: *const isize
    ) = exchange::add_block(x, (side, pe, tag), (first, element_bytes), (rank, counts, strides));
    symmap_exchange_add_indexed(
        x: *mut Handle, side: c_int, pe: c_int, tag: c_int, base: usize, element_bytes: usize,
        indices: *const i64, count: usize
    ) = exchange::add_indexed(x, (side, pe, tag), (base, element_bytes), (indices, count));
    symmap_exchange_commit(x: *mut Handle) = exchange::commit(x);
    symmap_exchange_start(x: *mut Handle) = exchange::start(x);
    symmap_exchange_test(x: *mut Handle, done: *mut c_int) = fill(done, "done", || exchange::test(x).map(c_int::from));
    symmap_exchange_wait(x: *mut Handle) = exchange::wait(x);
    symmap_exchange_free(x: *mut Handle) = exchange::free(x);
}
