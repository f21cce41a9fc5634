//! The parts of a job.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::gpu_window::GpuWindow;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::trace::Trace;
use crate::heap::Heap;
use crate::kernel::{KernelMonitor, Peers};
use crate::reference::{HandleTable, LeaseClient};
use crate::settings::Settings;
use crate::team::window::WindowOpener;
use crate::team::{ContextStatus, Members, Team};
use crate::transport::{Segments, Traffic, Transport};

/// It is never dropped, so that frees stay harmless while the process exits.
pub struct Job {
    pub transport: &'static dyn Transport,
    pub settings: &'static Settings,
    /// All the PEs.
    pub world: Arc<Team>,
    /// Whether the job is running. Its teams share this.
    pub status: &'static ContextStatus,
    /// A copy of `world.members`, which saves a put one load.
    pub(super) members: Members,
    /// This PE's windows, and the ordering of transfers across them.
    pub segments: &'static Segments,
    pub heap: &'static Heap,
    pub gpu: GpuWindow,
    /// The references to this PE's buffers.
    pub handles: &'static HandleTable,
    /// This PE's holds on other PEs' buffers.
    pub leases: LeaseClient,
    pub kernels: KernelMonitor,
    /// How many buffers safe Rust code can reach. The library below must not end while there are any.
    pub rust_buffers: AtomicUsize,
}

impl Job {
    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.status.is_open()
    }

    #[inline(always)]
    pub fn my_pe(&self) -> Pe {
        self.members.my_pe
    }

    #[inline(always)]
    pub fn n_pes(&self) -> usize {
        self.members.n_pes
    }

    /// Checks a PE number that the program has passed.
    #[inline(always)]
    pub fn check_pe(&self, pe: i64) -> Result<Pe> {
        self.members.check_pe(pe)
    }

    #[inline(always)]
    pub fn trace(&self) -> &'static Trace {
        self.world.instruments.trace
    }

    #[inline(always)]
    pub fn traffic(&self) -> &'static Traffic {
        self.world.instruments.traffic
    }

    /// The program's quiet: completes this PE's earlier transfers, and reports the calls that kernels have had refused.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        self.segments.quiet()?;
        self.world.waiter.progress_now_and_then();
        self.kernels.check()
    }

    /// As [`KernelMonitor::peers`].
    pub fn peers(&self) -> Result<Peers> {
        self.kernels.peers(&|pe| self.gpu.has_atomics_on(pe))
    }

    /// Whether the program has made no use of it that another job couldn't take over.
    pub fn is_unused(&self) -> bool {
        self.heap.is_unused() && !self.handles.hazards.are_in_use()
    }

    pub(super) fn window_opener(&self) -> WindowOpener<'_> {
        let uses_shared_memory = !self.settings.disabled.shared_memory;
        WindowOpener { transport: self.transport, members: &self.members, uses_shared_memory }
    }
}
