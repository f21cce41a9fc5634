//! Waiting for another PE: making progress, and giving the core up.

use std::cell::Cell;

use super::interface::Transport;
use crate::base::error::Result;
use crate::device::Stream;
use crate::diag::watchdog::{self, Activity, Watch};
use crate::sys::loader;
use crate::sys::process::this_thread;

/// How often a wait on shared memory polls before it starts to yield: some microseconds' worth.
const SPINS: u32 = 512;

/// OSHMPI needs its own progress beside MPI's.
const POLLS_PER_PROGRESS: u64 = 32;

/// One in so many quiets makes progress, which costs as much as twenty of them.
const QUIETS_PER_PROGRESS: u32 = 64;

thread_local! {
    /// How many quiets this thread has made, and the coarse clock's reading at the last.
    static QUIETS: Cell<(u32, i64)> = const { Cell::new((0, 0)) };
}

/// How a PE waits.
#[derive(Clone, Copy)]
pub struct Waiter {
    pub transport: &'static dyn Transport,
    /// Whether what it waits for may need the library to land.
    pub needs_progress: bool,
    /// Whether each poll makes progress by itself, as a test of a message does.
    pub polls_progress: bool,
    /// Whether the node has more PEs than cores.
    pub is_crowded: bool,
    /// The thread that started symmap.
    pub main_thread: usize,
}

impl Waiter {
    /// Polls until `poll` gives a value. `activity` is for the watchdog, where the caller isn't watched yet.
    #[inline(always)]
    pub fn until<T>(&self, activity: impl FnOnce() -> Option<Activity>, mut poll: impl FnMut() -> Option<T>) -> T {
        for _ in 0..if self.is_crowded || self.needs_progress { 1 } else { SPINS } {
            if let Some(value) = poll() {
                return value;
            }
            std::hint::spin_loop();
        }
        self.until_slowly(activity(), poll)
    }

    /// Waits until a GPU has done all that is queued on `stream`.
    pub fn for_stream(&self, stream: &Stream) -> Result<()> {
        self.until(|| None, || stream.poll())
    }

    /// One turn of a waiting loop of the program's own.
    #[inline]
    pub fn once<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        poll().or_else(|| {
            if self.needs_progress {
                self.transport.progress()
            } else {
                self.progress_now_and_then()
            }
            if self.is_crowded {
                self.transport.yield_now();
            }
            poll()
        })
    }

    #[inline(never)]
    fn until_slowly<T>(&self, activity: Option<Activity>, mut poll: impl FnMut() -> Option<T>) -> T {
        let (watch, progresses) = (activity.map(Watch::begin), self.progresses());
        let mut untold = watch.as_ref();
        let eager_polls = if self.needs_progress && !self.is_crowded { SPINS.into() } else { 0 };
        let mut polls = 0u64;
        loop {
            if progresses && (!self.polls_progress || polls % POLLS_PER_PROGRESS == POLLS_PER_PROGRESS - 1) {
                self.transport.progress();
            }
            if let Some(value) = poll() {
                return value;
            }
            polls += 1;
            if polls > eager_polls {
                watchdog::note_poll();
                self.transport.yield_now();
            }
            if let Some(watch) = untold.take_if(|_| watchdog::wants_callers()) {
                watch.tell_callers(loader::callers());
            }
        }
    }

    /// The peer may be held up by a message of the program's own, which needs progress here. Other threads
    /// stay out of the library where they can, as the main thread may be inside it on the program's behalf.
    #[inline]
    fn progresses(&self) -> bool {
        self.needs_progress || this_thread() == self.main_thread
    }

    /// For a quiet, which may be part of a waiting loop of the program's own. A loop that sleeps shows by the clock.
    pub fn progress_now_and_then(&self) {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one structure.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
        let (count, then) = QUIETS.get();
        QUIETS.set((count.wrapping_add(1), now.tv_nsec));
        if (count.is_multiple_of(QUIETS_PER_PROGRESS) || now.tv_nsec != then) && self.progresses() {
            self.transport.progress();
        }
    }
}
