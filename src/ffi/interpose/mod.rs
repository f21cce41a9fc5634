//! Wrappers that `libsymmap.so` puts in front of functions of MPI and OpenSHMEM.
//!
//! They are not exported. `loader::interpose` redirects the program's imports to them, so the link order doesn't
//! matter.

mod mpi;
#[cfg(feature = "mpi")]
mod mpi_attributes;
#[cfg(feature = "openshmem")]
mod shmem;
#[cfg(all(feature = "openshmem", feature = "cuda"))]
mod shmem_rma;
#[cfg(all(feature = "openshmem", feature = "cuda"))]
mod shmem_teams;

use crate::base::error::Result;

/// Wraps the calls that start and end MPI and OpenSHMEM, if the process has those libraries.
pub fn install() -> Result<()> {
    mpi::install()?;
    #[cfg(feature = "openshmem")]
    shmem::install()?;
    Ok(())
}

/// Arranges for OpenSHMEM's communication calls to be wrapped if the heap gets a window on a GPU. Any other job calls
/// the library directly.
#[inline(always)]
pub fn install_with_gpu_window() {
    #[cfg(all(feature = "openshmem", feature = "cuda"))]
    crate::lifecycle::on_gpu_window(shmem_rma::install);
}
