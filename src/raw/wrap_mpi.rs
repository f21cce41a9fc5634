//! Wrappers of MPI's start and end, so that it can be started and ended in any order with symmap and OpenSHMEM.
//!
//! They wrap the `PMPI_` names too, which Fortran's `mpi_init` and `mpi_finalize` call.

use std::ffi::{c_char, c_int};

use crate::error::Result;
use crate::loader::{self, Reach};
use crate::transport::mpi_library;
use crate::{job, report};

type Arguments = *mut *mut *mut c_char;

loader::originals! {
    static INIT = c"PMPI_Init": fn(*mut c_int, Arguments) -> c_int;
    static INIT_THREAD = c"PMPI_Init_thread": fn(*mut c_int, Arguments, c_int, *mut c_int) -> c_int;
    static FINALIZE = c"PMPI_Finalize": fn() -> c_int;
    static INIT_ALIAS = c"MPI_Init": fn(*mut c_int, Arguments) -> c_int;
    static INIT_THREAD_ALIAS = c"MPI_Init_thread": fn(*mut c_int, Arguments, c_int, *mut c_int) -> c_int;
    static FINALIZE_ALIAS = c"MPI_Finalize": fn() -> c_int;
    static QUERY_THREAD = c"PMPI_Query_thread": fn(*mut c_int) -> c_int;
}

pub fn install() -> Result<()> {
    let Some(library) = mpi_library::find().filter(|library| QUERY_THREAD.bind(library)) else { return Ok(()) };
    let hooks = [
        INIT.replaced_by(init),
        INIT_THREAD.replaced_by(init_thread),
        FINALIZE.replaced_by(finalize),
        INIT_ALIAS.replaced_by(init),
        INIT_THREAD_ALIAS.replaced_by(init_thread),
        FINALIZE_ALIAS.replaced_by(finalize),
    ];
    loader::interpose(&library, &hooks, Reach::AllButOurselves)
}

unsafe extern "C" fn init(count: *mut c_int, arguments: Arguments) -> c_int {
    // SAFETY: the arguments are passed on.
    if job::program_starts_mpi() { 0 } else { unsafe { INIT.get()(count, arguments) } }
}

unsafe extern "C" fn init_thread(
    count: *mut c_int,
    arguments: Arguments,
    required: c_int,
    provided: *mut c_int,
) -> c_int {
    if job::program_starts_mpi() {
        // SAFETY: MPI is running, and the standard demands a place for the level.
        return unsafe { QUERY_THREAD.get()(provided) };
    }
    // SAFETY: the arguments are passed on.
    unsafe { INIT_THREAD.get()(count, arguments, required, provided) }
}

extern "C" fn finalize() -> c_int {
    // SAFETY: MPI is running. Its default error handler ends the job where this fails.
    let end_mpi = || unsafe { _ = FINALIZE.get()() };
    job::program_ends_mpi(end_mpi).map_or_else(|error| report::fatal(&error), |()| 0)
}
