//! Starting and stopping: which transport a job gets, and who ends which library.
//!
//! A program may start symmap, OpenSHMEM and MPI in any order, and one may start another behind its back. So the
//! libraries that symmap started end together, once nobody who asked for one is still using it.

#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "openshmem")]
pub mod openshmem;

use parking_lot::Mutex;

#[cfg(feature = "mpi")]
pub use self::mpi::init_comm;
use crate::error::{Error, Result};
use crate::heap::{self, Heap};
use crate::settings::{Environment, Settings};
use crate::transport::mpi_library;
use crate::{exit, loader, report};

#[derive(Default)]
struct State {
    /// The heaps that have not finished, the latest last. There are two only where a communicator's heap has taken
    /// the place of the one that `shmem_init` started.
    heaps: Vec<Started>,
    /// Whether the program's own `shmem_init` or `MPI_Init` still awaits its finalize.
    program_uses_openshmem: bool,
    program_uses_mpi: bool,
    /// How to end the libraries that symmap has started, or whose end it has put off, in reverse order.
    endings: Vec<Box<dyn FnOnce() + Send>>,
    /// Whether symmap is inside the start or the end of a library, which may call another.
    is_in_library: bool,
}

impl State {
    fn outlasts_libraries(&self) -> bool {
        self.heaps.first().is_some_and(|started| started.came_first)
    }
}

struct Started {
    heap: &'static Heap,
    /// How many of the program's starts of it await their finalize. `shmem_init` alone doesn't count.
    users: usize,
    /// Whether it was started before the library under it, and so outlasts the program's own use of that.
    came_first: bool,
    /// Releases what the heap holds of a library that goes on.
    close: Option<Box<dyn FnOnce() + Send>>,
}

/// Never held across a call into a library, which may call back.
static STATE: Mutex<State> = Mutex::new(State {
    heaps: Vec::new(),
    program_uses_openshmem: false,
    program_uses_mpi: false,
    endings: Vec::new(),
    is_in_library: false,
});

fn in_library<T>(call: impl FnOnce() -> T) -> T {
    let outer = std::mem::replace(&mut STATE.lock().is_in_library, true);
    let result = call();
    STATE.lock().is_in_library = outer;
    result
}

/// Starts symmap on the library that is running, or starts one, and makes maps symmetric. Collective.
pub fn init(needs_device: bool) -> Result<&'static Heap> {
    let heap = match heap::running() {
        Err(Error::NotStarted) => {
            let heap = start_on_any()?;
            let mut state = STATE.lock();
            let came_first = !state.endings.is_empty() && !state.program_uses_mpi;
            state.heaps.iter_mut().for_each(|started| started.came_first = came_first);
            heap
        }
        running => running?,
    };
    adopt(heap, needs_device)
}

fn adopt(heap: &'static Heap, needs_device: bool) -> Result<&'static Heap> {
    // A program in the proof of concept's style uses the heap until `shmem_finalize`, whatever its libraries do.
    let was_in_use = heap.bound().is_some() || (crate::offload::has_allocator() && STATE.lock().program_uses_openshmem);
    heap::partition::attach(needs_device)?;
    if let Some(started) = STATE.lock().heaps.last_mut() {
        started.users = started.users.max(was_in_use.into()) + 1;
    }
    Ok(heap)
}

fn start_on_any() -> Result<&'static Heap> {
    if mpi_library::has_ended() {
        return Err(Error::Library("MPI is already finalized. Start symmap before MPI_Finalize.".into()));
    }
    #[cfg(all(feature = "mpi", feature = "openshmem"))]
    if mpi_library::is_running() && !openshmem::is_started() {
        return mpi::start_on_world();
    }
    #[cfg(feature = "openshmem")]
    return openshmem::start_heap(None);
    #[cfg(all(feature = "mpi", not(feature = "openshmem")))]
    return mpi::start_on_world();
    #[cfg(not(any(feature = "mpi", feature = "openshmem")))]
    Err(Error::Unsupported("this build of symmap has no transport. Build it with the openshmem or mpi feature.".into()))
}

/// `init_comm` for a Fortran handle.
///
/// # Safety
/// `handle` is a communicator's, if MPI is running.
pub unsafe fn init_fortran_comm(handle: std::ffi::c_int) -> Result<&'static Heap> {
    #[cfg(feature = "mpi")]
    {
        use ::mpi::ffi::{RSMPI_COMM_NULL, RSMPI_Comm_f2c};
        // SAFETY: the conversion is made only while MPI is running, and the caller vouches for the handle.
        unsafe { init_comm(if mpi_library::is_running() { RSMPI_Comm_f2c(handle) } else { RSMPI_COMM_NULL }, true) }
    }
    #[cfg(not(feature = "mpi"))]
    Err(Error::Unsupported(format!(
        "communicator {handle} can't be used: this symmap was built without the mpi feature."
    )))
}

/// The settings, or why they can't be read, and a warning about any unknown ones.
fn read_settings(environment: &Environment) -> (Result<Settings>, Option<String>) {
    (loader::check_live_copy().and_then(|()| Settings::read(environment)), environment.unknown_names())
}

fn register(heap: &'static Heap, close: Option<Box<dyn FnOnce() + Send>>) -> &'static Heap {
    STATE.lock().heaps.push(Started { heap, users: 0, came_first: false, close });
    heap
}

/// Takes on the end of a library that symmap has started.
fn own_library(ending: impl FnOnce() + Send + 'static) {
    STATE.lock().endings.push(Box::new(ending));
    exit::on_success(finalize_at_exit);
}

/// Stops symmap, and ends the libraries that only it was using. Collective. Starts and finalizes nest: all
/// but the outermost are barriers. After that, a call does nothing.
pub fn finalize() -> Result<()> {
    if let Err(error @ (Error::NotStarted | Error::Unsupported(_))) = heap::running() {
        return Err(error);
    }
    let mut state = STATE.lock();
    if let Some(inner) = state.heaps.last_mut().filter(|started| started.users > 1) {
        inner.users -= 1;
        let heap = inner.heap;
        drop(state);
        return heap.barrier();
    }
    drop(state);
    // The PEs outside a communicator stay on OpenSHMEM's heap until `shmem_finalize`, and so must these.
    let keeps_first = heap::running().is_err() || STATE.lock().heaps.len() > 1;
    finish_heaps(keeps_first.into())?;
    settle();
    Ok(())
}

/// Finishes the latest heaps, until `keep` are left.
fn finish_heaps(keep: usize) -> Result<()> {
    loop {
        let Some(heap) = STATE.lock().heaps.iter().skip(keep).next_back().map(|started| started.heap) else {
            return Ok(());
        };
        heap.finish()?;
        let close = STATE.lock().heaps.pop().and_then(|started| started.close);
        if let Some(close) = close {
            heap.outlive(|| in_library(close));
        }
    }
}

/// Ends the libraries that are symmap's to end, unless they are still in use.
fn settle() {
    let mut state = STATE.lock();
    if !state.heaps.is_empty() || state.program_uses_openshmem || state.program_uses_mpi {
        return;
    }
    let endings = std::mem::take(&mut state.endings);
    drop(state);
    in_library(|| endings.into_iter().rev().for_each(|ending| ending()));
}

/// Lets the job end with no finalize, which the program is about to do by `shmem_global_exit`.
pub fn abandon() {
    std::mem::forget(std::mem::take(&mut *STATE.lock()));
}

/// A program that exits with 0 and has not finalized gets its finalize here: without one, Open MPI crashes.
/// After any other status, the launcher ends the other PEs, and waiting for them could hang.
fn finalize_at_exit() {
    if mpi_library::has_ended() {
        return;
    }
    if let Err(error) = finish_heaps(0) {
        report::fatal(&error);
    }
    let mut state = STATE.lock();
    (state.program_uses_openshmem, state.program_uses_mpi) = (false, false);
    drop(state);
    settle();
}

/// The program calls `MPI_Init`. Says whether MPI is running already, because symmap or OpenSHMEM started it.
pub fn program_starts_mpi() -> bool {
    let is_running = mpi_library::is_running();
    let mut state = STATE.lock();
    if state.is_in_library {
        return false;
    }
    let was_used = std::mem::replace(&mut state.program_uses_mpi, true);
    is_running && !was_used
}

/// The program calls `MPI_Finalize`. `end_mpi` does that for real, and is called now, later or not at all.
pub fn program_ends_mpi(end_mpi: fn()) -> Result<()> {
    let mut state = STATE.lock();
    if state.is_in_library {
        drop(state);
        end_mpi();
        return Ok(());
    }
    state.program_uses_mpi = false;
    // Ending Open MPI's OpenSHMEM ends MPI too.
    state.endings.insert(
        0,
        Box::new(move || {
            if !mpi_library::has_ended() {
                end_mpi()
            }
        }),
    );
    let keep = (state.program_uses_openshmem || state.outlasts_libraries()).into();
    drop(state);
    finish_heaps(keep)?;
    settle();
    Ok(())
}

/// Whether the heap's window in host memory may be needed. It isn't where every offload device is a GPU.
fn may_bind_to_host() -> bool {
    #[cfg(feature = "cuda")]
    if let Ok(crate::ids::Memory::Cuda(_)) = crate::offload::default_device().and_then(crate::offload::memory_of) {
        return crate::cuda::device_count() != Ok(crate::offload::device_count());
    }
    true
}

/// Whether a library's start or end is calling, and not the program.
pub fn is_in_library() -> bool {
    STATE.lock().is_in_library
}
