//! Starting and stopping: which transport a job gets, and when the job and the libraries under it end.
//!
//! [`model`] decides what is due after each start or end, and calls no library. [`state`] holds the process's model and performs its
//! steps. `mpi` and `openshmem` start a job on each library, by way of `start`, and `teams` makes teams with no job. `exit` ends what is
//! left. The functions named `program_...` are called by the wrappers that intercept the program's own calls, such as `MPI_Init`.

mod exit;
#[cfg_attr(not(all(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "some events can't happen"))]
mod model;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "openshmem")]
pub mod openshmem;
pub mod preloaded;
#[cfg(feature = "mpi")]
mod reporting_teams;
mod start;
mod state;
#[cfg(feature = "mpi")]
mod team_report;
#[cfg(feature = "mpi")]
mod teams;

use std::ffi::c_int;
use std::sync::Arc;

#[cfg(feature = "mpi")]
pub use mpi::init_comm;
use state::lifecycle;
#[cfg(feature = "mpi")]
pub use teams::team_from_comm;

use crate::base::error::{Error, Result};
use crate::job::{Job, PROCESS};
use crate::team::Team;
use crate::transport::mpi_library;

/// Starts symmap on the library that is running, or starts one, and makes maps symmetric. Collective.
pub fn init(needs_device: bool) -> Result<&'static Job> {
    let job = match PROCESS.running() {
        Err(Error::NotStarted) => {
            let job = start::run_start("symmap_init", start_on_any)?;
            start::check_launcher(job.n_pes())?;
            job
        }
        running => running?,
    };
    #[cfg(feature = "mpi")]
    mpi::check_runs_on_world(job)?;
    start::count_init("symmap_init", job, needs_device)
}

/// Starts a job on MPI if only MPI is running, and otherwise on OpenSHMEM, as far as the build has them.
fn start_on_any() -> Result<&'static Job> {
    if mpi_library::has_ended() {
        return Err(Error::Library("MPI is already finalized. Start symmap before MPI_Finalize.".into()));
    }
    #[cfg(all(feature = "mpi", feature = "openshmem"))]
    if mpi_library::is_running() && !openshmem::is_started() {
        return mpi::start_on_world();
    }
    #[cfg(feature = "openshmem")]
    return openshmem::start_job(None);
    #[cfg(all(feature = "mpi", not(feature = "openshmem")))]
    return mpi::start_on_world();
    #[cfg(not(any(feature = "mpi", feature = "openshmem")))]
    Err(Error::Unsupported("this build of symmap has no transport. Build it with the openshmem or mpi feature.".into()))
}

/// The communicator that has a Fortran `handle`, or null if MPI is not running.
///
/// # Safety
/// `handle` is a communicator's, if MPI is running.
#[cfg(feature = "mpi")]
unsafe fn communicator_of(handle: c_int) -> ::mpi::ffi::MPI_Comm {
    use ::mpi::ffi::{RSMPI_COMM_NULL, RSMPI_Comm_f2c};
    // SAFETY: the conversion is made only while MPI is running, and the caller vouches for the handle.
    unsafe { if mpi_library::is_running() { RSMPI_Comm_f2c(handle) } else { RSMPI_COMM_NULL } }
}

#[cfg(not(feature = "mpi"))]
fn no_mpi(handle: c_int) -> Error {
    Error::Unsupported(format!("communicator {handle} can't be used: this symmap was built without the mpi feature."))
}

/// `init_comm` for a Fortran handle.
///
/// # Safety
/// `handle` is a communicator's, if MPI is running.
pub unsafe fn init_fortran_comm(handle: c_int) -> Result<&'static Job> {
    #[cfg(feature = "mpi")]
    // SAFETY: as the caller promises.
    return unsafe { init_comm(communicator_of(handle), true) };
    #[cfg(not(feature = "mpi"))]
    Err(no_mpi(handle))
}

/// `team_from_comm` for a Fortran handle.
///
/// # Safety
/// As for [`init_fortran_comm`].
pub unsafe fn team_from_fortran_comm(handle: c_int) -> Result<Arc<Team>> {
    #[cfg(feature = "mpi")]
    // SAFETY: as the caller promises.
    return unsafe { team_from_comm(communicator_of(handle), false) };
    #[cfg(not(feature = "mpi"))]
    Err(no_mpi(handle))
}

/// Stops symmap, and ends the libraries that only it was using. Collective.
pub fn finalize() -> Result<()> {
    if PROCESS.started().is_none() {
        // Gives the error for a finalize before any start.
        PROCESS.running()?;
    }
    state::apply_event(|state| state.model.program_ends_symmap())
}

/// Sets the function that a job started from now on calls when it first has symmetric buffers on a GPU.
#[cfg(all(feature = "openshmem", feature = "cuda"))]
pub fn on_gpu_window(listener: crate::job::GpuListener) {
    lifecycle().gpu_listener = Some(listener);
}

/// Has symmap ask for `THREAD_MULTIPLE` if it starts a library. This is for a program whose own calls of that library may overlap
/// with symmap's.
pub fn ask_for_thread_multiple() {
    lifecycle().wants_thread_multiple = true;
}

/// Whether a library's start or finalize is under way. A call that reaches a wrapper then comes from the library, not the program.
pub fn is_in_library() -> bool {
    lifecycle().is_in_library
}

/// The program calls `MPI_Init`, and `start_mpi` makes the real call. Returns its status, or `None` if it isn't needed because symmap
/// or OpenSHMEM has started MPI already.
pub fn program_starts_mpi(start_mpi: impl FnOnce() -> c_int) -> Result<Option<c_int>> {
    if is_in_library() {
        return Ok(Some(start_mpi()));
    }
    mpi_library::check_only_one_is_loaded()?;
    if mpi_library::is_running() {
        state::note_mpi(true)?;
    }
    if lifecycle().model.program_starts_mpi() {
        return Ok(None);
    }
    let status = state::start_library(start_mpi);
    if status == 0 {
        state::note_mpi(false)?;
    }
    Ok(Some(status))
}

/// The program calls `MPI_Initialized`, after which it may use an MPI that symmap has started.
pub fn program_asks_for_mpi() {
    if !is_in_library() {
        lifecycle().model.program_asks_for_mpi();
    }
}

/// The program or a library calls `MPI_Finalize`. `end_mpi` makes the real call, and is called now, later or not at all.
pub fn program_ends_mpi(end_mpi: fn()) -> Result<()> {
    let is_ending = lifecycle().model.is_mpi_ending();
    match (is_in_library(), is_ending) {
        // The program's own call.
        (false, false) => {
            #[cfg(feature = "mpi")]
            if lifecycle().model.defers_mpi_end() {
                crate::transport::mpi::callbacks::run_now();
            }
            return state::apply_event(|state| {
                state.end_mpi = Some(end_mpi);
                state.model.program_ends_mpi();
                None
            });
        }
        // OpenSHMEM ends MPI, or a profiler passes symmap's own call on.
        (true, false) | (false, true) if !mpi_library::has_ended() => end_mpi(),
        // MPI has ended already, or OpenSHMEM's finalize makes this call from inside MPI's.
        _ => {}
    }
    Ok(())
}

/// The program is about to exit by a Fortran `STOP` with a text.
pub fn program_stops() {
    lifecycle().has_fortran_stop = true;
}
