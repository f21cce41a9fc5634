//! A job over MPI, on a communicator of the program's or on all ranks.

use mpi::ffi::MPI_Comm;

use super::exit;
use super::model::TransportLibrary;
use super::start;
use super::start::JobStart;
use super::start::count_init;
use super::start::read_settings;
use super::state::{self, lifecycle};
use crate::base::error::{Error, Result};
use crate::job::{Job, PROCESS};
use crate::settings::Environment;
use crate::transport::mpi::Mpi;
use crate::transport::{mpi as transport, mpi_library};

/// Starts symmap on the ranks of `communicator`, and makes maps symmetric. Collective on that communicator.
///
/// # Safety
/// `communicator` is null or valid, if MPI is running.
pub unsafe fn init_comm(communicator: MPI_Comm, needs_device: bool) -> Result<&'static Job> {
    let running = match PROCESS.running() {
        Ok(job) => Some(job),
        Err(Error::NotStarted) => None,
        Err(error) => return Err(error),
    };
    mpi_library::check_only_one_is_loaded()?;
    if !mpi_library::is_running() {
        return Err(Error::Library("MPI is not running. Call this between MPI_Init and MPI_Finalize.".into()));
    }
    // `shmem_init` starts a job in case the program uses symmap. If that job is still unused, a new one takes its place.
    let job = match running.filter(|job| !(job.is_unused() && lifecycle().model.has_unclaimed_job())) {
        // SAFETY: as the caller promises.
        None => start::run_start("symmap_init_comm", || unsafe { start_job(communicator) })?,
        // SAFETY: as above.
        Some(job) if unsafe { runs_on(communicator) } => job,
        Some(_) => {
            return Err(Error::Argument(
                "symmap is already started, on other ranks or in another order. A process has one set of PEs: give \
                 every call of symmap_init_comm() the same ranks."
                    .into(),
            ));
        }
    };
    start::check_launcher(transport::world_size()?)?;
    count_init("symmap_init_comm", job, needs_device)
}

/// Whether the PEs of the running job are the ranks of `communicator`, in the same order.
///
/// # Safety
/// MPI is running, and `communicator` is null or valid.
unsafe fn runs_on(communicator: MPI_Comm) -> bool {
    let own = lifecycle().mpi;
    // SAFETY: as the caller promises.
    let is_on = |own: &Mpi| unsafe { own.is_on(communicator) };
    // SAFETY: as above. An OpenSHMEM that runs beside MPI numbers the processes as `MPI_COMM_WORLD` does.
    own.map_or_else(|| unsafe { transport::are_alike(transport::world(), communicator) }, is_on)
}

/// Refuses to join a job that runs on other PEs than `symmap_init` would start it on.
pub(super) fn check_runs_on_world(job: &Job) -> Result<()> {
    let is_on_mpi = lifecycle().mpi.is_some();
    // SAFETY: a job on a communicator runs only while MPI does.
    if !is_on_mpi || unsafe { runs_on(transport::world()) } {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "symmap is already started on a communicator of {} ranks that is not MPI_COMM_WORLD, so its PEs are not those that \
         this call asks for. A process has one set of PEs: to join that one, call symmap_init_comm() with its communicator.",
        job.n_pes()
    )))
}

/// Starts a job on `MPI_COMM_WORLD`, and MPI itself if need be. Collective.
pub(super) fn start_on_world() -> Result<&'static Job> {
    let is_ours = !mpi_library::is_running();
    if is_ours {
        let wants_thread_multiple = lifecycle().wants_thread_multiple;
        state::start_library(|| transport::start_library(wants_thread_multiple))?;
        state::note_mpi(true)?;
        exit::expect_exit();
    }
    // SAFETY: MPI is running.
    let job = unsafe { start_job(transport::world()) }?;
    if is_ours {
        job.transport.library_lock().note_started_by_symmap();
    }
    Ok(job)
}

/// Starts a job on the ranks of `communicator`. Collective on that communicator.
///
/// # Safety
/// MPI is running, and `communicator` is null or valid.
unsafe fn start_job(communicator: MPI_Comm) -> Result<&'static Job> {
    let settings = read_settings(&Environment::current());
    let may_share = !settings.as_ref().is_ok_and(|settings| settings.disabled.shared_memory);
    // SAFETY: as the callers promise.
    let library = unsafe { Mpi::new(communicator, may_share) }?;
    state::note_mpi(false)?;
    let close = Box::leak(Box::new(|| library.close()));
    let job = start::start_job(JobStart {
        transport: library,
        library: TransportLibrary::Mpi,
        settings,
        close: Some(close),
        by_symmap: true,
    })?;
    lifecycle().mpi = Some(library);
    Ok(job)
}
