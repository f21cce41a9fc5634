//! A job over OpenSHMEM, started by symmap or by the program's own `shmem_init`.

use std::ffi::c_int;

use super::state::{self, in_library, job, may_bind_to_host, own_library, read_settings};
use crate::error::{Error, Result};
use crate::heap::{self, Heap};
use crate::life::Life;
use crate::settings::Environment;
use crate::transport::mpi_library;
use crate::transport::openshmem::{self, OpenShmem};

#[cfg(feature = "mpi")]
pub(super) fn is_started() -> bool {
    job().openshmem.is_some() || openshmem::is_started()
}

/// Starts or joins the library. `heap_bytes` is the size that its own heap should have.
fn library(heap_bytes: Option<u64>, thread_level: Option<c_int>) -> Result<&'static OpenShmem> {
    if let Some(library) = job().openshmem {
        return Ok(library);
    }
    let library = if openshmem::is_started() {
        OpenShmem::join()
    } else {
        let found_mpi = mpi_library::is_running();
        let library = in_library(|| OpenShmem::start(heap_bytes, thread_level))?;
        let ending = move || {
            let heap = job().openshmem_heap;
            heap.map_or_else(|| library.finalize(), |heap| heap.outlive(|| library.finalize()))
        };
        own_library(ending, found_mpi);
        library
    };
    Ok(job().openshmem.insert(library))
}

pub(super) fn start_heap(thread_level: Option<c_int>) -> Result<&'static Heap> {
    let environment = Environment::current();
    let settings = read_settings(&environment);
    let on_host = may_bind_to_host();
    let window_bytes = settings.as_ref().map(|settings| heap::window_bytes(settings, on_host)).map_err(Error::clone);
    let heap_bytes = window_bytes.and_then(|bytes| openshmem::heap_bytes_for(&environment, bytes));
    // Other errors wait until the PEs can share them. With this one, the library would crash on the others' heaps.
    if let Err(error @ Error::OutOfMemory(_)) = heap_bytes {
        return Err(error);
    }
    let library = library(heap_bytes.clone().ok(), thread_level)?;
    state::start_heap(library, heap_bytes.and(settings), None).inspect(|heap| job().openshmem_heap = Some(heap))
}

/// The program calls `shmem_init` or `shmem_init_thread`. Gives the thread level that the library provides.
pub fn program_starts(thread_level: Option<c_int>) -> Result<c_int> {
    match heap::running() {
        Err(Error::NotStarted) => drop(start_heap(thread_level)?),
        // symmap runs already, or has run. If that is on MPI, the library is for the program alone.
        _ => drop(library(Some(openshmem::heap_bytes_for(&Environment::current(), 0)?), thread_level)?),
    }
    job().life.program_starts_openshmem();
    Ok(openshmem::thread_level())
}

/// The program calls `shmem_finalize`. Says whether that is dealt with; otherwise the library is not symmap's to end.
pub fn program_ends() -> Result<bool> {
    state::end(|job| job.life.program_ends_openshmem(job.openshmem_heap.is_some()))?;
    Ok(job().openshmem.is_some_and(|library| library.is_ours()) || heap::started().is_some_and(Heap::is_child))
}

/// The program calls `shmem_global_exit`, and so ends the job with no finalize.
pub fn abandon() {
    std::mem::forget(std::mem::replace(&mut job().life, Life::new()));
}
