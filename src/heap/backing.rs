//! The pages behind the heap's window in host memory. They are committed as blocks are used, and decommitted when much is free.
//! A window on a GPU has all of its memory from the start.

use std::ops::Range;

use crate::base::address::Offset;
use crate::base::ids::Memory;
use crate::sys::pages;
use crate::transport::{Segment, Segments};

#[derive(Clone, Copy)]
pub struct Backing {
    pub segments: &'static Segments,
    /// Whether the system may have no page for a first touch, which would be a bus error. Host memory is then committed early.
    pub may_run_out: bool,
    /// Whether a network may know the pages in host memory by their physical addresses. They can then never be decommitted.
    pub is_pinned: bool,
}

impl Backing {
    /// Takes the memory behind `offsets` now, where a first touch won't do. Says whether the system had it.
    #[inline]
    pub fn commit(self, window: &Segment, offsets: Range<Offset>) -> bool {
        !self.may_run_out || window.memory() != Memory::Host || pages::commit(addresses(window, offsets))
    }

    /// Gives the memory behind `offsets` back to the system. The caller holds the lock that keeps them free.
    pub(super) fn decommit(self, offsets: Range<Offset>) {
        if let Some(window) = self.segments.host.filter(|_| !self.is_pinned) {
            // SAFETY: the offsets are free, and stay so until this returns.
            unsafe { pages::decommit(addresses(window, offsets)) };
        }
    }
}

fn addresses(window: &Segment, offsets: Range<Offset>) -> Range<usize> {
    window.own_address(offsets.start)..window.own_address(offsets.end)
}
