//! The heap's window on a GPU, which is opened at its first use.

use std::sync::OnceLock;

use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::device::{self, GpuName, Uuid};
use crate::diag::report;
use crate::heap::Heap;
use crate::settings::value::GpuTransport;
use crate::sys::exit;
use crate::sys::locks::Mutex;
use crate::team::{Coordinator, Members};
use crate::transport::capacity::Capacity;
use crate::transport::wait::Waiter;
use crate::transport::{Segment, Window};

/// Called when symmetric buffers come to be on a GPU, before the first is handed out.
pub type GpuListener = fn(&'static Segment) -> Result<()>;

/// What a [`WindowSource`] needs to know of the job.
#[allow(dead_code, reason = "a build may have no source")]
pub struct WindowRequest {
    pub members: Members,
    pub waiter: Waiter,
    /// The user's `SYMMAP_GPU_TRANSPORT`.
    pub choice: GpuTransport,
    pub capacity: Capacity,
    pub control: &'static Segment,
}

/// Which transport a window has come from.
#[derive(Clone, Copy)]
pub struct WindowOrigin {
    pub transport: GpuTransport,
    /// Completes "it comes from there, because ...".
    pub reason: &'static str,
}

/// A window that has just been opened.
pub struct Opened {
    pub window: Box<dyn Window>,
    pub bytes: usize,
    pub origin: WindowOrigin,
}

/// The transports for one kind of GPU. Some let a PE open its window alone, and others need all PEs to start together.
pub trait WindowSource: Sync {
    /// Whether this PE would choose a transport that all must start together.
    fn wants_collective_start(&self, request: &WindowRequest, ordinal: u32) -> Result<bool>;

    /// Opens a window that needs no other PE.
    fn open_alone(&self, request: &WindowRequest, ordinal: u32) -> Result<Opened>;

    /// Opens the windows of all PEs together, if any PE wants that. `gpus` has the GPU of each PE. Collective.
    fn open_together(
        &self,
        request: &WindowRequest,
        coordinator: &mut Coordinator,
        ordinal: u32,
        gpus: &[Uuid],
    ) -> Result<Option<Opened>>;
}

pub struct GpuWindow {
    heap: &'static Heap,
    /// There is none in a build without GPUs.
    source: Option<&'static dyn WindowSource>,
    request: WindowRequest,
    listener: Option<GpuListener>,
    /// Where the window has come from, once there is one. The lock is held while a window is opened.
    origin: Mutex<Option<WindowOrigin>>,
    /// Why this PE couldn't open the window alone. It doesn't try again.
    failure: OnceLock<Error>,
    /// The GPU of each PE, from the first symmetric buffer on.
    gpus: OnceLock<Vec<Uuid>>,
}

impl GpuWindow {
    pub(super) fn new(
        heap: &'static Heap,
        source: Option<&'static dyn WindowSource>,
        request: WindowRequest,
        listener: Option<GpuListener>,
    ) -> Self {
        Self {
            heap,
            source,
            request,
            listener,
            origin: Mutex::new(None),
            failure: OnceLock::new(),
            gpus: OnceLock::new(),
        }
    }

    pub fn origin(&self) -> Option<WindowOrigin> {
        *self.origin.lock()
    }

    /// The window, if it is on the GPU `ordinal`. If there is none yet and this PE can open one alone, it does so. It tries that
    /// once, and warns of a failure.
    pub fn on(&self, ordinal: u32) -> Result<Option<&'static Segment>> {
        if let Some(source) = self.source.filter(|_| self.heap.segments.gpu.get().is_none()) {
            self.open_alone_once(source, ordinal)?;
        }
        Ok(self.heap.segments.gpu.get().copied().filter(|window| window.memory() == Memory::Gpu(ordinal)))
    }

    #[cold]
    fn open_alone_once(&self, source: &dyn WindowSource, ordinal: u32) -> Result<()> {
        let origin = &mut *self.origin.lock();
        if origin.is_some() {
            return Ok(());
        }
        if let Some(error) = self.failure.get() {
            return Err(error.clone());
        }
        let mut open = || {
            if !source.wants_collective_start(&self.request, ordinal)? {
                self.adopt(source.open_alone(&self.request, ordinal)?, origin);
            }
            Ok(())
        };
        open().inspect_err(|error: &Error| {
            self.failure.get_or_init(|| error.clone());
            report::warn(format_args!(
                "the heap can't be put on {}, so asymmetric maps there are local: {error}",
                GpuName(ordinal)
            ));
        })
    }

    /// The window for the first symmetric buffer, which is on the GPU `ordinal`. Collective.
    pub(super) fn for_symmetric_buffers(
        &self,
        coordinator: &mut Coordinator,
        ordinal: u32,
    ) -> Result<&'static Segment> {
        let Some(source) = self.source else {
            return Err(Error::Collective(format!(
                "this symmap was built without GPUs. Build it with the {} feature.",
                device::DEFAULT_FEATURE
            )));
        };
        let origin = &mut *self.origin.lock();
        coordinator.all_succeed(source.wants_collective_start(&self.request, ordinal))?;
        let [high, low] = coordinator.all_succeed(device::uuid(ordinal))?;
        let gpus: Vec<_> =
            coordinator.all_gather(high).into_iter().zip(coordinator.all_gather(low)).map(Uuid::from).collect();

        // Once one PE has opened its window alone, all others must do the same.
        if !coordinator.any(origin.is_some())
            && let Some(opened) = source.open_together(&self.request, coordinator, ordinal, &gpus)?
        {
            self.adopt(opened, origin);
        }
        let window =
            coordinator.all_succeed(match self.heap.segments.gpu.get().map(|window| (*window, window.memory())) {
                None => source.open_alone(&self.request, ordinal).map(|opened| self.adopt(opened, origin)),
                Some((_, Memory::Gpu(first))) if first != ordinal => Err(Error::Offload(format!(
                    "the buffer is for {}, but an asymmetric map or a reference has put the heap on {}. Call \
                 omp_set_default_device() before the first of those.",
                    GpuName(ordinal),
                    GpuName(first)
                ))),
                Some((window, _)) => Ok(window),
            })?;
        coordinator.all_succeed(self.listener.map_or(Ok(()), |listener| listener(window)))?;
        // To map a peer's window may wait for a running kernel, so that is not left to the first put.
        self.request.members.all().for_each(|pe| _ = window.window().peer_base(pe));
        self.gpus.get_or_init(|| gpus);
        Ok(window)
    }

    /// Whether the atomics of this PE's kernels hold on the symmetric buffers of `pe`. In host memory they always do.
    pub(super) fn has_atomics_on(&self, pe: Pe) -> bool {
        let Some(Memory::Gpu(ordinal)) = self.heap.window().map(Segment::memory) else { return true };
        self.gpus.get().is_some_and(|gpus| device::has_atomics(ordinal, gpus[pe.0]) == Ok(true))
    }

    fn adopt(&self, opened: Opened, origin: &mut Option<WindowOrigin>) -> &'static Segment {
        // The GPU libraries' exit handlers must not run before a finalize that is left to symmap's own handler.
        exit::also_early();
        *origin = Some(opened.origin);
        let no_direct_addresses = vec![0; self.request.members.n_pes].into();
        let segment = Segment::new(opened.window, opened.bytes, no_direct_addresses);
        let segment = self.heap.segments.gpu.get_or_init(|| Box::leak(Box::new(segment)));
        self.heap.registry.invalidate_lookups();
        segment
    }
}
