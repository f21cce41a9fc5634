//! The symmetric heap: one window on every PE, the agreement on how it is divided, and the table of its buffers.

mod agreement;
mod allocate;
mod call;
mod control;
mod finish;
mod gpu;
mod group;
mod mailboxes;
mod nodes;
pub mod partition;
#[cfg(test)]
mod simulation;
mod slots;
mod start;
pub mod stats;
mod table;
pub mod trace;

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::Acquire};

use parking_lot::{Mutex, RwLock};

pub use allocate::{Allocation, Place, Wanted};
pub use gpu::on_gpu_window;
pub use slots::{NO_SLOT, Slot};
pub use start::{start, window_bytes};
pub use table::Buffer;

use crate::error::{Error, Result};
use crate::ids::{DeviceId, Pe};
use crate::settings::Settings;
use crate::transport::wait::Waiter;
use crate::transport::{Completion, Direction, Rows, Segment, Transfer, Transport};

type Agreement = agreement::Agreement<mailboxes::Mailboxes>;

/// The state of this PE. It is made once and never dropped, so that frees stay harmless while the process exits.
pub struct Heap {
    pub transport: &'static dyn Transport,
    pub my_pe: Pe,
    pub n_pes: usize,
    pub settings: Settings,
    pub waiter: Waiter,
    pub traffic: stats::Traffic,
    pub control: &'static Segment,
    nodes: nodes::Nodes,
    /// The heap's window in host memory, which is taken at the start unless all devices are GPUs.
    host: OnceLock<&'static Segment>,
    /// The window that the heap is in, from the first symmetric allocation on.
    bound: OnceLock<&'static Segment>,
    /// The one offload device whose buffers are symmetric.
    device: OnceLock<DeviceId>,
    agreement: Mutex<Agreement>,
    table: RwLock<table::Table>,
    slot_generation: AtomicU64,
    /// How many buffers safe Rust code can reach.
    pub lent_buffers: AtomicUsize,
}

/// Null before the start and after the finalize.
static RUNNING: AtomicPtr<Heap> = AtomicPtr::new(std::ptr::null_mut());
static STARTED: AtomicPtr<Heap> = AtomicPtr::new(std::ptr::null_mut());

#[inline(always)]
pub fn running() -> Result<&'static Heap> {
    if_running().ok_or_else(not_running)
}

#[inline(always)]
pub fn if_running() -> Option<&'static Heap> {
    // SAFETY: only a leaked heap is stored.
    unsafe { RUNNING.load(Acquire).as_ref() }
}

#[cold]
fn not_running() -> Error {
    crate::loader::check_live_copy().err().unwrap_or(if started().is_some() {
        Error::Finalized
    } else {
        Error::NotStarted
    })
}

/// The heap, also after the finalize.
pub fn started() -> Option<&'static Heap> {
    // SAFETY: only a leaked heap is stored.
    unsafe { STARTED.load(Acquire).as_ref() }
}

impl Heap {
    #[inline(always)]
    pub fn check_pe(&self, pe: i64) -> Result<Pe> {
        if (pe as usize) < self.n_pes { Ok(Pe(pe as usize)) } else { Err(Error::NoSuchPe { pe, n_pes: self.n_pes }) }
    }

    #[inline(always)]
    pub fn bound(&self) -> Option<&'static Segment> {
        self.bound.get().copied()
    }

    /// This PE's position among those of its node.
    pub fn node_pe(&self) -> usize {
        self.nodes.neighbours(self.my_pe).take_while(|&pe| pe < self.my_pe).count()
    }

    /// Whether nothing was ever allocated in it.
    pub fn is_unused(&self) -> bool {
        self.bound().is_none() && self.table.read().buffers.iter().next().is_none()
    }

    pub fn device(&self) -> Option<DeviceId> {
        self.device.get().copied()
    }

    /// The window that holds `address`, which is then a device address or a signal's.
    pub fn segment_of(&self, address: usize) -> Option<&'static Segment> {
        self.segments().find(|segment| segment.addresses().contains(&address))
    }

    pub fn segments(&self) -> impl Iterator<Item = &'static Segment> {
        self.bound().into_iter().chain([self.control])
    }

    /// The live buffer whose block holds `address`, with the addresses from its first byte to the end of the block.
    pub fn buffer_at(&self, address: usize) -> Option<(Range<usize>, Buffer)> {
        let table = self.table.read();
        let (block, buffer) = table.buffers.find(address)?;
        Some((block.start + usize::from(buffer.lead)..block.end, *buffer)).filter(|(range, _)| range.contains(&address))
    }

    /// Changes before any slot gets another meaning.
    pub fn slot_generation(&self) -> u64 {
        self.slot_generation.load(Acquire)
    }

    /// The size that `pe` gave the buffer in `slot`. Over a network this is a round trip.
    pub fn size_in_slot(&self, slot: Slot, pe: Pe) -> Result<usize> {
        let mut size = 0usize;
        let (offset, local, rows) = (control::size_offset(slot), &raw mut size as usize, Rows::one(size_of::<usize>()));
        let transfer =
            Transfer { direction: Direction::Get, pe, offset, local, rows, completion: Completion::Blocking };
        // SAFETY: the slot lies in the control window, and `size` is one word.
        unsafe { self.control.transfer(transfer) }.map(|()| size)
    }

    /// Orders this PE's earlier puts, atomics and signals to each PE before its later ones.
    #[inline(always)]
    pub fn fence(&self) -> Result<()> {
        self.bound().map_or(Ok(()), Segment::fence)?;
        self.control.fence()
    }

    /// Completes this PE's earlier puts, gets, atomics and signals.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        self.bound().map_or(Ok(()), Segment::quiet)?;
        self.control.quiet()
    }
}
