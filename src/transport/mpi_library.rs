//! The state of whichever MPI library is in the process. These calls are the same in every MPI's binary
//! interface, so they serve a build without the `mpi` feature too: an OpenSHMEM may start an MPI of its own.

use std::ffi::c_int;

use crate::loader::{Object, Original};

crate::loader::originals! {
    static INITIALIZED = c"PMPI_Initialized": fn(*mut c_int) -> c_int;
    static FINALIZED = c"PMPI_Finalized": fn(*mut c_int) -> c_int;
}

pub fn find() -> Option<Object> {
    Object::defining(c"PMPI_Init")
}

fn ask(query: &Original<unsafe extern "C" fn(*mut c_int) -> c_int>) -> bool {
    let mut answer = 0;
    if find().is_some_and(|library| query.bind(&library)) {
        // SAFETY: both queries may be called at any time, and write one `int`.
        unsafe { query.get()(&mut answer) };
    }
    answer != 0
}

pub fn is_running() -> bool {
    ask(&INITIALIZED) && !has_ended()
}

pub fn has_ended() -> bool {
    ask(&FINALIZED)
}
