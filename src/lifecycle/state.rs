//! The process's life cycle, and doing the steps that it says are due.

use super::model::{Base, Life, Step};
use crate::base::error::{Error, Result};
use crate::compat::library_exit;
use crate::diag::report::{self, Topic};
use crate::diag::watchdog::{Activity, WaitLimits, Watch, Watchdog};
use crate::job::{self, Job, PROCESS};
use crate::kernel::KernelTimer;
use crate::offload;
use crate::offload::placement::allocator;
use crate::settings::{Environment, Settings};
use crate::sys::exit::{self, Moment};
use crate::sys::locks::{self, Mutex, MutexGuard};
use crate::sys::{launcher, loader, process};
use crate::team::Closed;
#[cfg(feature = "openshmem")]
use crate::transport::openshmem::{LifecycleCalls, OpenShmem};
use crate::transport::{Transport, mpi_library};

/// A heap, and how to release what it holds of a library that goes on.
type Started = (&'static Job, Option<&'static (dyn Fn() + Sync)>);

pub struct Lifecycle {
    pub life: Life<Started>,
    /// Whether it is a library's start or end that reaches the wrappers, and not the program.
    pub is_in_library: bool,
    /// Whether a start is under way, and so holds no lock that would show an exit that it has been interrupted.
    is_starting: bool,
    /// Whether the program has met a Fortran `STOP` with a text.
    pub has_stopped: bool,
    /// Whether a library that symmap starts is to let calls overlap.
    pub wants_thread_multiple: bool,
    pub gpu_listener: Option<job::GpuListener>,
    /// There is one from each start until no heap is left.
    watchdog: Option<Watchdog>,
    /// The library's own `MPI_Finalize`, once the program has called it.
    pub end_mpi: Option<fn()>,
    #[cfg(feature = "mpi")]
    pub mpi: Option<&'static crate::transport::mpi::Mpi>,
    #[cfg(feature = "openshmem")]
    pub openshmem: Option<(&'static OpenShmem, LifecycleCalls)>,
    /// The heap that has its windows in that library.
    #[cfg(feature = "openshmem")]
    openshmem_job: Option<&'static Job>,
}

static LIFECYCLE: Mutex<Lifecycle> = Mutex::new(Lifecycle {
    life: Life::new(),
    is_in_library: false,
    is_starting: false,
    has_stopped: false,
    wants_thread_multiple: false,
    gpu_listener: None,
    watchdog: None,
    end_mpi: None,
    #[cfg(feature = "mpi")]
    mpi: None,
    #[cfg(feature = "openshmem")]
    openshmem: None,
    #[cfg(feature = "openshmem")]
    openshmem_job: None,
});

/// Never hold it across a call into a library, which may call back.
pub fn lifecycle() -> MutexGuard<'static, Lifecycle> {
    LIFECYCLE.lock()
}

/// Runs `start`, which is a library's.
pub fn start_library<T>(start: impl FnOnce() -> T) -> T {
    library_exit::watch_start(mpi_library::find(), || in_library(start))
}

fn in_library<T>(call: impl FnOnce() -> T) -> T {
    let outer = std::mem::replace(&mut lifecycle().is_in_library, true);
    let result = call();
    lifecycle().is_in_library = outer;
    result
}

/// The settings, or why they can't be read.
pub fn read_settings(environment: &Environment) -> Result<Settings> {
    loader::check_live_copy().and_then(|()| Settings::read(environment))
}

/// Runs `body`, which may start or end heaps, as a wait for the other PEs.
pub fn watched<T>(activity: Activity, body: impl FnOnce() -> Result<T>) -> Result<T> {
    if lifecycle().watchdog.is_none() {
        report::ask_launcher();
        // The PEs report a malformed setting together, once they have met.
        let Settings { warn_after, timeout, .. } = Settings::read(&Environment::current()).unwrap_or_default();
        let mut timer = KernelTimer::default();
        let look = move || timer.look(PROCESS.if_running().map(|job| &job.kernels));
        lifecycle().watchdog = Some(Watchdog::start(WaitLimits { warn_after, timeout }, look)?);
    }
    let result = {
        let _watch = Watch::begin(activity);
        body()
    };
    // In the exit, the libraries' ends are watched too.
    let state = &mut *lifecycle();
    state.watchdog.take_if(|_| !state.life.has_heap() && !Watch::is_on());
    result
}

/// Runs `start` as the collective call `name`.
pub fn starting<T>(name: &'static str, start: impl FnOnce() -> Result<T>) -> Result<T> {
    mpi_library::check_single()?;
    let was_starting = std::mem::replace(&mut lifecycle().is_starting, true);
    let result = watched(Activity::Start(name), start);
    lifecycle().is_starting = was_starting;
    result
}

/// Collective. `close` releases what the heap holds of a library that outlasts it.
pub fn start_job(
    (transport, base): (&'static dyn Transport, Base),
    settings: Result<Settings>,
    close: Option<&'static (dyn Fn() + Sync)>,
    by_symmap: bool,
) -> Result<&'static Job> {
    let end_job = Box::leak(Box::new(|| transport.end_job()));
    report::identify(report::Identity { pe: transport.my_pe(), n_pes: transport.n_pes(), end_job });
    let gpu_listener = lifecycle().gpu_listener;
    let warning = Environment::current().unknown_names();
    let options = job::StartOptions { settings, warning, may_be_on_host: may_bind_to_host(), gpu_listener };
    let job = job::start(&PROCESS, transport, options)?;
    job::fork::watch_for_children();
    lifecycle().life.heap_started((job, close), base, by_symmap);
    #[cfg(feature = "openshmem")]
    if base == Base::OpenShmem {
        lifecycle().openshmem_job = Some(job);
    }
    Ok(job)
}

/// Refuses a job that is `n_pes` in all, if that is one of several that a launcher of another MPI has left apart.
pub fn check_launcher(n_pes: usize) -> Result<()> {
    let (1, Some((variable, processes @ 2..))) = (n_pes, launcher::size()) else { return Ok(()) };
    let text =
        format!("the launcher has set {variable}: {} If this is meant, unset that.", launcher::mismatch(processes));
    if variable != launcher::SLURM_SIZE {
        return Err(Error::Library(text));
    }
    if launcher::is_first_process() {
        report::warn_once(Topic::Launcher, text);
    }
    Ok(())
}

/// Makes maps symmetric, for one more user of `heap`.
pub fn adopt(job: &'static Job, needs_device: bool) -> Result<&'static Job> {
    let has_allocator = allocator::is_any_set();
    offload::attach_heap(needs_device)?;
    lifecycle().life.program_starts_symmap(job.heap.window().is_some(), has_allocator);
    Ok(job)
}

/// MPI is running. `is_ours` tells whether symmap has just started it.
pub fn note_mpi(is_ours: bool) -> Result<()> {
    lifecycle().life.mpi_runs(is_ours);
    // The earliest callback is called last, so this is done as soon as can be.
    #[cfg(feature = "mpi")]
    if !std::mem::replace(&mut lifecycle().life.hears_mpi_end, true) {
        crate::transport::mpi::callbacks::before_finalize(|| mpi_ends().unwrap_or_else(|error| report::fatal(&error)))?;
    }
    Ok(())
}

#[cfg(feature = "mpi")]
fn mpi_ends() -> Result<()> {
    // Other threads could be inside those buffers, and no borrow ties them to the `mpi` crate's `Universe`.
    if PROCESS.running().is_ok_and(|job| job.rust_buffers.load(std::sync::atomic::Ordering::Relaxed) > 0) {
        return Err(Error::Library(
            "MPI is ending while symmetric buffers are in use. Drop them before the Universe.".into(),
        ));
    }
    end(|state| {
        state.life.mpi_ends();
        None
    })
}

/// Has `event` happen, and does the step that it gives and all that is then due. Collective.
pub fn end(event: impl FnOnce(&mut Lifecycle) -> Option<Step<Started>>) -> Result<()> {
    let perform_all = || {
        let mut step = event(&mut lifecycle());
        let mut checked = Ok(());
        while let Some(due) = step.take().or_else(|| lifecycle().life.next()) {
            if let Step::Finish((job, _)) = due {
                checked = checked.and(check_exchanges(job)?);
            }
            perform(due)?;
            // A library's end may come back here, and could only take a kernel's error for fatal.
            checked = checked.and(PROCESS.started().map_or(Ok(()), |job| job.kernels.check()));
        }
        checked
    };
    match PROCESS.started() {
        // A forked child may run its parent's exit handlers. The job is not its to end.
        Some(job) if job.world.is_closed_as(Closed::ForkedChild) => Ok(()),
        Some(job) => job.kernels.check_around(perform_all),
        None => perform_all(),
    }
}

/// Whether an exchange is still under way. Where that ends the job, it is the outer error, as a neighbour may be waiting.
fn check_exchanges(job: &Job) -> Result<Result<()>> {
    let checked = job.world.exchanges.lock().check_none_is_started();
    match checked {
        // A signal may come at any moment.
        Err(_) if process::is_in_signal_handler() => Ok(Ok(())),
        Err(error) if report::errors_end_job() => Err(error),
        checked => Ok(checked),
    }
}

fn perform(step: Step<Started>) -> Result<()> {
    match step {
        Step::Barrier((job, _)) => job::barrier(job)?,
        Step::Finish((job, close)) => watched(Activity::Collective("the finalize"), || {
            job::finish(job)?;
            lifecycle().life.heap_finished();
            close.inspect(|close| job::outlive_transport(job, close));
            Ok(())
        })?,
        Step::EndOpenShmem => end_openshmem(),
        Step::EndMpi if mpi_library::has_ended() => {}
        Step::EndMpi => {
            library_exit::before_finalize();
            let end_mpi = lifecycle().end_mpi;
            #[cfg(feature = "mpi")]
            let end_mpi = end_mpi.or(Some(crate::transport::mpi::end_library));
            end_mpi.inspect(|end| end());
        }
    }
    Ok(())
}

#[cfg(feature = "openshmem")]
fn end_openshmem() {
    let state = lifecycle();
    let (Some((library, calls)), job, is_inside_mpi_end) =
        (state.openshmem, state.openshmem_job, state.life.is_mpi_ending())
    else {
        return;
    };
    drop(state);
    library_exit::before_finalize();
    let finalize = || in_library(|| library.finalize(calls, is_inside_mpi_end));
    job.map_or_else(finalize, |job| job::outlive_transport(job, finalize));
}

#[cfg(not(feature = "openshmem"))]
fn end_openshmem() {}

/// To be called when symmap may have come to own a library.
pub fn expect_exit() {
    exit::on_success(|moment| finalize_at_exit(moment).unwrap_or_else(|error| report::fatal(&error)));
}

/// A program that exits with 0 and has not finalized gets its finalize here: without one, Open MPI crashes.
/// After any other status, the launcher ends the other PEs, and waiting for them could hang.
fn finalize_at_exit(moment: Moment) -> Result<()> {
    if !lifecycle().life.owns_library() || mpi_library::has_ended() {
        return Ok(());
    }
    let is_in_handler = process::is_in_signal_handler();
    if is_in_handler {
        // Another PE may end the job while this one waits for it, and a checkpoint must be out by then.
        process::flush_c_streams();
        if lifecycle().is_starting {
            locks::leave_interrupted_call();
        }
    }
    let activity = if is_in_handler {
        Activity::ExitInHandler
    } else if lifecycle().has_stopped {
        Activity::Exit(Some("met a STOP"))
    } else {
        Activity::Exit(lifecycle().life.is_mpi_in_use().then_some("exited without MPI_Finalize"))
    };
    let event = |state: &mut Lifecycle| {
        if moment == Moment::Last {
            state.life.process_exits()
        } else {
            state.life.end_heaps()
        }
        None
    };
    watched(activity, || end(event))
}

/// Whether the heap's window in host memory may be needed. It isn't where every offload device is a GPU.
pub fn may_bind_to_host() -> bool {
    if let Ok(crate::base::ids::Memory::Gpu(_)) = crate::openmp::default_device().and_then(crate::openmp::memory_of) {
        return crate::device::count() != crate::openmp::device_count();
    }
    true
}
