//! Errors as C sees them.

use std::ffi::c_int;

use crate::base::error::{Error, Result};
use crate::diag::report;
pub use crate::diag::report::{c_text, last_error, set_errors_return};

/// The status of a communication or collective call, whose failure ends the job unless errors return.
#[inline(always)]
pub fn checked(function: &str, result: Result<()>) -> c_int {
    #[cold]
    fn fail(function: &str, error: Error) -> c_int {
        report::raise_in(function, &error);
        error.code()
    }

    result.map_or_else(|error| fail(function, error), |()| 0)
}

/// The value or the status of a call that always returns.
pub fn answer(result: Result<c_int>) -> c_int {
    result.inspect_err(report::record).unwrap_or_else(|error| error.code())
}

pub fn status(result: Result<()>) -> c_int {
    answer(result.map(|()| 0))
}

/// The same, for a call whose callers ignore the result, so that its failure is printed too.
pub fn told(function: &str, result: Result<()>) -> c_int {
    status(result.inspect_err(|error| report::complain(format_args!("{function} failed: {error}"))))
}

/// The result of a call that always returns, and gives null for a failure.
#[inline(always)]
pub fn pointer(result: Result<usize>) -> *mut std::ffi::c_void {
    result.inspect_err(report::record).unwrap_or(0) as *mut _
}
