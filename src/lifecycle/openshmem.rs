//! A job over OpenSHMEM, started by symmap or by the program's own `shmem_init`.

use std::ffi::c_int;

use super::exit;
use super::model::{LifecycleModel, TransportLibrary};
use super::start;
use super::start::JobStart;
use super::start::may_need_host_window;
use super::start::read_settings;
use super::state::{self, RunningOpenShmem, lifecycle};
use crate::base::error::{Error, Result};
use crate::job::{self, Job, PROCESS};
use crate::settings::{Environment, Settings};
use crate::transport::capacity::{Capacity, Limit};
use crate::transport::openshmem::{self, HeapSize, LifecycleCalls, OpenShmem, library};
use crate::transport::{Transport, mpi_library};

/// The program's call of `shmem_init` or `shmem_init_thread`.
#[derive(Clone, Copy)]
pub struct StartRequest {
    /// The thread level that the program asks for. `shmem_init` asks for none.
    pub thread_level: Option<c_int>,
    /// The library's own functions. A profiler has seen the program's call already, and must not see it again.
    pub calls: LifecycleCalls,
}

/// Whether OpenSHMEM has been started, through symmap or without it.
#[cfg(feature = "mpi")]
pub(super) fn is_started() -> bool {
    lifecycle().openshmem.is_some() || library::is_started()
}

/// Starts OpenSHMEM, or joins it if it is running. `size` is as for [`OpenShmem::start`].
fn start_library(size: Option<HeapSize>, request: Option<StartRequest>) -> Result<&'static OpenShmem> {
    if lifecycle().model.has_openshmem_ended() || mpi_library::has_ended() {
        return Err(Error::Library("OpenSHMEM or its MPI is already finalized, and can't start again.".into()));
    }
    if let Some(RunningOpenShmem { library, .. }) = lifecycle().openshmem {
        return Ok(library);
    }
    let own_level = lifecycle().wants_thread_multiple.then_some(openshmem::THREAD_MULTIPLE);
    let StartRequest { thread_level, calls } =
        request.unwrap_or(StartRequest { thread_level: own_level, calls: LifecycleCalls::PUBLIC });
    let is_ours = !library::is_started();
    let mpi_was_running = mpi_library::is_running();
    let library =
        if is_ours { state::start_library(|| OpenShmem::start(calls, size, thread_level))? } else { OpenShmem::join() };
    lifecycle().openshmem = Some(RunningOpenShmem { library, calls });
    lifecycle().model.openshmem_runs(is_ours);
    if is_ours {
        exit::expect_exit();
    }
    if is_ours && mpi_library::is_running() {
        state::note_mpi(!mpi_was_running)?;
    }
    Ok(library)
}

/// Sizes the library's heap so that it holds symmap's windows beside the program's own share.
fn heap_size(environment: &Environment, settings: &Settings, on_host: bool) -> Result<HeapSize> {
    let capacity = match job::preset_capacity(settings, on_host) {
        Some(capacity) => capacity,
        None => openshmem::capacity(environment)?,
    };
    let library_bytes = openshmem::heap_bytes_for(environment, job::window_bytes(capacity.bytes, on_host))?;
    Ok(HeapSize { library_bytes, capacity })
}

/// Starts a job on OpenSHMEM, and OpenSHMEM itself if need be. `request` is the program's `shmem_init`, or `None` for symmap's own
/// start. Collective.
pub(super) fn start_job(request: Option<StartRequest>) -> Result<&'static Job> {
    let environment = Environment::current();
    let settings = read_settings(&environment);
    let on_host = may_need_host_window();
    let size = settings.as_ref().map_err(Error::clone).and_then(|settings| heap_size(&environment, settings, on_host));
    // Other errors wait until the PEs can report them together. But if this PE started with a smaller heap than the others, the
    // library would crash.
    if let Err(error @ Error::OutOfMemory(_)) = size {
        return Err(error);
    }
    if lifecycle().openshmem.is_none() && !library::is_started() {
        let may_shrink = |size: &HeapSize| on_host && size.capacity.limit != Limit::Setting;
        library::agree_on_capacity(size.clone().ok().filter(may_shrink))?;
    }
    let library = start_library(size.clone().ok(), request)?;
    start::start_job(JobStart {
        transport: library,
        library: TransportLibrary::OpenShmem,
        settings: size.and(settings),
        close: None,
        by_symmap: request.is_none(),
    })
}

/// The program calls `shmem_init` or `shmem_init_thread`. This starts a job too, in case the program uses symmap. Returns the thread
/// level that the library provides.
pub fn program_starts(request: StartRequest) -> Result<c_int> {
    let library = start::run_start("shmem_init", || match PROCESS.running() {
        Err(Error::NotStarted) => start_job(Some(request)).map(|job| job.transport),
        // A job is running already, or has run. If that job is on MPI, OpenSHMEM is started for the program alone.
        _ => {
            let is_new = lifecycle().openshmem.is_none();
            let heap_bytes = is_new.then(|| openshmem::heap_bytes_for(&Environment::current(), 0)).transpose()?;
            let size = heap_bytes.map(|library_bytes| HeapSize { library_bytes, capacity: Capacity::FIXED });
            Ok(start_library(size, Some(request))? as &dyn Transport)
        }
    })?;
    lifecycle().model.program_starts_openshmem();
    start::check_launcher(library.n_pes())?;
    Ok(openshmem::thread_level())
}

/// The program calls `shmem_finalize`. `calls.end` is the real function, and is called now, later or not at all.
pub fn program_ends(calls: LifecycleCalls) -> Result<()> {
    let Some(RunningOpenShmem { library, .. }) = lifecycle().openshmem else {
        // SAFETY: symmap has no part in the library, so the program's call is passed on.
        unsafe { (calls.end)() };
        return Ok(());
    };
    let mut is_inner = false;
    state::apply_event(|state| {
        // A library that the program has started is finalized through the functions of the program's call.
        if let Some(running) = state.openshmem.as_mut().filter(|_| !library.is_ours()) {
            running.calls = calls;
        }
        is_inner = state.model.program_ends_openshmem();
        None
    })?;
    if is_inner { library.barrier() } else { Ok(()) }
}

/// The program calls `shmem_global_exit`. This forgets every job and library, so that the exit finalizes nothing.
pub fn abandon() {
    lifecycle().model = LifecycleModel::new();
}
