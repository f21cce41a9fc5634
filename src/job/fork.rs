//! Forks. A child is no PE, though it inherits its parent's windows as shared memory. So it gets a copy of the live buffers, and
//! can no longer touch anything that is shared: what it read there would be its parent's later data.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::process::PROCESS;
use crate::base::address::ByteRange;
use crate::base::error::Error;
use crate::base::size::Size;
use crate::diag::report;
use crate::sys::pages::{self, Snapshot, page_bytes};
use crate::team::Closed;

/// Most children only call `exec`, and the copy must not cost their parent much.
const LARGEST_COPY: usize = 256 << 20;

/// Whether this process is a child whose parent's buffers were too large to copy.
static LACKS_BUFFERS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The snapshots of the symmetric buffers, the asymmetric ones and the signals, from just before this thread forks until just after.
    static SNAPSHOTS: Cell<[Option<Snapshot>; 3]> = const { Cell::new([None; 3]) };
}

pub fn install_fork_handlers() {
    // SAFETY: the handlers stay loaded, as symmap is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
}

/// Makes the copy. Here locks can still be taken, and the parent can't yet have moved on.
extern "C" fn before_fork() {
    // Each start registers the handlers, so this may run more than once for a fork.
    let Some(job) = PROCESS.started().filter(|_| SNAPSHOTS.get().iter().all(Option::is_none)) else { return };
    let blocks_in = |window| Vec::from_iter(job.heap.blocks_in(window).iter().map(ByteRange::get));
    let blocks = job.segments.on_host().map(blocks_in).unwrap_or_default();
    let is_small = blocks.iter().map(|block| block.len()).sum::<usize>() <= LARGEST_COPY;

    // Symmetric and asymmetric blocks lie at the two ends of a huge window, so the widest gap is left out.
    let gap_before = |index: &usize| blocks[*index].start - blocks[index - 1].end;
    let widest_gap = (1..blocks.len()).max_by_key(gap_before).filter(|index| gap_before(index) >= 2 * page_bytes());
    let (lower, upper) = blocks.split_at(widest_gap.unwrap_or(0));
    let parts = [(lower, is_small), (upper, is_small), (&blocks_in(job.segments.control), true)];
    // SAFETY: each part's blocks are in order and in one window, which keeps them also after the finalize.
    SNAPSHOTS.set(parts.map(|(blocks, is_small)| unsafe { Snapshot::take(blocks, is_small) }));
}

extern "C" fn in_parent() {
    for snapshot in SNAPSHOTS.take().into_iter().flatten() {
        // SAFETY: this is the parent, and the snapshot is taken out.
        unsafe { snapshot.discard() };
    }
}

extern "C" fn in_child() {
    let snapshots = SNAPSHOTS.take();
    let Some(job) = PROCESS.started() else { return };
    // After the finalize, the windows may be gone. A child's child finds its parent's copies in them.
    if job.is_running() {
        let windows = job.segments.segments().flat_map(|segment| segment.direct_windows());
        for window in windows.filter(|window| pages::is_shared(window.start)) {
            // SAFETY: the pages are a window's, and this process has no business with them.
            unsafe { pages::forbid_access(window) };
        }
    }
    job.status.close(Closed::ForkedChild);
    job.kernels.stop();
    for snapshot in snapshots.into_iter().flatten() {
        // SAFETY: this is the child, and the snapshot is taken out.
        if !unsafe { snapshot.install() } {
            // SAFETY: the pages are still the parent's.
            unsafe { pages::forbid_access(snapshot.start..snapshot.start + snapshot.bytes) };
            LACKS_BUFFERS.store(true, Relaxed);
        }
    }
    PROCESS.registry.invalidate_lookups_in_child();
}

/// Ends a child that is about to offload or to copy mapped data, and whose first use of a buffer would kill it with no message.
#[inline]
pub fn check_child() {
    if LACKS_BUFFERS.load(Relaxed) {
        report::fatal(&Error::Unsupported(format!(
            "this forked child has no mapped buffers, as its parent's are too large to copy (over {}). Offload in the \
             parent, and bring what the child needs to the host with target update before the fork.",
            Size(LARGEST_COPY as u64)
        )));
    }
}
