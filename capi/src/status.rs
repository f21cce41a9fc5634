//! Errors as C sees them.

use std::ffi::{c_char, c_int};

use symmap::raw::report;
use symmap::{Error, Result};

fn code(error: &Error) -> c_int {
    match error {
        Error::Argument(_) => -1,
        Error::NotStarted => -2,
        Error::Finalized => -3,
        Error::NoSuchPe { .. } => -4,
        Error::NotMapped(_) => -5,
        Error::NotSymmetric(_) => -6,
        Error::Freed(_) => -7,
        Error::OutOfBounds { .. } => -8,
        Error::Overflow(_) => -9,
        Error::HeapFull { .. } => -10,
        Error::Disagreement(_) => -11,
        Error::Collective(_) => -12,
        Error::Setting(_) => -13,
        Error::Offload(_) => -14,
        Error::Unsupported(_) => -16,
        Error::OutOfMemory(_) => -17,
        _ => -15,
    }
}

/// The status of a communication or collective call, whose failure ends the job unless errors return.
#[inline(always)]
pub fn checked(function: &'static str, result: Result<()>) -> c_int {
    #[cold]
    fn fail(function: &str, error: Error) -> c_int {
        report::raise_in(function, &error);
        code(&error)
    }

    result.map_or_else(|error| fail(function, error), |()| 0)
}

/// The value or the status of a call that always returns.
pub fn answer(result: Result<c_int>) -> c_int {
    result.unwrap_or_else(|error| {
        report::record(&error);
        code(&error)
    })
}

pub fn status(result: Result<()>) -> c_int {
    answer(result.map(|()| 0))
}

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
            report::set_errors_return(mode == 1);
            Ok(())
        }
        _ => Err(bad_constant("an error mode", mode, "SYMMAP_ERRORS_")),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_last_error() -> *const c_char {
    report::last_error()
}
