//! Memory kinds.

use std::ffi::{c_int, c_void};

use symmap::raw::heap;

use crate::status::status;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_free(address: *mut c_void) -> c_int {
    if address.is_null() {
        return 0;
    }
    status(heap::started().ok_or(symmap::Error::NotStarted).and_then(|heap| heap.free(address as usize)))
}
