//! References.

use std::ffi::{c_int, c_void};

use symmap::ffi::Direction::{Get, Put};
use symmap::ffi::reference::{self, Words};

use crate::status::{entry_points, fill};

entry_points! {
    symmap_ref_of(buffer: *const c_void, place: *mut Words) = fill(place, "ref", || reference::of(buffer as usize));
    symmap_ref_put(words: *const Words, offset: usize, source: *const c_void, bytes: usize) =
        reference::transfer(Put, words, offset, source as usize, bytes);
    symmap_ref_get(dest: *mut c_void, words: *const Words, offset: usize, bytes: usize) =
        reference::transfer(Get, words, offset, dest as usize, bytes);
}
