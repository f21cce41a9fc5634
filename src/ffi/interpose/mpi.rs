//! Wrappers of MPI's start and end, so that MPI can be started and ended in any order with symmap and OpenSHMEM.
//!
//! They wrap the `PMPI_` names too, which profilers and Fortran's `mpi_init` and `mpi_finalize` call.

use std::ffi::{c_char, c_int};

use crate::base::error::Result;
use crate::diag::report;
use crate::lifecycle;
use crate::sys::loader::{self, CallsBy};
use crate::transport::mpi_library::{self, INITIALIZED};

type Arguments = *mut *mut *mut c_char;

loader::originals! {
    static INIT = c"PMPI_Init": fn(*mut c_int, Arguments) -> c_int;
    static INIT_THREAD = c"PMPI_Init_thread": fn(*mut c_int, Arguments, c_int, *mut c_int) -> c_int;
    static FINALIZE = c"PMPI_Finalize": fn() -> c_int;
    static INIT_ALIAS = c"MPI_Init": fn(*mut c_int, Arguments) -> c_int;
    static INIT_THREAD_ALIAS = c"MPI_Init_thread": fn(*mut c_int, Arguments, c_int, *mut c_int) -> c_int;
    static FINALIZE_ALIAS = c"MPI_Finalize": fn() -> c_int;
    static INITIALIZED_ALIAS = c"MPI_Initialized": fn(*mut c_int) -> c_int;
    static QUERY_THREAD = c"PMPI_Query_thread": fn(*mut c_int) -> c_int;
}

pub fn install() -> Result<()> {
    let Some(library) = mpi_library::find().filter(|library| QUERY_THREAD.bind(library)) else { return Ok(()) };
    #[cfg(feature = "mpi")]
    super::mpi_attributes::install(&library)?;
    let hooks = [
        INIT.replaced_by(init),
        INIT_THREAD.replaced_by(init_thread),
        FINALIZE.replaced_by(finalize),
        INITIALIZED.replaced_by(initialized),
        INITIALIZED_ALIAS.replaced_by(initialized),
        INIT_ALIAS.replaced_by(init),
        INIT_THREAD_ALIAS.replaced_by(init_thread),
        FINALIZE_ALIAS.replaced_by(finalize),
    ];
    loader::interpose(&library, &hooks, CallsBy::AllButOurselves)
}

/// Starts MPI with the library's own call `start`. If symmap or OpenSHMEM has already started it, calls `if_running`.
fn start_once(start: impl FnOnce() -> c_int, if_running: impl FnOnce() -> c_int) -> c_int {
    match lifecycle::program_starts_mpi(start) {
        Ok(Some(status)) => status,
        Ok(None) => if_running(),
        Err(error) => report::fatal(&error),
    }
}

unsafe extern "C" fn init(count: *mut c_int, arguments: Arguments) -> c_int {
    // SAFETY: the arguments are passed on.
    start_once(|| unsafe { INIT.get()(count, arguments) }, || 0)
}

unsafe extern "C" fn init_thread(
    count: *mut c_int,
    arguments: Arguments,
    required: c_int,
    provided: *mut c_int,
) -> c_int {
    // SAFETY: the arguments are passed on.
    let start = || unsafe { INIT_THREAD.get()(count, arguments, required, provided) };
    // SAFETY: MPI is running, and the standard requires a place for the level.
    start_once(start, || unsafe { QUERY_THREAD.get()(provided) })
}

/// Notes that the program may use MPI. mpi4py and many libraries skip `MPI_Init` if `MPI_Initialized` says yes, so this
/// call is the only sign that MPI must outlive symmap.
unsafe extern "C" fn initialized(answer: *mut c_int) -> c_int {
    lifecycle::program_asks_for_mpi();
    // SAFETY: the argument is passed on.
    unsafe { INITIALIZED.get()(answer) }
}

extern "C" fn finalize() -> c_int {
    // SAFETY: MPI is running. Its default error handler ends the job if this fails.
    let end_mpi = || unsafe { _ = FINALIZE.get()() };
    lifecycle::program_ends_mpi(end_mpi).map_or_else(|error| report::fatal(&error), |()| 0)
}
