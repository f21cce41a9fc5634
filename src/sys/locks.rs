//! The crate's locks, which don't hang a process that exits from a signal handler.
//!
//! Checkpointing jobs call `exit` in a handler. If the signal has interrupted symmap, that call never goes on, and keeps its
//! locks. Whatever needs one later, such as the finalize or a destructor's unmap, would wait for ever. So a thread that is inside
//! a handler waits only for a while, and then ends the process. A lock that is free costs what `parking_lot`'s does.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::lock_api::{self, RawMutexTimed, RawRwLockTimed};

use super::process::{flush_c_streams, is_in_signal_handler};

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;
/// For data that is held for some nanoseconds.
pub type SpinMutex<T> = spin::mutex::SpinMutex<T, Yield>;

/// How long a PE that has left the program abruptly stays, so that the others can leave it too before the job is ended.
pub const ABRUPT_EXIT_LIMIT: Duration = Duration::from_secs(10);

/// `SYMMAP_TIMEOUT`, in milliseconds.
static TIME_LIMIT: AtomicU64 = AtomicU64::new(0);

/// How long a PE that can't finalize stays. Its end is the job's, so a user whose checkpoints take long can raise this.
pub fn interrupted_exit_limit() -> Duration {
    Duration::from_millis(TIME_LIMIT.load(Relaxed)).max(ABRUPT_EXIT_LIMIT)
}

pub fn set_time_limit(time_limit: Option<Duration>) {
    TIME_LIMIT.store(time_limit.map_or(0, |limit| limit.as_millis() as u64), Relaxed);
}

/// How long a thread waits for a lock before it looks whether it is in a signal handler.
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

/// Takes a lock that another thread, or an interrupted call, has.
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

// SAFETY: it returns only with the inner lock held.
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

// SAFETY: it returns only with the inner lock held.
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

/// How a [`SpinMutex`] waits.
pub struct Yield;

impl spin::RelaxStrategy for Yield {
    fn relax() {
        /// About a second's worth.
        const YIELDS_PER_LOOK: u32 = 1 << 20;
        thread_local! {
            static YIELDS: Cell<u32> = const { Cell::new(0) };
        }

        std::thread::yield_now();
        YIELDS.set((YIELDS.get() + 1) % YIELDS_PER_LOOK);
        if YIELDS.get() == 0 && is_in_signal_handler() {
            std::thread::sleep(interrupted_exit_limit());
            leave_interrupted_call();
        }
    }
}
