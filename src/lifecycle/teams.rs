//! Teams on the program's MPI communicators. They need no job, and leave the program's maps as they are.

use std::sync::Arc;

use mpi::ffi::MPI_Comm;

use super::start::read_settings;
use super::state::{self, MPI_TEAMS_EXCHANGES, MPI_TEAMS_REPORT, MPI_TEAMS_STATUS, lifecycle};
use crate::base::error::{Error, Result};
use crate::diag::report;
use crate::diag::team_name::Numbering;
use crate::diag::trace::Trace;
use crate::diag::watchdog::Activity;
use crate::job::PROCESS;
use crate::offload;
use crate::settings::{Environment, Settings};
use crate::sys::locks::Mutex;
use crate::sys::process::{outnumber_cores, this_node};
use crate::team::{self, Closed, Instruments, LocalMember, Tags, Team, TeamContext};
use crate::transport::gpu_aware;
use crate::transport::mpi::teams::{self, Duplicate, TeamLibrary};
use crate::transport::mpi_library;
use crate::transport::wait::Waiter;

/// What a process sets up for its first team.
struct Setup {
    library: &'static TeamLibrary,
    /// The default settings stand in for malformed ones, until the PEs have reported those together.
    settings: Settings,
    settings_error: Option<Error>,
    instruments: Instruments,
    tags: Arc<Mutex<Tags>>,
}

extern "C" fn in_forked_child() {
    MPI_TEAMS_STATUS.close(Closed::ForkedChild);
}

fn start_instruments(settings: &Settings, library: &TeamLibrary) -> Result<Instruments> {
    // A job has emptied the file already, and may have written its own events to it since.
    let is_writer = !PROCESS.started().is_some_and(|job| job.trace().is_on());
    let trace = settings.trace.as_ref().map(|path| Trace::start(path, is_writer)).transpose()?;
    let instruments = Instruments::new(trace.unwrap_or_default(), settings.stats);
    instruments.trace.save_if_job_is_ended(library.world_rank)?;
    MPI_TEAMS_REPORT.begin(instruments, library.world_rank);
    Ok(instruments)
}

fn setup() -> Result<&'static Setup> {
    static SETUP: Mutex<Option<&'static Setup>> = Mutex::new(None);
    let mut known = SETUP.lock();
    if let Some(setup) = *known {
        return Ok(setup);
    }
    mpi_library::check_only_one_is_loaded()?;
    let library: &TeamLibrary = Box::leak(Box::new(TeamLibrary::new()?));
    state::note_mpi(false)?;
    lifecycle().team_library = Some(library);
    report::identify_unless_known(report::Identity {
        pe: library.world_rank,
        n_pes: library.world_size,
        end_job: &teams::abort,
    });
    // SAFETY: the handler stays loaded, as symmap is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };

    let environment = Environment::current();
    if let Some(warning) = environment.unknown_names() {
        report::say_for_all(format_args!("warning: {warning}"));
    }
    let started =
        read_settings(&environment).and_then(|settings| Ok((start_instruments(&settings, library)?, settings)));
    let setup = match started {
        Ok((instruments, settings)) => {
            Setup { library, settings, settings_error: None, instruments, tags: Arc::default() }
        }
        Err(error) => Setup {
            library,
            settings: Settings::default(),
            settings_error: Some(error),
            instruments: Instruments::new(Trace::default(), false),
            tags: Arc::default(),
        },
    };
    Ok(known.insert(Box::leak(Box::new(setup))))
}

/// Makes a team of the ranks of `communicator`. Collective on that communicator.
///
/// With `is_shared_with_this_thread`, the program may call MPI on this thread at any time, whatever other threads do.
///
/// # Safety
/// `communicator` is null or valid, if MPI is running.
pub unsafe fn team_from_comm(communicator: MPI_Comm, is_shared_with_this_thread: bool) -> Result<Arc<Team>> {
    if !mpi_library::is_running() {
        return Err(Error::Library("MPI is not running. Call this between MPI_Init and MPI_Finalize.".into()));
    }
    MPI_TEAMS_STATUS.check_open()?;
    let Setup { library, settings, settings_error, instruments, tags } = setup()?;
    if is_shared_with_this_thread {
        library.library_lock.share_with_this_thread("Start MPI with Threading::Multiple.");
    }
    state::watched(Activity::Collective("symmap_team_from_comm"), || {
        let waiter = Waiter::cautious(*library);
        // SAFETY: as the caller promises.
        let Duplicate { messages, my_pe, n_pes } = unsafe { library.duplicate(communicator, &waiter) }?;
        let context =
            TeamContext::new(&MPI_TEAMS_STATUS, settings, *instruments, Numbering::MpiWorld, Some(Arc::new(messages)));
        let waiter = Waiter { main_thread: library.main_thread(), ..waiter };
        let readiness = settings_error.clone().map_or_else(offload::follow_maps, Err);
        let sends_device_memory = gpu_aware::takes_memory_of_openmp_devices(settings.gpu_mpi);
        let context =
            TeamContext { exchanges: MPI_TEAMS_EXCHANGES.clone(), tags: tags.clone(), sends_device_memory, ..context };
        let local_member =
            LocalMember { my_pe, n_pes, node: this_node(), shown_as: library.world_rank.0 as u32, readiness };
        let team = team::from_messages(context, local_member, waiter, outnumber_cores)?;
        MPI_TEAMS_REPORT.add(&team);
        Ok(team)
    })
}
