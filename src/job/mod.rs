//! Starting and stopping: which transport a job gets, and the events of its life cycle.

#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "openshmem")]
pub mod openshmem;
mod state;

#[cfg(feature = "mpi")]
pub use self::mpi::init_comm;
pub use state::is_in_library;
use state::job;

use crate::error::{Error, Result};
use crate::heap::{self, Heap};
use crate::transport::mpi_library;

/// Starts symmap on the library that is running, or starts one, and makes maps symmetric. Collective.
pub fn init(needs_device: bool) -> Result<&'static Heap> {
    let heap = match heap::running() {
        Err(Error::NotStarted) => start_on_any().inspect(|_| job().life.symmap_came_first())?,
        running => running?,
    };
    state::adopt(heap, needs_device)
}

fn start_on_any() -> Result<&'static Heap> {
    if mpi_library::has_ended() {
        return Err(Error::Library("MPI is already finalized. Start symmap before MPI_Finalize.".into()));
    }
    #[cfg(all(feature = "mpi", feature = "openshmem"))]
    if mpi_library::is_running() && !openshmem::is_started() {
        return mpi::start_on_world();
    }
    #[cfg(feature = "openshmem")]
    return openshmem::start_heap(None);
    #[cfg(all(feature = "mpi", not(feature = "openshmem")))]
    return mpi::start_on_world();
    #[cfg(not(any(feature = "mpi", feature = "openshmem")))]
    Err(Error::Unsupported("this build of symmap has no transport. Build it with the openshmem or mpi feature.".into()))
}

/// `init_comm` for a Fortran handle.
///
/// # Safety
/// `handle` is a communicator's, if MPI is running.
pub unsafe fn init_fortran_comm(handle: std::ffi::c_int) -> Result<&'static Heap> {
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
    if heap::started().is_none() {
        heap::running()?;
    }
    state::end(|job| job.life.program_ends_symmap())
}

#[cfg(all(feature = "openshmem", feature = "cuda"))]
pub fn on_gpu_window(listener: heap::GpuListener) {
    job().gpu_listener = Some(listener);
}

/// The program calls `MPI_Init`. Says whether MPI is running already, because symmap or OpenSHMEM started it.
pub fn program_starts_mpi() -> bool {
    !is_in_library() && job().life.program_starts_mpi() && mpi_library::is_running()
}

/// The program calls `MPI_Finalize`. `end_mpi` does that for real, and is called now, later or not at all.
pub fn program_ends_mpi(end_mpi: fn()) -> Result<()> {
    if is_in_library() {
        end_mpi();
        return Ok(());
    }
    // Ending Open MPI's OpenSHMEM ends MPI too.
    let ending = move || {
        if !mpi_library::has_ended() {
            end_mpi()
        }
    };
    state::end(|job| job.life.program_ends_mpi(Box::new(ending)))
}
