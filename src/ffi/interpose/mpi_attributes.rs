//! Wrappers of the calls that set attributes of communicators.
//!
//! A program asks for a callback in `MPI_Finalize` by setting an attribute of `MPI_COMM_SELF`. symmap may postpone the
//! real `MPI_Finalize`, so it records these attributes, and runs their callbacks when the program expects them.

use std::ffi::{c_int, c_void};

use mpi::ffi::MPI_Comm;

use crate::base::error::Result;
use crate::lifecycle;
use crate::sys::loader::{self, CallsBy, Object};
use crate::transport::mpi::callbacks;

loader::originals! {
    static SET = c"PMPI_Comm_set_attr": fn(MPI_Comm, c_int, *mut c_void) -> c_int;
    static SET_ALIAS = c"MPI_Comm_set_attr": fn(MPI_Comm, c_int, *mut c_void) -> c_int;
    static PUT = c"PMPI_Attr_put": fn(MPI_Comm, c_int, *mut c_void) -> c_int;
    static PUT_ALIAS = c"MPI_Attr_put": fn(MPI_Comm, c_int, *mut c_void) -> c_int;
}

pub fn install(library: &Object) -> Result<()> {
    let hooks = [SET.replaced_by(set), SET_ALIAS.replaced_by(set), PUT.replaced_by(set), PUT_ALIAS.replaced_by(set)];
    loader::interpose(library, &hooks, CallsBy::AllButOurselves)
}

unsafe extern "C" fn set(communicator: MPI_Comm, key: c_int, value: *mut c_void) -> c_int {
    // SAFETY: the arguments are passed on.
    let status = unsafe { SET.get()(communicator, key, value) };
    if status == 0 && !lifecycle::is_in_library() {
        callbacks::note(communicator, key);
    }
    status
}
