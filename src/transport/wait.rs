//! Waiting for another PE: polling, letting the library make progress, and yielding the core.

use std::cell::Cell;

use super::interface::Progress;
use crate::base::error::Result;
use crate::device::Stream;
use crate::diag::watchdog::{self, Activity, Watch};
use crate::sys::loader;
use crate::sys::process::this_thread;

/// How often a wait on shared memory polls before it starts to yield: some microseconds' worth.
const SPINS: u32 = 512;

/// A wait that doesn't depend on the library's progress still calls that once in this many polls. The program's own messages may
/// need it, and so does OSHMPI where the polls only test MPI's messages.
const POLLS_PER_PROGRESS: u64 = 16;

/// One in this many quiets makes progress, which costs as much as twenty quiets.
const QUIETS_PER_PROGRESS: u32 = 64;

thread_local! {
    /// How many quiets this thread has made, and the coarse clock's reading at the last.
    static QUIETS: Cell<(u32, i64)> = const { Cell::new((0, 0)) };
}

/// How a PE waits.
#[derive(Clone, Copy)]
pub struct Waiter {
    pub library: &'static dyn Progress,
    /// Whether what it waits for may arrive only while this PE calls the library.
    pub needs_progress: bool,
    /// Whether each poll makes progress by itself, as a test of a message does.
    pub polls_progress: bool,
    /// Whether the node has more PEs than cores.
    pub is_oversubscribed: bool,
    /// The thread that started symmap. For a team on a communicator it is MPI's main thread, or 0 if that is unknown.
    pub main_thread: usize,
}

impl Waiter {
    /// A waiter on the calling thread that assumes the worst, for as long as nothing is known of the other PEs.
    pub fn cautious(library: &'static dyn Progress) -> Self {
        Self {
            library,
            needs_progress: true,
            polls_progress: false,
            is_oversubscribed: true,
            main_thread: this_thread(),
        }
    }

    /// Polls until `poll` gives a value. `activity` tells the watchdog what is awaited, unless the caller has told it.
    #[inline(always)]
    pub fn until<T>(&self, activity: impl FnOnce() -> Option<Activity>, mut poll: impl FnMut() -> Option<T>) -> T {
        self.until_with(
            &mut (),
            |()| activity(),
            #[inline(always)]
            |()| poll(),
        )
    }

    /// As [`until`](Self::until), where both closures need `state`.
    #[inline(always)]
    pub fn until_with<S, T>(
        &self,
        state: &mut S,
        activity: impl FnOnce(&S) -> Option<Activity>,
        mut poll: impl FnMut(&mut S) -> Option<T>,
    ) -> T {
        let spins = if self.is_oversubscribed || self.needs_progress { 1 } else { SPINS };
        for _ in 0..spins {
            if let Some(value) = poll(state) {
                return value;
            }
            std::hint::spin_loop();
        }
        self.until_slowly(activity(state), || poll(state))
    }

    /// Waits until a GPU has done all that is queued on `stream`.
    pub fn for_stream(&self, stream: &Stream) -> Result<()> {
        self.until(|| None, || stream.poll())
    }

    /// Polls without waiting, for a program that has a loop of its own. After a miss it makes progress and polls once more.
    #[inline]
    pub fn once<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        poll().or_else(|| {
            if self.needs_progress {
                self.library.progress()
            } else {
                self.progress_now_and_then()
            }
            if self.is_oversubscribed {
                self.library.yield_now();
            }
            poll()
        })
    }

    #[inline(never)]
    fn until_slowly<T>(&self, activity: Option<Activity>, mut poll: impl FnMut() -> Option<T>) -> T {
        let watch = activity.map(Watch::begin);
        let progresses = self.progresses();
        let mut lacks_callers = watch.as_ref();
        let eager_polls = if self.needs_progress && !self.is_oversubscribed { SPINS.into() } else { 0 };
        let depends_on_progress = self.needs_progress && !self.polls_progress;
        let mut polls = 0u64;
        loop {
            if progresses && (depends_on_progress || polls % POLLS_PER_PROGRESS == POLLS_PER_PROGRESS - 1) {
                self.library.progress();
                if let Some(value) = poll() {
                    return value;
                }
            }
            polls += 1;
            if polls > eager_polls {
                watchdog::note_poll();
                self.library.yield_now();
            }
            // The library's progress may yield the core too, so each of the two is followed by a poll.
            if let Some(value) = poll() {
                return value;
            }
            if let Some(watch) = lacks_callers.take_if(|_| watchdog::wants_callers()) {
                watch.tell_callers(loader::callers());
            }
        }
    }

    /// Whether this thread makes progress while it waits.
    ///
    /// The main thread always does, as the peer may be held up by a message of the program's own. Other threads stay out of
    /// the library if they can, as the main thread may be inside it on the program's behalf.
    #[inline]
    fn progresses(&self) -> bool {
        self.needs_progress || this_thread() == self.main_thread
    }

    /// Makes progress in some calls, for a quiet or a test that the program may be calling in a loop. That is one call in
    /// [`QUIETS_PER_PROGRESS`], and any call after the coarse clock has ticked, which catches a loop that sleeps.
    pub fn progress_now_and_then(&self) {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one structure.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
        let (count, then) = QUIETS.get();
        QUIETS.set((count.wrapping_add(1), now.tv_nsec));
        if (count.is_multiple_of(QUIETS_PER_PROGRESS) || now.tv_nsec != then) && self.progresses() {
            self.library.progress();
        }
    }
}
