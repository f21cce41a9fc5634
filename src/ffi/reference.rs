//! Entry points that make a reference to a buffer, and put and get through one.

use std::ffi::c_int;

use super::pointers::write_result;
use super::status;
use crate::base::error::{Error, Result};
use crate::job::PROCESS;
use crate::rma::reference::{self, Words};
use crate::transport::Direction::{self, Get, Put};

#[inline(always)]
pub unsafe fn symmap_ref_of(buffer: usize, place: *mut Words) -> c_int {
    // SAFETY: the header requires a place for the reference.
    status::or_raise("symmap_ref_of", unsafe {
        write_result(place, "ref", || reference::of(PROCESS.running()?, buffer))
    })
}

#[inline(always)]
pub unsafe fn symmap_ref_put(words: *const Words, offset: usize, source: usize, bytes: usize) -> c_int {
    // SAFETY: the header requires a reference, and that `source` can be read.
    status::or_raise("symmap_ref_put", unsafe { transfer_by_reference(Put, words, offset, source, bytes) })
}

#[inline(always)]
pub unsafe fn symmap_ref_get(dest: usize, words: *const Words, offset: usize, bytes: usize) -> c_int {
    // SAFETY: the header requires a reference, and that `dest` can be written.
    status::or_raise("symmap_ref_get", unsafe { transfer_by_reference(Get, words, offset, dest, bytes) })
}

/// Checks the pointer to a reference, and puts or gets through the reference.
///
/// # Safety
/// `words` is null or points to a reference. If `local` is plain memory, `bytes` of it can be read (put) or written
/// (get).
#[inline(always)]
pub(super) unsafe fn transfer_by_reference(
    direction: Direction,
    words: *const Words,
    offset: usize,
    local: usize,
    bytes: usize,
) -> Result<()> {
    // SAFETY: the caller vouches for `words`.
    let Some(words) = (unsafe { words.as_ref() }) else { return Err(null_reference()) };
    // SAFETY: the caller vouches for `local`.
    unsafe { reference::transfer(&PROCESS, direction, words, offset, local, bytes) }
}

#[cold]
fn null_reference() -> Error {
    Error::Argument("`ref` is null. Pass the address of a symmap_ref.".into())
}
