//! The state of a PE, and the way to it from a C entry point.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering::Acquire, Ordering::Release,
};

use super::board::Board;
use super::chart::Chart;
use super::control;
use super::exchanges::Exchanges;
use super::leases::Leases;
use super::mailboxes::Mailboxes;
use super::nodes::Nodes;
use super::tickets::Tickets;
use super::trace::Trace;
use super::usage::{Traffic, Usage};
use crate::agreement::{Agreement, Recent, SizeSlot};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory, Pe};
use crate::base::range::Loft;
use crate::diag::report;
use crate::directory;
use crate::settings::Settings;
use crate::settings::value::GpuTransport;
use crate::sys::loader;
use crate::sys::locks::Mutex;
use crate::transport::capacity::Capacity;
use crate::transport::messenger::Messenger;
use crate::transport::wait::Waiter;
use crate::transport::{Routes, Segment, Transport};

/// Called when symmetric buffers come to be on a GPU, before the first is handed out.
pub type GpuListener = fn(&'static Segment) -> Result<()>;

/// It is made once and never dropped, so that frees stay harmless while the process exits.
pub struct Heap {
    pub transport: &'static dyn Transport,
    pub my_pe: Pe,
    pub n_pes: usize,
    pub settings: Settings,
    pub waiter: Waiter,
    pub routes: Routes,
    pub messenger: Option<&'static dyn Messenger>,
    pub exchanges: Mutex<Exchanges>,
    pub traffic: Traffic,
    pub trace: Trace,
    /// How many buffers safe Rust code can reach.
    pub lent_buffers: AtomicUsize,
    /// Whether a Rust program has it, so that errors return whatever C's mode is.
    pub is_for_rust: AtomicBool,
    pub(super) stage: AtomicU8,
    pub(super) nodes: Nodes,
    /// The address of the first signal.
    pub(super) signals: usize,
    /// How large the heap is.
    pub room: Capacity,
    /// Whether a page that is first touched may not be there to have, and whether a network has registered the pages.
    pub(super) is_tight: bool,
    pub(super) is_pinned: bool,
    /// The symmetric blocks lie below this offset, and the asymmetric ones above.
    pub(super) frontier: AtomicU64,
    pub(super) upper: Mutex<Upper>,
    pub tickets: Tickets,
    pub(super) leases: Leases,
    /// Whether every PE's kernel can do what hazards need.
    pub(super) has_hazards: bool,
    pub(super) gpus: Gpus,
    /// The one offload device whose buffers are symmetric.
    pub(super) device: OnceLock<DeviceId>,
    /// The device of the first asymmetric buffer.
    pub(super) first_device: OnceLock<DeviceId>,
    /// Held for the whole of a collective call.
    pub(super) agreement: Mutex<(Agreement<Mailboxes>, Recent)>,
    pub(super) usage: Mutex<Usage>,
    /// From the first time that the program prepares for communication inside a kernel.
    pub(super) kernels: OnceLock<Kernels>,
}

/// What the host shares with kernels that communicate.
pub(super) struct Kernels {
    /// That of their device.
    pub memory: Memory,
    pub board: &'static Board,
    /// Whoever holds it may then lock the usage and the directory.
    pub charted: Mutex<Charted>,
    /// Whether `charted` has a refusal.
    pub has_untold: AtomicBool,
    /// The PE because of which a wait was last told to give up.
    pub culprit: AtomicUsize,
}

pub(super) struct Charted {
    pub chart: Chart,
    /// The chart has every live symmetric buffer up to this generation.
    pub generation: u64,
    /// The error of a refused call, until the program is told.
    pub refusal: Option<Error>,
}

/// What it takes to put the heap on a GPU.
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "there is no window on a GPU"))]
pub(super) struct Gpus {
    /// A random number that all PEs share.
    pub job: u64,
    pub is_one_node: bool,
    pub listener: Option<GpuListener>,
    /// Where the window has come from, and why. It is held while the window is made.
    pub source: Mutex<Option<(GpuTransport, &'static str)>>,
    /// Why this PE couldn't make the window alone.
    pub failure: OnceLock<Error>,
    /// The UUID of each PE's GPU, from the first symmetric buffer on.
    pub uuids: OnceLock<Vec<[u64; 2]>>,
}

/// The asymmetric part of the window. Whoever holds it may then lock the directory.
pub(super) struct Upper {
    pub loft: Loft,
    /// That of the latest buffer. Those of symmetric ones count from 0.
    pub generation: u64,
}

impl Upper {
    pub fn new(ceiling: u64, floor: u64) -> Self {
        let mut loft = Loft::new(ceiling);
        loft.move_floor(floor);
        Self { loft, generation: 1 << 63 }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Running,
    Finished,
    /// The process is a forked child.
    Child,
    /// It is one, and has no copy of its parent's buffers.
    ChildWithoutCopy,
}

/// The heap that was started last.
static LATEST: AtomicPtr<Heap> = AtomicPtr::new(std::ptr::null_mut());

/// The heap, also after the finalize.
#[inline(always)]
pub fn started() -> Option<&'static Heap> {
    // SAFETY: only a leaked heap is stored.
    unsafe { LATEST.load(Acquire).as_ref() }
}

#[inline(always)]
pub fn running() -> Result<&'static Heap> {
    started().filter(|heap| heap.is_running()).ok_or_else(not_running)
}

#[cold]
fn not_running() -> Error {
    loader::check_live_copy().err().unwrap_or_else(|| match started() {
        None => Error::NotStarted,
        Some(heap) if heap.is_at(Stage::Finished) => Error::Finalized,
        Some(_) => Error::Unsupported("this process is a forked child, and no PE. Make the call in the parent.".into()),
    })
}

impl Heap {
    pub(super) fn publish(self) -> &'static Self {
        let heap = Box::leak(Box::new(self));
        LATEST.store(heap, Release);
        directory::forget_look_ups();
        heap
    }

    #[inline(always)]
    pub(super) fn is_at(&self, stage: Stage) -> bool {
        self.stage.load(Acquire) == stage as u8
    }

    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.is_at(Stage::Running)
    }

    pub fn is_child(&self) -> bool {
        self.is_at(Stage::Child) || self.is_at(Stage::ChildWithoutCopy)
    }

    /// The addresses of the live blocks in `window`, in order.
    pub(super) fn blocks_in(window: &Segment) -> Vec<Range<usize>> {
        let blocks = directory::read();
        blocks.in_windows().map(|(block, _)| block).filter(|block| window.addresses().contains(&block.start)).collect()
    }

    #[inline(always)]
    pub fn check_pe(&self, pe: i64) -> Result<Pe> {
        if (pe as usize) < self.n_pes {
            Ok(Pe(pe as usize))
        } else {
            Err(Error::NoSuchPe { pe, n_pes: self.n_pes, hint: "" })
        }
    }

    /// The window that the heap is in, from the first symmetric allocation on.
    #[inline(always)]
    pub fn bound(&self) -> Option<&'static Segment> {
        self.routes.heap.get().copied()
    }

    /// The window in host memory that staging memory comes from, and mostly the heap's own.
    #[inline]
    pub fn on_host(&self) -> Option<&'static Segment> {
        self.routes.host
    }

    /// Whether the program's buffers are likely to be on a GPU.
    #[inline]
    pub fn is_beside_gpu(&self) -> bool {
        self.routes.host.is_none() || self.routes.gpu.get().is_some()
    }

    /// Where the window on a GPU has come from, and why.
    pub fn gpu_source(&self) -> Option<(GpuTransport, &'static str)> {
        *self.gpus.source.lock()
    }

    /// Completes this PE's earlier transfers, and reports what kernels have had refused. It is for the program.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        self.routes.quiet()?;
        self.waiter.progress_now_and_then();
        self.check_kernels()
    }

    /// This PE's position among those of its node.
    pub fn node_pe(&self) -> usize {
        self.nodes.neighbours(self.my_pe).take_while(|&pe| pe < self.my_pe).count()
    }

    /// Whether nothing was ever allocated in it.
    pub fn is_unused(&self) -> bool {
        let asymmetric = self.upper.lock().loft.high_water;
        let usage = self.usage.lock();
        (usage.generations, usage.high_water, asymmetric) == (0, 0, 0)
    }

    pub fn device(&self) -> Option<DeviceId> {
        self.device.get().copied()
    }

    /// Whether any of its buffers has been an offload device's.
    #[inline]
    pub fn has_device(&self) -> bool {
        self.device().is_some() || self.first_device.get().is_some()
    }

    /// Whether a failed call ends the job, and doesn't return.
    pub fn errors_end_job(&self) -> bool {
        !self.is_for_rust.load(Acquire) && !report::errors_return()
    }

    /// The size that `pe` gave the buffer in `slot`. Over a network this is a round trip.
    pub fn size_in_slot(&self, slot: SizeSlot, pe: Pe) -> Result<usize> {
        self.routes.control.fetch_word(pe, control::size_offset(slot)).map(|size| size as usize)
    }
}
