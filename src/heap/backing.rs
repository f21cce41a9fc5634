//! The physical memory behind the heap's windows. It is committed as blocks are used, and decommitted when much is free.

use std::ops::Range;

use crate::base::address::Offset;
use crate::base::ids::Memory;
use crate::sys::pages;
use crate::transport::{Routes, Segment};

#[derive(Clone, Copy)]
pub struct Backing {
    pub routes: &'static Routes,
    /// Whether the system may have no page for a first touch, which would be a bus error. Host memory is then committed early.
    pub may_run_out: bool,
    /// Whether a network may know the pages in host memory by their physical addresses. They can then never be decommitted.
    pub is_pinned: bool,
}

impl Backing {
    /// Takes the memory behind `offsets` now, where a first touch won't do. Says whether the system had it.
    #[inline]
    pub(super) fn commit(self, window: &Segment, offsets: Range<Offset>) -> bool {
        match window.memory() {
            Memory::Host => !self.may_run_out || pages::commit(addresses(window, offsets)),
            Memory::Gpu(_) => window.window().commit_memory(offsets).is_ok(),
        }
    }

    /// Gives the memory behind `offsets` back to the system. The caller holds the lock that keeps them free.
    pub(super) fn decommit(self, offsets: Range<Offset>) {
        match (self.routes.gpu.get(), self.routes.host) {
            // SAFETY: the offsets are free, and stay so until this returns.
            (Some(segment), _) => unsafe { segment.window().decommit(offsets) },
            // SAFETY: as above.
            (None, Some(window)) if !self.is_pinned => unsafe { pages::decommit(addresses(window, offsets)) },
            _ => {}
        }
    }

    /// Waits until the GPU memory that has been decommitted is free for the program, which needs the peers to unmap it.
    #[inline]
    pub(super) fn wait_for_decommits(self) {
        if let Some(segment) = self.routes.gpu.get() {
            segment.window().wait_for_decommits();
        }
    }
}

fn addresses(window: &Segment, offsets: Range<Offset>) -> Range<usize> {
    window.own_address(offsets.start)..window.own_address(offsets.end)
}
