//! A job over OpenSHMEM, started by symmap or by the program's own `shmem_init`.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::{STATE, finish_heaps, in_library, may_bind_to_host, own_library, read_settings, register, settle};
use crate::error::{Error, Result};
use crate::heap::{self, Heap};
use crate::settings::Environment;
use crate::transport::mpi_library;
use crate::transport::openshmem::{self, OpenShmem};

static LIBRARY: OnceLock<&'static OpenShmem> = OnceLock::new();
/// The heap that has its windows in the library.
static HEAP: OnceLock<&'static Heap> = OnceLock::new();

pub(super) fn is_started() -> bool {
    LIBRARY.get().is_some() || openshmem::is_started()
}

/// Starts or joins the library. `heap_bytes` is the size that its own heap should have.
fn library(heap_bytes: Option<u64>, thread_level: Option<c_int>) -> Result<&'static OpenShmem> {
    if let Some(library) = LIBRARY.get() {
        return Ok(library);
    }
    if is_started() {
        return Ok(LIBRARY.get_or_init(OpenShmem::join));
    }
    let has_mpi = mpi_library::is_running();
    let library = in_library(|| OpenShmem::start(heap_bytes, thread_level))?;
    let mut state = STATE.lock();
    // The program started it where no wrapper saw it, unless symmap did.
    state.program_uses_mpi |= has_mpi && state.endings.is_empty();
    drop(state);
    own_library(move || match HEAP.get() {
        Some(heap) => heap.outlive(|| library.finalize()),
        None => library.finalize(),
    });
    Ok(LIBRARY.get_or_init(|| library))
}

pub(super) fn start_heap(thread_level: Option<c_int>) -> Result<&'static Heap> {
    let environment = Environment::current();
    let (settings, warning) = read_settings(&environment);
    let on_host = may_bind_to_host();
    let window_bytes = settings.as_ref().map(|settings| heap::window_bytes(settings, on_host)).map_err(Error::clone);
    let heap_bytes = window_bytes.and_then(|bytes| openshmem::heap_bytes_for(&environment, bytes));
    // Other errors wait until the PEs can share them. With this one, the library would crash on the others' heaps.
    if let Err(error @ Error::OutOfMemory(_)) = heap_bytes {
        return Err(error);
    }
    let library = library(heap_bytes.clone().ok(), thread_level)?;
    let heap = heap::start(library, heap_bytes.and(settings), warning, on_host)?;
    Ok(register(HEAP.get_or_init(|| heap), None))
}

/// The program calls `shmem_init` or `shmem_init_thread`. Gives the thread level that the library provides.
pub fn program_starts(thread_level: Option<c_int>) -> Result<c_int> {
    match heap::running() {
        Err(Error::NotStarted) => drop(start_heap(thread_level)?),
        // symmap runs already, or has run. If that is on MPI, the library is for the program alone.
        _ => drop(library(Some(openshmem::heap_bytes_for(&Environment::current(), 0)?), thread_level)?),
    }
    STATE.lock().program_uses_openshmem = true;
    Ok(openshmem::thread_level())
}

/// The program calls `shmem_finalize`. Says whether that is dealt with; otherwise the library is not symmap's to end.
pub fn program_ends() -> Result<bool> {
    STATE.lock().program_uses_openshmem = false;
    if HEAP.get().is_some() && !STATE.lock().outlasts_libraries() {
        finish_heaps(0)?;
    }
    settle();
    Ok(LIBRARY.get().is_some_and(|library| library.is_ours()))
}
