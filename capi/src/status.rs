//! The error mode, and the checks of arguments that several entry points share.

use std::ffi::{c_char, c_int};

use symmap::raw::status::{self, status};
use symmap::{Error, Result};

#[cold]
pub fn bad_constant(what: &str, value: c_int, family: &str) -> Error {
    Error::Argument(format!("{value} is not {what}. Use one of the {family} constants."))
}

/// Checks a pointer that a result is written through.
pub fn out<T>(pointer: *mut T, name: &str) -> Result<std::ptr::NonNull<T>> {
    std::ptr::NonNull::new(pointer)
        .ok_or_else(|| Error::Argument(format!("`{name}` is null. Pass a place for the result.")))
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_set_error_mode(mode: c_int) -> c_int {
    status(match mode {
        0 | 1 => {
            status::set_errors_return(mode == 1);
            Ok(())
        }
        _ => Err(bad_constant("an error mode", mode, "SYMMAP_ERRORS_")),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_last_error() -> *const c_char {
    status::last_error()
}
