//! The crate's locks, which don't hang a process that exits from a signal handler.
//!
//! Checkpointing jobs call `exit` in a handler. If the signal has interrupted symmap, the interrupted call never resumes,
//! and keeps its locks. Whatever needs such a lock later, like the finalize or a destructor's unmap, would wait for ever. So a
//! thread inside a handler waits only for a while, and then ends the process. A free lock costs what `parking_lot`'s does.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::lock_api::{self, RawMutexTimed, RawRwLockTimed};

use super::process::{flush_c_streams, is_in_signal_handler};

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;
/// A lock for data that is held for only some nanoseconds.
pub type SpinMutex<T> = spin::mutex::SpinMutex<T, Yield>;
pub type SpinMutexGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

/// How long a PE that exits abruptly waits before it ends the job, so that the other PEs have time to exit too.
pub const ABRUPT_EXIT_LIMIT: Duration = Duration::from_secs(10);

/// `SYMMAP_TIMEOUT`, in milliseconds.
static TIME_LIMIT: AtomicU64 = AtomicU64::new(0);

/// How long a PE that can't finalize waits before it ends the job. `SYMMAP_TIMEOUT` raises this, for slow checkpoints.
pub fn interrupted_exit_limit() -> Duration {
    Duration::from_millis(TIME_LIMIT.load(Relaxed)).max(ABRUPT_EXIT_LIMIT)
}

pub fn set_time_limit(time_limit: Option<Duration>) {
    TIME_LIMIT.store(time_limit.map_or(0, |limit| limit.as_millis() as u64), Relaxed);
}

/// How long a thread waits for a lock before it checks whether it is in a signal handler.
const FIRST_WAIT: Duration = Duration::from_millis(100);

/// Ends a process that can't finalize, because a signal handler has left one of symmap's calls halfway. It takes no lock.
pub fn leave_interrupted_call() -> ! {
    const TEXT: &str = "symmap: error: a signal handler has interrupted a call of symmap or of a library, and has then \
        called exit or symmap. This PE can't finalize, which ends the job.\n        \
        Only set a flag in the handler, and let all PEs act on it between their calls.\n";
    flush_c_streams();
    // SAFETY: the call reads the text.
    unsafe { libc::write(libc::STDERR_FILENO, TEXT.as_ptr().cast(), TEXT.len()) };
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(1) }
}

/// Waits for a lock that is held: by another thread, or by a call that a signal has interrupted on this one.
#[cold]
fn wait_for(try_lock_for: impl Fn(Duration) -> bool, lock: impl FnOnce()) {
    if try_lock_for(FIRST_WAIT) {
        return;
    }
    if !is_in_signal_handler() {
        return lock();
    }
    flush_c_streams();
    if !try_lock_for(interrupted_exit_limit()) {
        leave_interrupted_call();
    }
}

pub struct RawMutex(parking_lot::RawMutex);

// SAFETY: every method leaves the exclusion to the inner lock.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(parking_lot::RawMutex::INIT);
    type GuardMarker = lock_api::GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.0.try_lock() {
            wait_for(|time| self.0.try_lock_for(time), || self.0.lock());
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        self.0.try_lock()
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.0.unlock() }
    }
}

pub struct RawRwLock(parking_lot::RawRwLock);

// SAFETY: every method leaves the exclusion to the inner lock.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self(parking_lot::RawRwLock::INIT);
    type GuardMarker = lock_api::GuardNoSend;

    #[inline(always)]
    fn lock_shared(&self) {
        if !self.0.try_lock_shared() {
            wait_for(|time| self.0.try_lock_shared_for(time), || self.0.lock_shared());
        }
    }

    #[inline(always)]
    fn try_lock_shared(&self) -> bool {
        self.0.try_lock_shared()
    }

    #[inline(always)]
    unsafe fn unlock_shared(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.0.unlock_shared() }
    }

    #[inline(always)]
    fn lock_exclusive(&self) {
        if !self.0.try_lock_exclusive() {
            wait_for(|time| self.0.try_lock_exclusive_for(time), || self.0.lock_exclusive());
        }
    }

    #[inline(always)]
    fn try_lock_exclusive(&self) -> bool {
        self.0.try_lock_exclusive()
    }

    #[inline(always)]
    unsafe fn unlock_exclusive(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.0.unlock_exclusive() }
    }
}

/// How a [`SpinMutex`] waits: it yields, and now and then checks whether it is in a signal handler.
pub struct Yield;

impl spin::RelaxStrategy for Yield {
    fn relax() {
        /// About a second's worth.
        const YIELDS_PER_CHECK: u32 = 1 << 20;
        thread_local! {
            static YIELDS: Cell<u32> = const { Cell::new(0) };
            /// When a check first found this thread in a signal handler, if all since have too.
            static IN_HANDLER_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
        }

        std::thread::yield_now();
        YIELDS.set((YIELDS.get() + 1) % YIELDS_PER_CHECK);
        if YIELDS.get() != 0 {
            return;
        }
        // The count spans all of this thread's waits, so one check alone may have met a short one.
        let since = is_in_signal_handler().then(|| IN_HANDLER_SINCE.get().unwrap_or_else(Instant::now));
        IN_HANDLER_SINCE.set(since);
        if since.is_some_and(|since| since.elapsed() >= interrupted_exit_limit()) {
            leave_interrupted_call();
        }
    }
}
