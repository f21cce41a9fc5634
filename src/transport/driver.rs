//! A window in GPU memory for the PEs of one node, which needs nothing but the GPUs' driver.
//!
//! It is one plain allocation, so the program's other libraries can do with a buffer there what they can with any. A PE publishes
//! its allocation's IPC handle in the control window, and a peer maps it at its first use. Without peer access, the peer maps it in a
//! context on the owner's GPU instead, and data passes through page-locked memory.
//!
//! This code has run on a stand-in for the driver, and not yet on a GPU.

use super::interface::Window;
use super::segment::Segment;
use super::transfer::{Completion, Direction, Transfer};
use super::wait::Waiter;
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::base::size::Size;
use crate::base::strided::{Strided, StridedCopy};
use crate::device::{
    self, Engine, ExportedMemory, Gpu, GpuName, HIDDEN_GPU_CURE, ImportedMemory, Location, PeerMemory, Scratch, Stream,
    TRIAL_BYTES,
};
use crate::sys::locks::Mutex;

/// The most that passes through the host at once.
const BOUNCE_BYTES: usize = 1 << 20;

/// Where each PE publishes its window, as an [`ExportedMemory`].
#[derive(Clone, Copy)]
pub struct PublishedWindows {
    pub control: &'static Segment,
    pub offset: Offset,
}

/// How this PE reaches another's window.
enum PeerMapping {
    PeerAccess(PeerMemory),
    /// The window is mapped for its own GPU, at the first transfer.
    ThroughHost {
        exported: ExportedMemory,
        imported: Option<ImportedMemory>,
    },
}

/// This PE's window in GPU memory, and its access to the windows of the node's other PEs.
pub struct DriverWindow {
    base: usize,
    /// After so many bytes, the allocation has a word for each peer's trial of its peer access.
    bytes: usize,
    my_pe: Pe,
    published: PublishedWindows,
    /// The route to each PE, from its first use on.
    routes: Box<[Mutex<Option<PeerMapping>>]>,
    /// All transfers go in order through this stream.
    stream: Stream,
    waiter: Waiter,
    /// Whether the stream has been given work since it was last waited for.
    is_pending: Mutex<bool>,
}

fn allocate(gpu: Gpu, bytes: usize) -> Result<usize> {
    let mut outcome = gpu.allocate(Location::Device, bytes);
    if outcome.is_err() && device::release_idle_blocks(gpu.ordinal, Location::Device) {
        outcome = gpu.allocate(Location::Device, bytes);
    }
    let Err(Error::OutOfMemory(_)) = outcome else { return outcome };
    let free_bytes = gpu.free_bytes()?;
    let lower = match (free_bytes / 8 * 7) >> 20 {
        0 => "Free some of its memory".into(),
        mebibytes => format!("Lower SYMMAP_HEAP_SIZE to {mebibytes}M or less"),
    };
    Err(Error::OutOfMemory(format!(
        "{} has {} free, and the heap needs {}. {lower}, or give each PE a GPU of its own: see symmap_node_pe().",
        GpuName(gpu.ordinal),
        Size(free_bytes as u64),
        Size(bytes as u64)
    )))
}

impl DriverWindow {
    /// Makes a window of `bytes` on the GPU `ordinal`. This involves no other PE.
    pub fn new(
        ordinal: u32,
        bytes: usize,
        published: PublishedWindows,
        my_pe: Pe,
        n_pes: usize,
        waiter: Waiter,
    ) -> Result<Self> {
        let stream = Stream::on(ordinal)?;
        let base = allocate(stream.gpu, bytes + n_pes * TRIAL_BYTES)?;
        let routes = (0..n_pes).map(|_| Mutex::default()).collect();
        let window = Self { base, bytes, my_pe, published, routes, stream, waiter, is_pending: false.into() };
        if n_pes > 1 {
            window.publish().inspect_err(|_| _ = window.release(false))?;
        }
        Ok(window)
    }

    fn publish(&self) -> Result<()> {
        let exported = ExportedMemory::of(self.stream.gpu, self.base)?.ok_or_else(|| {
            Error::Unsupported(format!(
                "{} can't share its memory with other processes.",
                GpuName(self.stream.gpu.ordinal)
            ))
        })?;
        let PublishedWindows { control, offset } = self.published;
        // SAFETY: the control window has this place, and no peer reads it before it has heard of a buffer here.
        unsafe { (control.own_address(offset) as *mut ExportedMemory).write(exported) };
        Ok(())
    }

    /// Runs `body` on the route to another PE, which must have its window.
    fn with_route<T>(&self, pe: Pe, body: impl FnOnce(&mut PeerMapping) -> Result<T>) -> Result<T> {
        let route = &mut *self.routes[pe.0].lock();
        if let Some(route) = route {
            return body(route);
        }
        let mut words = [0; ExportedMemory::WORDS];
        self.published.control.fetch_words(pe, self.published.offset, &mut words)?;
        let exported: ExportedMemory = bytemuck::cast(words);
        if exported.is_none() {
            return Err(Error::Argument(format!("{pe} has no buffer on a GPU.")));
        }
        let trial_offset = self.bytes + self.my_pe.0 * TRIAL_BYTES;
        let with_access = PeerMemory::open(Engine::of(self.stream.gpu.ordinal)?, &exported, trial_offset);
        body(
            route.insert(
                with_access.map_or(PeerMapping::ThroughHost { exported, imported: None }, PeerMapping::PeerAccess),
            ),
        )
    }

    /// The address of the window of `pe`, if this PE's GPU can access it.
    fn direct_base(&self, pe: Pe) -> Result<Option<usize>> {
        if pe == self.my_pe {
            return Ok(Some(self.base));
        }
        self.with_route(pe, |route| {
            Ok(if let PeerMapping::PeerAccess(memory) = route { Some(memory.address) } else { None })
        })
    }

    /// The address of a window that this PE's GPU can't access, and a stream on the GPU that has it.
    fn on_own_gpu_of(&self, pe: Pe) -> Result<(usize, &'static Stream)> {
        let unreachable = |why: String| Error::Unsupported(format!("puts and gets can't reach the GPU of {pe}: {why}"));
        self.with_route(pe, |route| {
            let PeerMapping::ThroughHost { exported, imported } = route else { unreachable!("a route never changes") };
            let ordinal = device::ordinal_with(exported.gpu())
                .ok_or_else(|| unreachable(format!("it is hidden from this process. {HIDDEN_GPU_CURE}")))?;
            if ordinal != self.stream.gpu.ordinal && device::is_exclusive(ordinal)? {
                let why =
                    "there is no peer access, and it is in exclusive-process mode. Have it put in the default mode.";
                return Err(unreachable(why.into()));
            }
            let stream = &Engine::of(ordinal)?.stream;
            let imported = match imported {
                Some(imported) => imported,
                none => none.insert(ImportedMemory::open(stream.gpu, exported)?),
            };
            Ok((imported.address_of(exported), stream))
        })
    }

    /// Does a transfer with no peer access. It is complete on return.
    ///
    /// # Safety
    /// As for [`Window::transfer`].
    unsafe fn through_host(&self, transfer: Transfer) -> Result<()> {
        let (base, their_stream) = self.on_own_gpu_of(transfer.pe)?;
        let bounce = Scratch::new(self.stream.gpu.ordinal, Location::Pinned, BOUNCE_BYTES)?;
        let copy_and_wait = |stream: &Stream, copy| {
            // SAFETY: the caller vouches for the rows, and packed they fit the bounce buffer.
            let queued = unsafe { stream.copy_rows(copy) };
            // Some rows may be queued even after a failure.
            queued.and(self.waiter.for_stream(stream))
        };
        let pass = |part: Transfer| {
            let remote_rows = Strided::with_pitch(base + part.offset, part.rows.remote_pitch);
            let local = (&self.stream, part.packing(bounce.address));
            let remote =
                (their_stream, StridedCopy::packing(remote_rows, part.rows.count, part.rows.bytes, bounce.address));
            let (source, target) = if part.direction == Direction::Put { (local, remote) } else { (remote, local) };
            copy_and_wait(source.0, source.1)?;
            copy_and_wait(target.0, target.1.reversed())
        };
        if transfer.rows.bytes <= BOUNCE_BYTES {
            return transfer.batches(BOUNCE_BYTES).try_for_each(pass);
        }
        transfer.chunks(BOUNCE_BYTES).try_for_each(pass)
    }
}

impl Window for DriverWindow {
    fn memory(&self) -> Memory {
        Memory::Gpu(self.stream.gpu.ordinal)
    }

    fn base(&self) -> DeviceAddress {
        DeviceAddress::new(self.base)
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        self.direct_base(pe).ok()?
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        if transfer.rows.count == 0 || transfer.rows.bytes == 0 {
            return Ok(());
        }
        // SAFETY: as the caller promises.
        let Some(base) = self.direct_base(transfer.pe)? else { return unsafe { self.through_host(transfer) } };
        let mut is_pending = self.is_pending.lock();
        // SAFETY: as the caller promises.
        let started = unsafe { self.stream.copy_rows(transfer.as_copy(base)) };
        // After a failure, the rows that were started must not outlive the caller's memory.
        *is_pending = transfer.completion == Completion::Deferred && started.is_ok();
        if *is_pending { Ok(()) } else { started.and(self.waiter.for_stream(&self.stream)) }
    }

    /// Signals travel on the host's transport. Only completing the puts orders them before a later signal.
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    fn quiet(&self) -> Result<()> {
        let mut is_pending = self.is_pending.lock();
        if *is_pending {
            self.waiter.for_stream(&self.stream)?;
            *is_pending = false;
        }
        Ok(())
    }

    fn disconnect(&self) {
        self.routes.iter().for_each(|route| *route.lock() = None);
    }

    fn release(&self, has_buffers: bool) -> Result<()> {
        // SAFETY: no buffer is left in the allocation.
        if has_buffers { Ok(()) } else { unsafe { self.stream.gpu.free(Location::Device, self.base) } }
    }
}
