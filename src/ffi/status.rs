//! Turns the core's errors into what C sees: a negative status or a null pointer, and the text of `symmap_last_error`.
//!
//! An entry point treats an error in one of three ways:
//! - *Raise*: the job ends, unless the program has chosen `SYMMAP_ERRORS_RETURN`. This is for communication and
//!   collective calls, where an ignored failure would hang a peer or corrupt a result.
//! - *Record*: the call always returns, and keeps the text.
//! - *Print*: the call records the error and prints it, because its callers are known to ignore the status.

use std::ffi::{c_char, c_int};

use super::constants;
use crate::base::error::{Error, Result};
use crate::diag::report;
use crate::team::Team;

#[inline(always)]
pub fn symmap_set_error_mode(mode: c_int) -> c_int {
    or_record(constants::errors_return(mode).map(report::set_errors_return))
}

#[inline(always)]
pub fn symmap_last_error() -> *const c_char {
    report::last_error()
}

#[cold]
fn raise(function: &str, error: Error) -> c_int {
    report::raise_in(function, &error);
    error.code()
}

/// Returns 0, or raises the error as one of `function` and returns its code.
#[inline(always)]
pub(super) fn or_raise(function: &str, result: Result<()>) -> c_int {
    match result {
        Ok(()) => 0,
        Err(error) => raise(function, error),
    }
}

/// As [`or_raise`], for a collective call on `team`. Its first member prints an error that all have.
#[inline(always)]
pub(super) fn or_raise_on(team: &Team, function: &str, result: Result<()>) -> c_int {
    match result {
        Ok(()) => 0,
        Err(error) => {
            report::raise_among(function, &error, team.members.my_pe, team.members.n_pes);
            error.code()
        }
    }
}

/// The outcome of a call that makes a team or an exchange.
pub(super) struct Created {
    pub status: c_int,
    /// It is 0 after a failure, and where the call makes nothing on this PE.
    pub handle: usize,
}

impl Created {
    pub fn failure(status: c_int) -> Self {
        Self { status, handle: 0 }
    }
}

/// Returns the address, or raises the error as one of `function` and returns null.
pub(super) fn address_or_raise(function: &str, result: Result<usize>) -> usize {
    result.unwrap_or_else(|error| {
        raise(function, error);
        0
    })
}

/// Returns 0, or records the error and returns its code.
pub(super) fn or_record(result: Result<()>) -> c_int {
    value_or_record(result.map(|()| 0))
}

/// Returns the value, which is not negative, or records the error and returns its code.
pub(super) fn value_or_record(result: Result<c_int>) -> c_int {
    result.unwrap_or_else(|error| {
        report::record(&error);
        error.code()
    })
}

/// Returns the address, or records the error and returns null.
#[inline(always)]
pub(super) fn address_or_record(result: Result<usize>) -> usize {
    result.unwrap_or_else(|error| {
        report::record(&error);
        0
    })
}

/// Returns 0, or prints and records the error and returns its code.
pub(super) fn or_print(function: &str, result: Result<()>) -> c_int {
    if let Err(error) = &result {
        report::say_or_hold(format_args!("{function} failed: {error}"));
    }
    or_record(result)
}
