//! The process's life cycle. [`LifecycleModel`] is a state machine that decides what must start or end next. This file holds the
//! process's instance of it, reports each event to it, and performs the steps that it then asks for.
//!
//! A [`Job`] is one run of symmap on a set of PEs. A process can have several: a job on an MPI communicator may follow the one that
//! the program's `shmem_init` has started. `PROCESS` holds the latest.

use super::model::{LifecycleModel, Step};
use crate::base::error::Result;
use crate::compat::library_exit;
use crate::diag::report;
use crate::diag::watchdog::{Activity, WaitLimits, Watch, Watchdog};
use crate::job::{self, Job, PROCESS};
use crate::kernel::KernelTimer;
use crate::settings::{Environment, Settings};
use crate::sys::locks::{Mutex, MutexGuard};
use crate::sys::process;
use crate::team::{Closed, LiveExchanges};
use crate::transport::mpi_library;
#[cfg(feature = "openshmem")]
use crate::transport::openshmem::{LifecycleCalls, OpenShmem};

/// Frees a finished job's communicators and the like, where its library goes on running.
pub type CloseTransport = &'static (dyn Fn() + Sync);

/// A job, as the model holds it.
#[derive(Clone, Copy)]
pub struct StartedJob {
    pub job: &'static Job,
    pub close: Option<CloseTransport>,
}

/// The running OpenSHMEM library.
#[cfg(feature = "openshmem")]
#[derive(Clone, Copy)]
pub struct RunningOpenShmem {
    pub library: &'static OpenShmem,
    /// The functions through which it is to be finalized.
    pub calls: LifecycleCalls,
}

/// What the process knows of its jobs and of the libraries under them.
pub struct Lifecycle {
    pub model: LifecycleModel<StartedJob>,
    /// Whether a library's start or finalize is under way, so that a call of `MPI_Init` or the like, which symmap
    /// intercepts, comes from that library and not from the program.
    pub is_in_library: bool,
    /// Whether symmap is starting. An exit from a signal handler can't finalize if it has interrupted symmap. It notices any other
    /// interrupted call by the lock that the call holds, but a start holds none, and so needs this flag.
    pub is_starting: bool,
    /// Whether the program is exiting through a Fortran `STOP` with a text, which means a failure although its status is 0.
    pub has_fortran_stop: bool,
    /// Whether symmap asks for `THREAD_MULTIPLE` when it starts a library.
    pub wants_thread_multiple: bool,
    /// The function that a job calls when it first has symmetric buffers on a GPU.
    pub gpu_listener: Option<job::GpuListener>,
    /// The watchdog, which runs from a start until no job and no team on a communicator is left.
    pub watchdog: Option<Watchdog>,
    /// The real `MPI_Finalize`. symmap intercepts the program's call, and makes it when the jobs on MPI have finished.
    pub end_mpi: Option<fn()>,
    /// The MPI transport, once a job has started on it.
    #[cfg(feature = "mpi")]
    pub mpi: Option<&'static crate::transport::mpi::Mpi>,
    /// The MPI of the teams on communicators, from the first of those until `MPI_Finalize`.
    #[cfg(feature = "mpi")]
    pub team_library: Option<&'static crate::transport::mpi::teams::TeamLibrary>,
    #[cfg(feature = "openshmem")]
    pub openshmem: Option<RunningOpenShmem>,
    /// The job that has its windows in OpenSHMEM's heap.
    #[cfg(feature = "openshmem")]
    pub openshmem_job: Option<&'static Job>,
}

static LIFECYCLE: Mutex<Lifecycle> = Mutex::new(Lifecycle {
    model: LifecycleModel::new(),
    is_in_library: false,
    is_starting: false,
    has_fortran_stop: false,
    wants_thread_multiple: false,
    gpu_listener: None,
    watchdog: None,
    end_mpi: None,
    #[cfg(feature = "mpi")]
    mpi: None,
    #[cfg(feature = "mpi")]
    team_library: None,
    #[cfg(feature = "openshmem")]
    openshmem: None,
    #[cfg(feature = "openshmem")]
    openshmem_job: None,
});

/// Whether the teams on communicators can be used. It is outside the lock, as a forked child must close it.
#[cfg(feature = "mpi")]
pub static MPI_TEAMS_STATUS: crate::team::ContextStatus = crate::team::ContextStatus::new();

/// The exchanges of the teams on communicators.
#[cfg(feature = "mpi")]
pub static MPI_TEAMS_EXCHANGES: std::sync::LazyLock<std::sync::Arc<Mutex<LiveExchanges>>> =
    std::sync::LazyLock::new(Default::default);

#[cfg(feature = "mpi")]
pub static MPI_TEAMS_REPORT: super::team_report::TeamReport = super::team_report::TeamReport::new();

impl Lifecycle {
    /// Stops the watchdog, unless a job or a team may still wait, or an outer wait is on. At the exit, that wait covers the
    /// libraries' finalizes too.
    fn stop_idle_watchdog(&mut self) {
        #[cfg(feature = "mpi")]
        if self.team_library.is_some() {
            return;
        }
        if !self.model.has_job() && !Watch::is_on() {
            self.watchdog = None;
        }
    }
}

/// Locks the process's life cycle. Never hold the lock across a call into a library, which may call back.
pub fn lifecycle() -> MutexGuard<'static, Lifecycle> {
    LIFECYCLE.lock()
}

/// Runs `start`, which starts OpenSHMEM or MPI, and notes the exit handlers that the library registers meanwhile.
pub fn start_library<T>(start: impl FnOnce() -> T) -> T {
    library_exit::record_start(mpi_library::find(), || in_library(start))
}

/// Runs `call` with [`Lifecycle::is_in_library`] set.
fn in_library<T>(call: impl FnOnce() -> T) -> T {
    let outer = std::mem::replace(&mut lifecycle().is_in_library, true);
    let result = call();
    lifecycle().is_in_library = outer;
    result
}

/// Runs `body`, which may start or finish jobs, as a wait that the watchdog times. It starts the watchdog if none runs, and stops it
/// afterwards if no job is left.
pub fn watched<T>(activity: Activity, body: impl FnOnce() -> Result<T>) -> Result<T> {
    if lifecycle().watchdog.is_none() {
        report::read_launcher_variables();
        // A malformed setting is ignored here. The PEs report it together, as their job starts.
        let Settings { warn_after, timeout, .. } = Settings::read(&Environment::current()).unwrap_or_default();
        let mut timer = KernelTimer::default();
        // A kernel's failed call is a likely cause of a long wait.
        let find_cause = move || timer.look(PROCESS.if_running().map(|job| &job.kernels));
        lifecycle().watchdog = Some(Watchdog::start(WaitLimits { warn_after, timeout }, find_cause)?);
    }
    let result = {
        let _watch = Watch::begin(activity);
        body()
    };
    lifecycle().stop_idle_watchdog();
    result
}

/// Notes that MPI is running, and has its finalize call symmap back. `is_ours` tells whether symmap has just started it.
pub fn note_mpi(is_ours: bool) -> Result<()> {
    lifecycle().model.mpi_runs(is_ours);
    // MPI calls the earliest callback last. symmap's must follow the program's, so it is registered as early as possible.
    #[cfg(feature = "mpi")]
    if !std::mem::replace(&mut lifecycle().model.has_mpi_end_callback, true) {
        crate::transport::mpi::callbacks::before_finalize(|| mpi_ends().unwrap_or_else(|error| report::fatal(&error)))?;
    }
    Ok(())
}

/// symmap's callback in `MPI_Finalize`. It finishes the jobs and closes the teams, while MPI still works.
#[cfg(feature = "mpi")]
fn mpi_ends() -> Result<()> {
    // Other threads could still be using the Rust API's buffers, as no borrow ties those to the `mpi` crate's `Universe`.
    if PROCESS.running().is_ok_and(|job| job.rust_buffers.load(std::sync::atomic::Ordering::Relaxed) > 0) {
        return Err(crate::base::error::Error::Library(
            "MPI is ending while symmetric buffers are in use. Drop them before the Universe.".into(),
        ));
    }
    check_exchanges(&MPI_TEAMS_EXCHANGES)?;
    // The jobs come first, since another rank may be waiting in symmap_finalize.
    apply_event(|state| {
        state.model.mpi_ends();
        None
    })?;
    let Some(library) = lifecycle().team_library else { return Ok(()) };
    MPI_TEAMS_REPORT.finish()?;
    crate::sys::exit::on_any_status(|| MPI_TEAMS_REPORT.write_trace());
    if let Some(warnings) = report::take_held_warnings() {
        report::say(warnings);
    }
    MPI_TEAMS_STATUS.close(Closed::MpiFinalized);
    library.library_lock.close();
    let mut state = lifecycle();
    state.team_library = None;
    state.stop_idle_watchdog();
    Ok(())
}

/// Calls `event` to change the model. Then it performs the step that `event` returns, if any, and every step that is due. Collective.
pub fn apply_event(event: impl FnOnce(&mut Lifecycle) -> Option<Step<StartedJob>>) -> Result<()> {
    let perform_all = || {
        let mut step = event(&mut lifecycle());
        // The first error that doesn't stop the steps. It is returned after the last one.
        let mut deferred = Ok(());
        while let Some(due) = step.take().or_else(|| lifecycle().model.next()) {
            if let Step::Finish(StartedJob { job, .. }) = due
                && let Err(error) = check_exchanges(&job.world.context.exchanges)
            {
                // A neighbour may be waiting in that exchange. So if the error is going to end the job, it does so at once.
                if report::errors_end_job() {
                    return Err(error);
                }
                deferred = deferred.and(Err(error));
            }
            perform(due)?;
            // Take a kernel's error now. The next step may be a library's finalize, whose callback would have to treat it as fatal.
            deferred = deferred.and(PROCESS.started().map_or(Ok(()), |job| job.kernels.check()));
        }
        deferred
    };
    match PROCESS.started() {
        // A forked child may run its parent's exit handlers. The job is not its to end.
        Some(job) if job.status.is_closed_as(Closed::ForkedChild) => Ok(()),
        // Errors in kernels are reported before the steps, or else after them.
        Some(job) => job.kernels.check_around(perform_all),
        None => perform_all(),
    }
}

/// Checks that no exchange is still under way.
fn check_exchanges(exchanges: &Mutex<LiveExchanges>) -> Result<()> {
    let checked = exchanges.lock().check_none_is_started();
    // A signal may come in the middle of an exchange, which is no mistake of the program's.
    if checked.is_err() && process::is_in_signal_handler() { Ok(()) } else { checked }
}

fn perform(step: Step<StartedJob>) -> Result<()> {
    match step {
        Step::Barrier(StartedJob { job, .. }) => job::barrier(job)?,
        Step::Finish(StartedJob { job, close }) => watched(Activity::Collective("the finalize"), || {
            job::finish(job)?;
            lifecycle().model.job_finished();
            if let Some(close) = close {
                job::keep_buffers_during(job, close);
            }
            Ok(())
        })?,
        Step::EndOpenShmem => end_openshmem(),
        Step::EndMpi if mpi_library::has_ended() => {}
        Step::EndMpi => {
            library_exit::before_finalize();
            let end_mpi = lifecycle().end_mpi;
            #[cfg(feature = "mpi")]
            let end_mpi = end_mpi.or(Some(crate::transport::mpi::end_library));
            if let Some(end_mpi) = end_mpi {
                end_mpi();
            }
        }
    }
    Ok(())
}

#[cfg(feature = "openshmem")]
fn end_openshmem() {
    let state = lifecycle();
    let Some(RunningOpenShmem { library, calls }) = state.openshmem else { return };
    let job = state.openshmem_job;
    let is_inside_mpi_end = state.model.is_mpi_ending();
    drop(state);
    library_exit::before_finalize();
    let finalize = || in_library(|| library.finalize(calls, is_inside_mpi_end));
    match job {
        Some(job) => job::keep_buffers_during(job, finalize),
        None => finalize(),
    }
}

#[cfg(not(feature = "openshmem"))]
fn end_openshmem() {}
