//! A PE's segments, and the fences and quiets across all that carries their data: the CPU's stores, the library, and a GPU's stream.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use super::interface::Transport;
use super::segment::Segment;
use crate::base::address::DeviceAddress;
use crate::base::error::Result;
use crate::base::ids::{Memory, Pe};

/// The windows of one PE. Each chooses its own route to each peer.
pub struct Segments {
    /// The window of symmap's own words, such as signals. It is host memory, whatever device the heap is on.
    pub control: &'static Segment,
    /// The heap's window in host memory, which is allocated at the start unless all devices are GPUs.
    pub host: Option<&'static Segment>,
    /// The window that symmetric buffers are in, from the first symmetric allocation on.
    pub heap: OnceLock<&'static Segment>,
    /// The heap's window on a GPU, from its first use on. That may be for an asymmetric buffer, and so on this PE alone.
    pub gpu: OnceLock<&'static Segment>,
    /// Whether that window has gone back to the driver, which may then give its addresses to others.
    pub is_gpu_freed: AtomicBool,
}

impl Segments {
    #[inline(always)]
    pub fn segments(&self) -> impl Iterator<Item = &'static Segment> {
        let on_gpu = self.gpu.get().copied().filter(|_| !self.is_gpu_freed.load(Ordering::Relaxed));
        on_gpu.into_iter().chain(self.on_host()).chain([self.control])
    }

    /// The window of the buffers that are in host memory.
    #[inline(always)]
    pub fn on_host(&self) -> Option<&'static Segment> {
        self.host.or_else(|| self.heap.get().copied().filter(|heap| heap.memory() == Memory::Host))
    }

    /// Whether the program's buffers are likely to be on a GPU.
    #[inline]
    pub fn is_beside_gpu(&self) -> bool {
        self.host.is_none() || self.gpu.get().is_some()
    }

    /// The window that holds `address`, if any does.
    pub fn segment_of(&self, address: DeviceAddress) -> Option<&'static Segment> {
        self.segments().find(|segment| segment.addresses().contains(&address))
    }

    /// Orders this PE's earlier puts, atomics and signals to each PE before its later ones.
    #[inline(always)]
    pub fn fence(&self) -> Result<()> {
        fence(Ordering::Release);
        self.segments().try_for_each(Segment::fence)
    }

    /// Completes this PE's earlier puts, gets, atomics and signals.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        fence(Ordering::SeqCst);
        self.segments().try_for_each(Segment::quiet)
    }

    /// As [`quiet`](Self::quiet), and also completes the program's own puts through `transport`.
    #[inline]
    pub fn quiet_with(&self, transport: &dyn Transport) -> Result<()> {
        fence(Ordering::SeqCst);
        let covers_host = transport.quiet()?;
        self.segments().filter(|segment| !covers_host || segment.memory() != Memory::Host).try_for_each(Segment::quiet)
    }

    /// As [`quiet`](Self::quiet), for a caller that completes the host's library itself.
    #[allow(dead_code, reason = "only a build with OpenSHMEM and a GPU back end calls it")]
    pub fn quiet_gpu(&self) -> Result<()> {
        self.gpu.get().map_or(Ok(()), |window| window.quiet())
    }

    /// As [`quiet`](Self::quiet), for when the heap's window is gone.
    pub fn quiet_control(&self) -> Result<()> {
        self.control.quiet()
    }

    /// Orders the earlier puts to `pe` before a signal: those into `only`, or else into any window. Puts that were the
    /// CPU's stores need nothing here, as every atomic has release order.
    #[inline(always)]
    pub fn fence_before_signal(&self, pe: Pe, only: Option<&Segment>) -> Result<()> {
        let order = |segment: &Segment| if segment.is_direct(pe) { Ok(()) } else { segment.fence() };
        only.map_or_else(|| self.segments().try_for_each(order), order)
    }
}
