//! The start on an MPI communicator.

use std::ffi::c_int;

use symmap::ffi::job;
use symmap::ffi::status::checked;

#[cfg(feature = "mpi")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_init_comm(communicator: symmap::mpi::ffi::MPI_Comm) -> c_int {
    // SAFETY: the header demands a communicator.
    checked("symmap_init_comm", unsafe { job::init_comm(communicator, true) }.map(drop))
}

/// It is in every build, because the Fortran module refers to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_init_comm_f(handle: c_int) -> c_int {
    // SAFETY: the header demands a communicator's handle.
    checked("symmap_init_comm", unsafe { job::init_fortran_comm(handle) }.map(drop))
}
