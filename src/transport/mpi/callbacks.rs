//! The callbacks of `MPI_Finalize`, which are the delete functions of the attributes on `MPI_COMM_SELF`.

use std::ffi::{c_int, c_void};

use mpi::ffi::{self, MPI_Comm};

use crate::base::error::Result;
use crate::sys::locks::Mutex;

/// The keys of the program's attributes, the newest last. MPI has no call that lists them.
static KEYS: Mutex<Vec<c_int>> = Mutex::new(Vec::new());

/// Has `MPI_Finalize` call `callback` while MPI still works, after the callbacks that the program sets from now on.
pub fn before_finalize(callback: fn()) -> Result<()> {
    unsafe extern "C" fn copy(
        _: MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        keep: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes a place for the flag.
        unsafe { keep.write(0) };
        0
    }

    unsafe extern "C" fn delete(_: MPI_Comm, _: c_int, callback: *mut c_void, _: *mut c_void) -> c_int {
        // SAFETY: the attribute's value is the function that was set below.
        unsafe { std::mem::transmute::<*mut c_void, fn()>(callback)() };
        0
    }

    let mut key = 0;
    // SAFETY: MPI is running, and the callbacks have the standard's signatures.
    unsafe { call!(MPI_Comm_create_keyval(Some(copy), Some(delete), &mut key, std::ptr::null_mut())) }?;
    // SAFETY: as above. The attributes of this communicator are the first thing that the finalize deletes.
    unsafe { call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, callback as *mut c_void)) }?;
    // A profiler may have passed that call on to symmap's wrapper, which then took the key for one of the program's.
    KEYS.lock().retain(|&noted| noted != key);
    Ok(())
}

/// Notes that the program has set the attribute `key` on `communicator`.
pub fn note(communicator: MPI_Comm, key: c_int) {
    // SAFETY: this is a constant.
    if communicator == unsafe { ffi::RSMPI_COMM_SELF } {
        let mut keys = KEYS.lock();
        keys.retain(|&noted| noted != key);
        keys.push(key);
    }
}

/// Runs the program's callbacks as `MPI_Finalize` would, for a finalize that is put off. MPI must be running.
pub fn run_now() {
    // The lock is released before each callback, which may set another attribute.
    let newest = || KEYS.lock().pop();
    while let Some(key) = newest() {
        // SAFETY: MPI is running. An attribute that the program has deleted meanwhile only gives an error code.
        unsafe { ffi::MPI_Comm_set_errhandler(ffi::RSMPI_COMM_SELF, ffi::RSMPI_ERRORS_RETURN) };
        // SAFETY: as above.
        unsafe { ffi::MPI_Comm_delete_attr(ffi::RSMPI_COMM_SELF, key) };
    }
}
