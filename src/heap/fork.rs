//! A forked child is no PE, though it inherits its parent's windows as shared memory. So it gets a copy of the live
//! buffers, and can no longer touch anything that is shared: what it read there would be its parent's later data.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Release;

use super::state::{Heap, Stage, started};
use crate::base::error::Error;
use crate::base::size::Size;
use crate::diag::report;
use crate::directory;
use crate::sys::pages::{self, Snapshot, page_bytes};

/// Most children only call `exec`, and the copy must not cost their parent much.
const LARGEST_COPY: usize = 256 << 20;

thread_local! {
    /// From before this thread's fork until after it: of the symmetric buffers, the asymmetric ones, and the signals.
    static SNAPSHOT: Cell<[Option<Snapshot>; 3]> = const { Cell::new([None; 3]) };
}

pub fn watch_for_children() {
    // SAFETY: the handlers stay loaded, as symmap is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// The copy is made here, where locks can still be taken, and the parent can't yet have moved on.
extern "C" fn before() {
    let Some(heap) = started().filter(|_| SNAPSHOT.get().iter().all(Option::is_none)) else { return };
    let blocks = heap.routes.on_host().map(Heap::blocks_in).unwrap_or_default();
    let is_small = blocks.iter().map(Range::len).sum::<usize>() <= LARGEST_COPY;
    let gap = |index: &usize| blocks[*index].start - blocks[index - 1].end;
    let widest = (1..blocks.len()).max_by_key(gap).filter(|index| gap(index) >= 2 * page_bytes());
    let (lower, upper) = blocks.split_at(widest.unwrap_or(0));
    let parts = [(lower, is_small), (upper, is_small), (&Heap::blocks_in(heap.routes.control), true)];
    // SAFETY: each part's blocks are in order and in one window, which keeps them also after the finalize.
    SNAPSHOT.set(parts.map(|(blocks, is_small)| unsafe { Snapshot::take(blocks, is_small) }));
}

extern "C" fn in_parent() {
    // SAFETY: this is the parent, and the snapshots are taken out.
    SNAPSHOT.take().into_iter().flatten().for_each(|snapshot| unsafe { snapshot.discard() });
}

extern "C" fn in_child() {
    let (snapshots, Some(heap)) = (SNAPSHOT.take(), started()) else { return };
    // SAFETY: the pages are a window's, and this process has no business with them.
    let protect = |start: usize, bytes| unsafe { pages::forbid_access(start..start + bytes) };
    // After the finalize, the windows may be gone. A child's child finds its parent's copies in them.
    let windows = heap.routes.segments().filter(|_| heap.is_running()).flat_map(|segment| segment.direct_windows());
    windows.filter(|window| pages::is_shared(window.start)).for_each(|window| protect(window.start, window.len()));
    if !heap.is_child() {
        heap.stage.store(Stage::Child as u8, Release);
    }
    // SAFETY: this is the child, and the snapshots are taken out.
    for shared in snapshots.into_iter().flatten().filter(|snapshot| !unsafe { snapshot.install() }) {
        protect(shared.start, shared.bytes);
        heap.stage.store(Stage::ChildWithoutCopy as u8, Release);
    }
    directory::forget_look_ups_in_child();
}

/// Ends a child that is about to offload or to copy mapped data, and whose first use of a buffer would kill it with no word.
#[inline]
pub fn check_child() {
    if started().is_some_and(|heap| heap.is_at(Stage::ChildWithoutCopy)) {
        report::fatal(&Error::Unsupported(format!(
            "this forked child has no mapped buffers, as its parent's are too large to copy (over {}). Offload in the \
             parent, and bring what the child needs to the host with target update before the fork.",
            Size(LARGEST_COPY as u64)
        )));
    }
}
