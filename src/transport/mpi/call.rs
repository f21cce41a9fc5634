//! Calls of MPI, with their error codes turned into symmap's errors.

use std::ffi::{CStr, c_int};

use mpi::ffi::{self, MPI_Comm};

use crate::base::error::{Error, Result};

/// Calls an MPI function, and checks its result.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => { $crate::transport::mpi::call::check(stringify!($function), ffi::$function($($argument),*)) };
}

/// Calls an MPI function whose last argument is its one result.
macro_rules! ask {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = std::mem::MaybeUninit::zeroed();
        call!($function($($argument,)* result.as_mut_ptr())).map(|()| result.assume_init())
    }};
}

/// Turns the `code` that `function` has returned into a result.
pub fn check(function: &str, code: c_int) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    let mut text = [0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1];
    // SAFETY: the call writes at most `MPI_MAX_ERROR_STRING` bytes, and one `int`.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut 0) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Err(Error::Library(format!("{function} failed: {}.", text.lines().next().unwrap_or_default())))
}

/// Whether `holds` is true on every rank of `communicator`, which is one of symmap's own. Collective.
pub fn holds_on_all(communicator: MPI_Comm, holds: bool) -> Result<bool> {
    let ours = c_int::from(holds);
    let mut all = 0;
    let from = (&raw const ours).cast();
    let to = (&raw mut all).cast();
    // SAFETY: both sides are one `int`.
    let code = unsafe { ffi::MPI_Allreduce(from, to, 1, ffi::RSMPI_INT32_T, ffi::RSMPI_MIN, communicator) };
    check("MPI_Allreduce", code).map(|()| all == 1)
}
