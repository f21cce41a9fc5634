//! A job over OpenSHMEM, started by symmap or by the program's own `shmem_init`.

use std::ffi::c_int;

use super::model::{Base, Life};
use super::state::{self, job, may_bind_to_host, read_settings};
use crate::base::error::{Error, Result};
use crate::heap::{self, Heap};
use crate::settings::{Environment, Settings};
use crate::transport::capacity::{Capacity, Limit};
use crate::transport::openshmem::{self, Calls, OpenShmem, library};
use crate::transport::{Transport, mpi_library};

/// The program's call of `shmem_init` or `shmem_init_thread`.
#[derive(Clone, Copy)]
pub struct Request {
    pub thread_level: Option<c_int>,
    /// The library's own functions. A profiler has seen the program's call already, and must not see it again.
    pub calls: Calls,
}

#[cfg(feature = "mpi")]
pub(super) fn is_started() -> bool {
    job().openshmem.is_some() || library::is_started()
}

/// Starts or joins the library. `heap` is as for [`OpenShmem::start`].
fn start_library(heap: Option<(u64, Capacity)>, request: Option<Request>) -> Result<&'static OpenShmem> {
    if job().life.has_openshmem_ended() || mpi_library::has_ended() {
        return Err(Error::Library("OpenSHMEM or its MPI is already finalized, and can't start again.".into()));
    }
    if let Some((library, _)) = job().openshmem {
        return Ok(library);
    }
    let own_level = job().wants_thread_multiple.then_some(openshmem::THREAD_MULTIPLE);
    let Request { thread_level, calls } = request.unwrap_or(Request { thread_level: own_level, calls: Calls::PUBLIC });
    let (is_ours, found_mpi) = (!library::is_started(), mpi_library::is_running());
    let library =
        if is_ours { state::start_library(|| OpenShmem::start(calls, heap, thread_level))? } else { OpenShmem::join() };
    job().openshmem = Some((library, calls));
    job().life.openshmem_runs(is_ours);
    if is_ours {
        state::expect_exit();
    }
    if is_ours && mpi_library::is_running() {
        state::note_mpi(!found_mpi)?;
    }
    Ok(library)
}

/// With no `request`, it is symmap's own start.
pub(super) fn start_heap(request: Option<Request>) -> Result<&'static Heap> {
    let environment = Environment::current();
    let settings = read_settings(&environment);
    let on_host = may_bind_to_host();
    let size = |settings: &Settings| {
        let capacity =
            heap::preset_capacity(settings, on_host).map_or_else(|| openshmem::capacity(&environment), Ok)?;
        Ok((openshmem::heap_bytes_for(&environment, heap::window_bytes(capacity.bytes, on_host))?, capacity))
    };
    let heap = settings.as_ref().map_err(Error::clone).and_then(size);
    // Other errors wait until the PEs can share them. With this one, the library would crash on the others' heaps.
    if let Err(error @ Error::OutOfMemory(_)) = heap {
        return Err(error);
    }
    if job().openshmem.is_none() && !library::is_started() {
        let capacity = heap
            .as_ref()
            .ok()
            .map(|(_, capacity)| capacity)
            .filter(|capacity| on_host && capacity.limit != Limit::Setting);
        library::take_least_capacity(capacity.copied())?;
    }
    let library = start_library(heap.clone().ok(), request)?;
    state::start_heap((library, Base::OpenShmem), heap.and(settings), None, request.is_none())
}

/// Gives the thread level that the library provides.
pub fn program_starts(request: Request) -> Result<c_int> {
    let library = state::starting("shmem_init", || match heap::running() {
        Err(Error::NotStarted) => start_heap(Some(request)).map(|heap| heap.transport),
        // symmap runs already, or has run. If that is on MPI, the library is for the program alone.
        _ => {
            let is_new = job().openshmem.is_none();
            let heap_bytes = is_new.then(|| openshmem::heap_bytes_for(&Environment::current(), 0)).transpose()?;
            start_library(heap_bytes.map(|bytes| (bytes, Capacity::FIXED)), Some(request))
                .map(|library| library as &dyn Transport)
        }
    })?;
    job().life.program_starts_openshmem();
    state::check_launcher(library.n_pes()).map(|()| openshmem::thread_level())
}

/// The program calls `shmem_finalize`, which is `calls.end`. That is called now, later or not at all.
pub fn program_ends(calls: Calls) -> Result<()> {
    let Some((library, _)) = job().openshmem else {
        // SAFETY: symmap has no part in the library, so the program's call is passed on.
        unsafe { (calls.end)() };
        return Ok(());
    };
    let mut is_inner = false;
    state::end(|job| {
        job.openshmem = job.openshmem.map(|(library, own)| (library, if library.is_ours() { own } else { calls }));
        is_inner = job.life.program_ends_openshmem();
        None
    })?;
    if is_inner { library.barrier() } else { Ok(()) }
}

/// The program calls `shmem_global_exit`, and so ends the job with no finalize.
pub fn abandon() {
    job().life = Life::new();
}
