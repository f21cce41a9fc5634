//! Calls of MPI, with their error codes turned into symmap's errors.

use std::ffi::{CStr, c_int};

use mpi::ffi::{self, MPI_Comm};

use crate::base::error::{Error, Result};
use crate::transport::library_lock::{LibraryLock, ThreadLevel};
use crate::transport::mpi_library;
use crate::transport::point_to_point::LAST_TAG;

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

/// Refuses what is no intracommunicator.
///
/// # Safety
/// MPI is running, and `communicator` is null or valid.
pub unsafe fn check_intracommunicator(communicator: MPI_Comm) -> Result<()> {
    // SAFETY: as the caller promises.
    if unsafe { communicator == ffi::RSMPI_COMM_NULL || ask!(MPI_Comm_test_inter(communicator))? != 0 } {
        return Err(Error::Argument(
            "the communicator is MPI_COMM_NULL or an intercommunicator. Call this on the ranks of an intracommunicator \
             alone."
                .into(),
        ));
    }
    Ok(())
}

/// The thread level of the running MPI.
pub fn thread_level() -> Result<ThreadLevel> {
    // SAFETY: the caller has seen that MPI is running.
    Ok(unsafe { ThreadLevel::of(ask!(MPI_Query_thread())?, ffi::RSMPI_THREAD_SERIALIZED, ffi::RSMPI_THREAD_MULTIPLE) })
}

/// A guard for the calls of the running MPI, at its thread level.
pub fn new_serial() -> Result<LibraryLock> {
    Ok(LibraryLock::new(thread_level()?, "Start MPI with MPI_Init_thread and MPI_THREAD_SERIALIZED or more."))
}

/// Has MPI make progress, unless this thread may not enter it now. On a `communicator` of a single rank, MPICH makes none.
pub fn probe(library_lock: &LibraryLock, communicator: MPI_Comm) {
    let Some(_inside) = library_lock.try_enter() else { return };
    // symmap sends no message with this tag, so the probe has to poll the network.
    let tag = c_int::from(LAST_TAG) + 1;
    // SAFETY: the communicator is valid while the library's lock lets threads in.
    unsafe { ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag, communicator, &mut 0, ffi::RSMPI_STATUS_IGNORE) };
}

/// Asks the launcher to end every rank with a non-zero status.
pub fn abort() {
    if !mpi_library::has_ended() {
        // SAFETY: MPI is running.
        unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, 1) };
    }
}
