//! A forked child is no PE, though it inherits its parent's windows as shared memory.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::state::{Heap, Stage, started};
use crate::error::Error;
use crate::ids::Memory;
use crate::{directory, report};

pub fn watch_for_children() {
    // SAFETY: the handler stays loaded, as symmap is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Most children only call `exec`, so nothing is copied yet. No lock is taken either: its holder may not exist here.
extern "C" fn in_child() {
    let Some(heap) = started().filter(|heap| heap.advance(Stage::Running, Stage::Forked)) else { return };
    directory::forget_look_ups_in_child();
    for window in heap.routes.segments().flat_map(|segment| segment.direct_windows()) {
        protect(&window);
    }
}

/// Makes `window` read-only. It fails where a network's driver has kept the pages from the child.
fn protect(window: &Range<usize>) -> bool {
    // SAFETY: a window is whole pages, and this process has no business writing them.
    unsafe { libc::mprotect(window.start as *mut _, window.len(), libc::PROT_READ) == 0 }
}

/// In a forked child, gives the buffers private copies, so that its constructs work as they would without symmap.
#[inline]
pub fn leave_parent() {
    if let Some(heap) =
        started().filter(|heap| heap.is_at(Stage::Forked) && heap.advance(Stage::Forked, Stage::Detached))
    {
        heap.copy_window();
    }
}

impl Heap {
    fn advance(&self, from: Stage, to: Stage) -> bool {
        self.stage.compare_exchange(from as u8, to as u8, AcqRel, Acquire).is_ok()
    }

    #[cold]
    fn copy_window(&self) {
        let Some(window) = self.bound().filter(|heap| heap.memory() == Memory::Host).map(|heap| heap.addresses())
        else {
            return;
        };
        let blocks: Vec<_> = directory::read().in_heap().map(|(block, _)| block).collect();
        // SAFETY: the blocks lie in the window, which is mapped, and a new child has no other thread.
        if !(protect(&window) && unsafe { crate::transport::make_private(&window, &blocks) }) {
            report::fatal(&Error::Unsupported(
                "this forked child can't have a copy of its parent's symmetric buffers. Offload in the parent.".into(),
            ));
        }
    }
}
