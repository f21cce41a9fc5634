//! A job over MPI, on a communicator of the program's or on all ranks.

use mpi::ffi::MPI_Comm;

use super::state::{self, adopt, in_library, job, own_library, read_settings};
use crate::error::{Error, Result};
use crate::heap::{self, Heap};
use crate::report;
use crate::settings::Environment;
use crate::transport::mpi::{self as transport, Mpi};
use crate::transport::mpi_library;

/// Starts symmap on the ranks of `communicator`, and makes maps symmetric. Collective on that communicator.
///
/// # Safety
/// `communicator` is null or valid, if MPI is running.
pub unsafe fn init_comm(communicator: MPI_Comm, needs_device: bool) -> Result<&'static Heap> {
    match heap::running() {
        Err(Error::NotStarted) => {}
        Err(error) => return Err(error),
        // `shmem_init` starts a heap in case it is wanted. One that wasn't steps aside.
        Ok(heap) if heap.is_unused() && job().life.has_unclaimed_heap() => {}
        Ok(_) => {
            return Err(Error::Argument(
                "symmap is already started. Call symmap_init_comm() once, in place of symmap_init().".into(),
            ));
        }
    }
    if !mpi_library::is_running() {
        return Err(Error::Library("MPI is not running. Call this between MPI_Init and MPI_Finalize.".into()));
    }
    // SAFETY: as the caller promises.
    adopt(unsafe { start_heap(communicator) }?, needs_device)
}

pub(super) fn start_on_world() -> Result<&'static Heap> {
    if !mpi_library::is_running() {
        in_library(transport::start_library)?;
        let ending = || {
            if !mpi_library::has_ended() {
                transport::end_library()
            }
        };
        own_library(ending, false);
    }
    // SAFETY: MPI is running.
    unsafe { start_heap(transport::world()) }
}

unsafe fn start_heap(communicator: MPI_Comm) -> Result<&'static Heap> {
    // SAFETY: as the callers promise.
    let library = unsafe { Mpi::new(communicator) }?;
    let close = Box::leak(Box::new(|| library.close()));
    let heap = state::start_heap(library, read_settings(&Environment::current()), Some(close))?;
    // For an `MPI_Finalize` that no wrapper sees, such as the drop of the `mpi` crate's `Universe`.
    transport::before_finalize(|| finish_before_mpi().unwrap_or_else(|error| report::fatal(&error)))?;
    Ok(heap)
}

fn finish_before_mpi() -> Result<()> {
    // Other threads could be inside those buffers, and no borrow ties them to the `Universe`.
    if heap::running().is_ok_and(|heap| heap.lent_buffers.load(std::sync::atomic::Ordering::Relaxed) > 0) {
        return Err(Error::Library(
            "MPI is ending while symmetric buffers are in use. Drop them before the Universe.".into(),
        ));
    }
    state::finish(|job| job.life.mpi_ends())
}
