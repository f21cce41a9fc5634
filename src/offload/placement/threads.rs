//! Which thread makes the symmetric maps, and whether more than one thread makes constructs.
//!
//! Symmetric maps are collective, so only one thread of a PE may make them: the *attaching thread*, which started symmap.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

use crate::openmp;
use crate::sys::process::this_thread;

const SEVERAL: usize = usize::MAX;

/// Threads are named as by [`this_thread`]. 0 means none yet.
struct Threads {
    attaching: AtomicUsize,
    /// The one thread that has made constructs so far, or [`SEVERAL`].
    constructing: AtomicUsize,
    /// Whether the attaching thread is in a symmetric scope that it opened outside any parallel region.
    has_outer_scope: AtomicBool,
}

static THREADS: Threads = Threads {
    attaching: AtomicUsize::new(0),
    constructing: AtomicUsize::new(0),
    has_outer_scope: AtomicBool::new(false),
};

/// Makes this thread the attaching thread.
pub fn attach() {
    THREADS.attaching.store(this_thread(), Relaxed);
}

pub fn attach_if_first() {
    let _ = THREADS.attaching.compare_exchange(0, this_thread(), Relaxed, Relaxed);
}

pub(super) fn is_attaching() -> bool {
    THREADS.attaching.load(Relaxed) == this_thread()
}

/// Notes whether this thread's innermost scope is now a symmetric one, for [`has_outer_scope`].
pub(super) fn note_scope(is_symmetric: bool) {
    if is_attaching() && openmp::runtime().is_none_or(|runtime| runtime.parallel_level() == 0) {
        THREADS.has_outer_scope.store(is_symmetric, Relaxed);
    }
}

pub(super) fn has_outer_scope() -> bool {
    THREADS.has_outer_scope.load(Relaxed)
}

/// Notes that this thread makes a construct, which must not have had any effect yet. A `nowait` construct may run on any
/// thread, and so counts as several.
#[inline]
pub fn note_construct(nowait: bool) {
    let me = this_thread();
    let earlier = THREADS.constructing.load(Relaxed);
    let is_alone = || earlier == me || THREADS.constructing.compare_exchange(0, me, SeqCst, SeqCst).is_ok();
    if earlier != SEVERAL && (nowait || !is_alone()) {
        THREADS.constructing.store(SEVERAL, SeqCst);
    }
}

/// Whether constructs may have overlapped, at any time so far.
#[inline]
pub(super) fn are_concurrent() -> bool {
    THREADS.constructing.load(SeqCst) == SEVERAL
}
