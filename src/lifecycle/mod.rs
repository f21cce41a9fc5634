//! Starting and stopping: which transport a job gets, and the events of its life cycle.

#[cfg_attr(not(all(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "some events can't happen"))]
mod model;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "openshmem")]
pub mod openshmem;
pub mod preloaded;
mod state;

use std::ffi::c_int;

#[cfg(feature = "mpi")]
pub use mpi::init_comm;
use state::lifecycle;

use crate::base::error::{Error, Result};
use crate::job::{self, Job, PROCESS};
use crate::transport::mpi_library;

/// Starts symmap on the library that is running, or starts one, and makes maps symmetric. Collective.
pub fn init(needs_device: bool) -> Result<&'static Job> {
    let job = match PROCESS.running() {
        Err(Error::NotStarted) => {
            let job = state::starting("symmap_init", start_on_any)?;
            state::check_launcher(job.n_pes()).map(|()| job)?
        }
        running => running?,
    };
    #[cfg(feature = "mpi")]
    mpi::check_runs_on_world(job)?;
    state::adopt(job, needs_device)
}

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

/// `init_comm` for a Fortran handle.
///
/// # Safety
/// `handle` is a communicator's, if MPI is running.
pub unsafe fn init_fortran_comm(handle: c_int) -> Result<&'static Job> {
    #[cfg(feature = "mpi")]
    {
        use ::mpi::ffi::{RSMPI_COMM_NULL, RSMPI_Comm_f2c};
        // SAFETY: the conversion is made only while MPI is running, and the caller vouches for the handle.
        unsafe { init_comm(if mpi_library::is_running() { RSMPI_Comm_f2c(handle) } else { RSMPI_COMM_NULL }, true) }
    }
    #[cfg(not(feature = "mpi"))]
    Err(Error::Unsupported(format!(
        "communicator {handle} can't be used: this symmap was built without the mpi feature."
    )))
}

/// Stops symmap, and ends the libraries that only it was using. Collective.
pub fn finalize() -> Result<()> {
    if PROCESS.started().is_none() {
        PROCESS.running()?;
    }
    state::end(|state| state.life.program_ends_symmap())
}

#[cfg(all(feature = "openshmem", feature = "cuda"))]
pub fn on_gpu_window(listener: job::GpuListener) {
    lifecycle().gpu_listener = Some(listener);
}

/// Has the library that symmap may start let calls overlap, for a program whose own calls can't be kept apart from symmap's.
pub fn ask_for_thread_multiple() {
    lifecycle().wants_thread_multiple = true;
}

/// Whether it is a library's start or end that calls a wrapper, and not the program.
pub fn is_in_library() -> bool {
    lifecycle().is_in_library
}

/// The program calls `MPI_Init`, which `start_mpi` is. Gives its status, or `None` if MPI is running already because
/// symmap or OpenSHMEM has started it.
pub fn program_starts_mpi(start_mpi: impl FnOnce() -> c_int) -> Result<Option<c_int>> {
    if is_in_library() {
        return Ok(Some(start_mpi()));
    }
    mpi_library::check_single()?;
    if mpi_library::is_running() {
        state::note_mpi(true)?;
    }
    if lifecycle().life.program_starts_mpi() {
        return Ok(None);
    }
    let status = state::start_library(start_mpi);
    if status == 0 { state::note_mpi(false).map(|()| Some(0)) } else { Ok(Some(status)) }
}

pub fn program_asks_for_mpi() {
    if !is_in_library() {
        lifecycle().life.program_asks_for_mpi();
    }
}

/// `MPI_Finalize` is called. `end_mpi` does that for real, and is called now, later or not at all.
pub fn program_ends_mpi(end_mpi: fn()) -> Result<()> {
    let is_ending = lifecycle().life.is_mpi_ending();
    match (is_in_library(), is_ending) {
        (false, false) => {
            #[cfg(feature = "mpi")]
            if lifecycle().life.puts_off_mpi_end() {
                crate::transport::mpi::callbacks::run_now();
            }
            return state::end(|state| {
                state.end_mpi = Some(end_mpi);
                state.life.program_ends_mpi();
                None
            });
        }
        // OpenSHMEM ends MPI, or a profiler passes symmap's own call on.
        (true, false) | (false, true) if !mpi_library::has_ended() => end_mpi(),
        // All is over, or it is MPI's finalize that has ended OpenSHMEM.
        _ => {}
    }
    Ok(())
}

/// The program is about to exit by a Fortran `STOP` with a text.
pub fn program_stops() {
    lifecycle().has_stopped = true;
}
