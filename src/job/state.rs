//! The process's life cycle, and doing what its events say is due.

use parking_lot::{Mutex, MutexGuard};

use crate::error::Result;
use crate::heap::{self, GpuListener, Heap};
use crate::life::{Calling, Due, Life};
use crate::placement::allocator;
use crate::settings::{Environment, Settings};
use crate::transport::{Transport, mpi_library};
use crate::{exit, hook, loader, report};

/// A heap, and how to release what it holds of a library that goes on.
type Started = (&'static Heap, Option<&'static (dyn Fn() + Sync)>);

pub struct Job {
    pub life: Life<Started, Box<dyn FnOnce() + Send>>,
    pub gpu_listener: Option<GpuListener>,
    #[cfg(feature = "openshmem")]
    pub openshmem: Option<&'static crate::transport::openshmem::OpenShmem>,
    /// The heap that has its windows in that library.
    #[cfg(feature = "openshmem")]
    pub openshmem_heap: Option<&'static Heap>,
}

static JOB: Mutex<Job> = Mutex::new(Job {
    life: Life::new(),
    gpu_listener: None,
    #[cfg(feature = "openshmem")]
    openshmem: None,
    #[cfg(feature = "openshmem")]
    openshmem_heap: None,
});

/// Never hold it across a call into a library, which may call back.
pub fn job() -> MutexGuard<'static, Job> {
    JOB.lock()
}

pub fn in_library<T>(call: impl FnOnce() -> T) -> T {
    let outer = std::mem::replace(&mut job().life.calling, Calling::Library);
    let result = call();
    job().life.calling = outer;
    result
}

/// Whether a library's start or end is calling, and not the program.
pub fn is_in_library() -> bool {
    job().life.calling == Calling::Library
}

/// The settings, or why they can't be read.
pub fn read_settings(environment: &Environment) -> Result<Settings> {
    loader::check_live_copy().and_then(|()| Settings::read(environment))
}

/// Collective. `close` releases what the heap holds of a library that outlasts it.
pub fn start_heap(
    transport: &'static dyn Transport,
    settings: Result<Settings>,
    close: Option<&'static (dyn Fn() + Sync)>,
) -> Result<&'static Heap> {
    let (warning, listener) = (Environment::current().unknown_names(), job().gpu_listener);
    heap::start(transport, settings, warning, may_bind_to_host(), listener)
        .inspect(|heap| job().life.heap_started((heap, close)))
}

/// Makes maps symmetric, for one more user of `heap`.
pub fn adopt(heap: &'static Heap, needs_device: bool) -> Result<&'static Heap> {
    let has_allocator = allocator::is_any_set();
    hook::attach_heap(needs_device)?;
    job().life.program_starts_symmap(heap.bound().is_some(), has_allocator);
    Ok(heap)
}

/// Takes on the end of a library that symmap has started.
pub fn own_library(ending: impl FnOnce() + Send + 'static, found_mpi: bool) {
    job().life.library_started(Box::new(ending), found_mpi);
    exit::on_success(finalize_at_exit);
}

/// Has `event` happen, and does what is then due to the heaps. Collective.
pub fn finish(event: impl FnOnce(&mut Job) -> Due<Started>) -> Result<()> {
    let due = event(&mut job());
    match due {
        Due::Barrier((heap, _)) => heap.barrier(),
        Due::Finish(heaps) => heaps.into_iter().try_for_each(|(heap, close)| {
            heap.finish()?;
            job().life.heap_finished();
            close.inspect(|close| heap.outlive(|| in_library(close)));
            Ok(())
        }),
    }
}

/// As [`finish`], and then ends the libraries that nobody uses any more.
pub fn end(event: impl FnOnce(&mut Job) -> Due<Started>) -> Result<()> {
    // A forked child may run its parent's exit handlers. The job is not its to end.
    if heap::started().is_some_and(Heap::is_child) {
        return Ok(());
    }
    finish(event)?;
    let endings = job().life.take_endings();
    in_library(|| endings.into_iter().for_each(|ending| ending()));
    Ok(())
}

/// A program that exits with 0 and has not finalized gets its finalize here: without one, Open MPI crashes.
/// After any other status, the launcher ends the other PEs, and waiting for them could hang.
fn finalize_at_exit() {
    if !mpi_library::has_ended() {
        end(|job| job.life.process_exits()).unwrap_or_else(|error| report::fatal(&error));
    }
}

/// Whether the heap's window in host memory may be needed. It isn't where every offload device is a GPU.
pub fn may_bind_to_host() -> bool {
    #[cfg(feature = "cuda")]
    if let Ok(crate::ids::Memory::Cuda(_)) = crate::openmp::default_device().and_then(crate::openmp::memory_of) {
        return crate::cuda::device_count() != Ok(crate::openmp::device_count());
    }
    true
}
