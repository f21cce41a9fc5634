//! What every start does, whichever library the job runs on.

use super::model::TransportLibrary;
use super::state::{CloseTransport, StartedJob, lifecycle, watched};
use crate::base::error::{Error, Result};
use crate::diag::report::{self, Topic};
use crate::diag::watchdog::{Activity, Watch};
use crate::job::{self, Job, PROCESS};
use crate::offload;
use crate::offload::placement::{allocator, threads};
use crate::settings::{Environment, Settings, at_load};
use crate::sys::{launcher, loader};
use crate::transport::{Transport, mpi_library};

/// The arguments of [`start_job`].
pub struct JobStart {
    pub transport: &'static dyn Transport,
    pub library: TransportLibrary,
    /// The settings, or an error that the PEs are to report together.
    pub settings: Result<Settings>,
    pub close: Option<CloseTransport>,
    /// True if a call such as `symmap_init` starts the job, and false if the program's `shmem_init` does.
    pub by_symmap: bool,
}

/// Reads the settings. It also fails if the process holds two copies of symmap, and the other one is in charge.
pub fn read_settings(environment: &Environment) -> Result<Settings> {
    loader::check_live_copy()?;
    let mut settings = Settings::read(environment)?;
    settings.disabled = at_load::in_effect(settings.disabled)?;
    Ok(settings)
}

/// Runs `start`, which is the whole of a call such as `symmap_init`, under the watchdog. `name` is that call's, for messages.
pub fn run_start<T>(name: &'static str, start: impl FnOnce() -> Result<T>) -> Result<T> {
    mpi_library::check_only_one_is_loaded()?;
    if !lifecycle().model.has_job() && !Watch::is_on() {
        // An earlier team may have started the watchdog, and the program may have set other limits since.
        lifecycle().watchdog = None;
    }
    let was_starting = std::mem::replace(&mut lifecycle().is_starting, true);
    let result = watched(Activity::Start(name), start);
    lifecycle().is_starting = was_starting;
    result
}

/// Starts a job on a transport that is running, and reports it to the model. Collective.
pub fn start_job(JobStart { transport, library, settings, close, by_symmap }: JobStart) -> Result<&'static Job> {
    let end_job = Box::leak(Box::new(|| transport.end_job()));
    report::identify(report::Identity { pe: transport.my_pe(), n_pes: transport.n_pes(), end_job });
    let gpu_listener = lifecycle().gpu_listener;
    let warning = Environment::current().unknown_names();
    let options = job::StartOptions { settings, warning, may_be_on_host: may_need_host_window(), gpu_listener };
    let job = job::start(&PROCESS, transport, options)?;
    job::fork::install_fork_handlers();
    lifecycle().model.job_started(StartedJob { job, close }, library, by_symmap);
    #[cfg(feature = "openshmem")]
    if library == TransportLibrary::OpenShmem {
        lifecycle().openshmem_job = Some(job);
    }
    Ok(job)
}

/// Refuses a job of one PE if the launcher has started several processes. That happens with the launcher of another MPI, under which
/// each process is a job of its own. Under Slurm it may be meant, and is only a warning.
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

/// Fails on every PE if the maps of one can't use the heap. Its peers would otherwise wait in their first map. Collective.
fn check_offload(job: &Job, needs_device: bool) -> Result<()> {
    let own_result = offload::check_for_heap(needs_device);
    let joint_result = job.world.coordinator().all_succeed(own_result.clone());
    own_result.and(joint_result)
}

/// Counts one more start on `job`, which a finalize must match. `name` is the call's, for messages. The outermost start is collective,
/// and has OpenMP's maps allocate from the heap.
pub fn count_init(name: &'static str, job: &'static Job, needs_device: bool) -> Result<&'static Job> {
    let is_outermost = !lifecycle().model.is_started_by_program();
    if is_outermost {
        run_start(name, || check_offload(job, needs_device))?;
    } else {
        offload::check_for_heap(needs_device)?;
    }
    let has_allocator = allocator::is_any_set();
    let was_in_use = lifecycle().model.program_starts_symmap(job.heap.window().is_some(), has_allocator);
    // A library's start, perhaps on another thread, must not undo what the program has set up.
    if !was_in_use {
        threads::attach();
    }
    if is_outermost {
        offload::attach_heap();
    }
    Ok(job)
}

/// Whether the heap may need a window in host memory. It doesn't if every offload device is a GPU.
pub fn may_need_host_window() -> bool {
    // A failure is reported when the program attaches.
    let _ = offload::follow_new_runtime(0);
    if let Ok(crate::base::ids::Memory::Gpu(_)) = crate::openmp::default_device().and_then(crate::openmp::memory_of) {
        let are_all_gpus = crate::device::count() == crate::openmp::device_count();
        return !are_all_gpus;
    }
    true
}
