//! The handle of a running PE: the start, the finalize, and the calls that need no buffer.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory, Pe};
use crate::base::map_scope::MapScope;
use crate::heap::{DeviceMemory, MemorySpace};
use crate::job::stats::Stats;
use crate::job::{self, Job, PROCESS};
use crate::kernel::Peers;
use crate::offload::placement::scope;
use crate::{lifecycle, offload, openmp};

/// The handle of a running PE. Buffers borrow it, so none outlives [`finalize`](Self::finalize).
///
/// It stays on the thread that made it, which makes the collective calls. If it is dropped, nothing waits: the
/// finalize happens when the process exits with status 0, and any other status ends the whole job.
///
/// ```standalone_crate
/// let runtime = symmap::Runtime::init()?;
/// let mut count = [1];
/// runtime.allreduce::<i64>(&mut count, symmap::Op::Sum)?;
/// assert_eq!(count[0] as usize, runtime.n_pes());
/// runtime.finalize()?;
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// A buffer can't be used after the finalize:
///
/// ```compile_fail,E0505
/// let runtime = symmap::Runtime::init().unwrap();
/// let buffer = runtime.alloc::<u8>(1).unwrap();
/// runtime.finalize().unwrap();
/// buffer.write(0, &[1]).unwrap();
/// ```
///
/// Another thread can't make collective calls:
///
/// ```compile_fail,E0277
/// let runtime = symmap::Runtime::init().unwrap();
/// std::thread::scope(|threads| drop(threads.spawn(|| runtime.barrier())));
/// ```
pub struct Runtime {
    pub(super) job: &'static Job,
    on_one_thread: PhantomData<*const ()>,
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime").field("my_pe", &self.my_pe()).field("n_pes", &self.n_pes()).finish_non_exhaustive()
    }
}

/// Where the symmetric heap is. The first symmetric buffer decides, and a later one elsewhere is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// Host memory. This needs no OpenMP runtime.
    Host,
    /// The memory of an OpenMP offload device.
    OpenMp(DeviceId),
    /// The memory of the GPU with this CUDA ordinal. This needs no OpenMP runtime.
    Cuda(u32),
}

/// Has the executable hook libomptarget before any shared library's constructor can register kernels with it, and
/// get ready for one that is opened later.
///
/// Only an executable may have an entry in `.preinit_array`. This function is always inlined, so that the entries are emitted into
/// the crate that calls it, and not into symmap.
#[inline(always)]
fn start_before_libraries() {
    // SAFETY: this emits two addresses, and no instruction.
    unsafe {
        std::arch::asm!(
            ".pushsection .preinit_array,\"aw\",%preinit_array",
            ".balign 8",
            ".8byte {}",
            ".popsection",
            ".pushsection .init_array,\"aw\",%init_array",
            ".balign 8",
            ".8byte {}",
            ".popsection",
            sym offload::start_early,
            sym crate::compat::libomptarget::expect_late_libomptarget,
            options(nomem, nostack, preserves_flags),
        );
    }
}

impl Runtime {
    /// Joins OpenSHMEM or MPI if one is running, or else starts one. From here on, the maps that C or Fortran
    /// code makes on this thread are symmetric too. Collective. With no launcher, the program is one PE.
    ///
    /// # Errors
    /// A setting is malformed or differs between PEs, the heap can't be had, or there already is a runtime.
    #[inline(always)]
    pub fn init() -> Result<Self> {
        start_before_libraries();
        Self::start(&|| lifecycle::init(false))
    }

    /// As [`init`](Self::init), over MPI, on the ranks of `communicator` alone. A PE's number is its rank.
    /// Collective on that communicator.
    #[cfg(feature = "mpi")]
    #[inline(always)]
    pub fn init_comm(communicator: &impl mpi::traits::Communicator) -> Result<Self> {
        start_before_libraries();
        // SAFETY: the `mpi` crate's communicators are valid.
        Self::start(&|| unsafe { lifecycle::init_comm(communicator.as_raw(), false) })
    }

    fn start(start: &dyn Fn() -> Result<&'static Job>) -> Result<Self> {
        static EXISTS: AtomicBool = AtomicBool::new(false);
        if EXISTS.swap(true, Relaxed) {
            // After the finalize, the better error is the one that says so.
            PROCESS.running()?;
            return Err(Error::Argument("this process has made its Runtime already. Pass that one around.".into()));
        }
        // Safe code can call MPI on this thread, through the `mpi` crate, while another thread is in a put.
        lifecycle::ask_for_thread_multiple();
        let job = start().inspect_err(|_| EXISTS.store(false, Relaxed))?;
        job.transport
            .library_lock()
            .share_with_this_thread("Start MPI with Threading::Multiple, or leave its start to symmap.");
        crate::diag::report::note_rust_program();
        Ok(Self { job, on_one_thread: PhantomData })
    }

    /// Completes all transfers, waits for every PE, and ends what [`init`](Self::init) started. Collective.
    ///
    /// # Errors
    /// Another PE is in a different collective call, or a call in one of this PE's kernels has failed.
    pub fn finalize(self) -> Result<()> {
        lifecycle::finalize()
    }

    /// This PE.
    pub fn my_pe(&self) -> Pe {
        self.job.my_pe()
    }

    /// How many PEs the job has.
    pub fn n_pes(&self) -> usize {
        self.job.n_pes()
    }

    /// This PE's position among those of its node, from 0. Use it to choose a GPU.
    pub fn node_pe(&self) -> usize {
        self.job.world.members.node_pe()
    }

    /// Makes earlier puts, atomics and signals reach each PE before later ones.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        PROCESS.running()?.segments.fence()
    }

    /// Completes this PE's earlier puts, atomics and signals.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        PROCESS.running()?.quiet()
    }

    /// A [`quiet`](Self::quiet), and then a wait for every PE. Collective.
    pub fn barrier(&self) -> Result<()> {
        PROCESS.running().and_then(job::barrier_and_check)
    }

    /// What a C or Fortran kernel needs to communicate. It is valid for the symmetric buffers that exist now, each until it is
    /// dropped, and for all [`device_signals`](Self::device_signals). It involves no other PE.
    ///
    /// If a call in a kernel fails, the next quiet, barrier or finalize returns the error, but still does its own work.
    pub fn peers(&self) -> Result<Peers> {
        PROCESS.running()?.peers()
    }

    /// Runs `body` so that the maps which C or Fortran code makes in it are as `scope` says.
    pub fn scope<R>(&self, scope: impl Into<MapScope>, body: impl FnOnce() -> R) -> Result<R> {
        /// Ends the scope, also if `body` panics.
        struct ScopeGuard;
        impl Drop for ScopeGuard {
            fn drop(&mut self) {
                scope::end().expect("the scope is still open");
            }
        }
        scope::begin(scope.into())?;
        let _guard = ScopeGuard;
        Ok(body())
    }

    /// Sets the scope of the maps that C or Fortran code makes in no [`scope`](Self::scope), on any thread. It may be
    /// called before the start. `SYMMAP_DEFAULT_SCOPE` overrides it.
    pub fn set_default_scope(scope: impl Into<MapScope>) {
        scope::set_default(scope.into());
    }

    /// This PE's figures on the heap and on traffic.
    pub fn stats(&self) -> Stats {
        job::stats::of(self.job)
    }
}

impl Device {
    pub(super) fn memory_space(self) -> Result<MemorySpace> {
        match self {
            Self::Host => Ok(MemorySpace::Heap(DeviceMemory::plain(Memory::Host))),
            Self::Cuda(ordinal) => Ok(MemorySpace::Heap(DeviceMemory::plain(Memory::Gpu(ordinal)))),
            Self::OpenMp(device) => {
                offload::open_libomptarget()?;
                openmp::check_device(device.0.into()).and_then(DeviceMemory::of).map(MemorySpace::Heap)
            }
        }
    }
}
