//! The lock that lets one of symmap's threads at a time into a communication library.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::other_callers;
use crate::base::error::{Error, Result};
use crate::sys::locks::{Mutex, MutexGuard};
use crate::sys::process::this_thread;

/// Which threads may call a library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadLevel {
    /// Only the thread that started the library.
    Funneled,
    /// Any thread, one at a time.
    Serialized,
    /// Any thread, at any time.
    Multiple,
}

impl ThreadLevel {
    /// Converts the library's own number for a `level`, given its constants for the `serialized` and `multiple` levels.
    pub fn of(level: c_int, serialized: c_int, multiple: c_int) -> Self {
        match level {
            _ if level >= multiple => Self::Multiple,
            _ if level >= serialized => Self::Serialized,
            _ => Self::Funneled,
        }
    }
}

/// There is one for the process, since a job's OpenSHMEM or MPI and the MPI of its teams may well be one library.
static LOCK: Mutex<()> = Mutex::new(());

/// Guards every call that a job, or the teams on communicators, make into their library.
pub struct LibraryLock {
    /// It is set, under the lock, once the library is being finalized.
    has_ended: AtomicBool,
    level: ThreadLevel,
    is_started_by_symmap: AtomicBool,
    /// Whether the library runs on another that has a lower level.
    is_on_lower_level: AtomicBool,
    only_thread: OnceLock<OnlyThread>,
}

/// The one thread that may call a library.
struct OnlyThread {
    thread: usize,
    /// How to start the library so that any thread may call it.
    cure: &'static str,
}

impl LibraryLock {
    /// `cure` tells how to start the library so that any thread may call.
    pub fn new(level: ThreadLevel, cure: &'static str) -> Self {
        let library_lock = Self {
            has_ended: AtomicBool::new(false),
            level,
            is_started_by_symmap: AtomicBool::new(false),
            is_on_lower_level: AtomicBool::new(false),
            only_thread: OnceLock::new(),
        };
        if level == ThreadLevel::Funneled {
            library_lock.share_with_this_thread(cure);
        }
        library_lock
    }

    /// Notes that the program may call the library on this thread at any moment, without the lock. Other threads then stay
    /// out, unless the library lets calls overlap.
    pub fn share_with_this_thread(&self, cure: &'static str) {
        if self.level != ThreadLevel::Multiple {
            self.only_thread.get_or_init(|| OnlyThread { thread: this_thread(), cure });
        }
    }

    pub fn note_started_by_symmap(&self) {
        self.is_started_by_symmap.store(true, Relaxed);
    }

    /// Notes the `level` of the MPI that the library runs on.
    #[cfg(all(feature = "mpi", feature = "openshmem"))]
    pub fn note_level_below(&self, level: ThreadLevel) {
        self.is_on_lower_level.store((level as u8) < self.level as u8, Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Whether a thread of symmap's may call the library at any moment. Unless the library lets calls overlap, the program must
    /// never call it, since the program doesn't take the lock.
    pub fn allows_progress_thread(&self) -> bool {
        let has_no_other_caller = || {
            self.only_thread.get().is_none() && self.is_started_by_symmap.load(Relaxed) && !other_callers::may_exist()
        };
        !self.has_ended()
            && !self.is_on_lower_level.load(Relaxed)
            && (self.level == ThreadLevel::Multiple || has_no_other_caller())
    }

    /// The thread that the library is reserved for, if that is not the calling thread.
    fn reserved_for_another(&self) -> Option<&OnlyThread> {
        self.only_thread.get().filter(|only| only.thread != this_thread())
    }

    /// Waits for the lock. Fails if this thread may not call the library, or the library has been finalized.
    pub fn enter(&self) -> Result<MutexGuard<'static, ()>> {
        if let Some(OnlyThread { cure, .. }) = self.reserved_for_another() {
            return Err(Error::Unsupported(format!(
                "this call needs the network, which only the main thread may use. {cure}"
            )));
        }
        let inside = LOCK.lock();
        if self.has_ended.load(Relaxed) { Err(Error::Finalized) } else { Ok(inside) }
    }

    /// Takes the lock if [`enter`](Self::enter) would succeed without waiting.
    pub fn try_enter(&self) -> Option<MutexGuard<'static, ()>> {
        if self.reserved_for_another().is_some() {
            return None;
        }
        LOCK.try_lock().filter(|_| !self.has_ended.load(Relaxed))
    }

    /// Waits for the thread that is inside, and lets no other in. The library can then be finalized.
    pub fn close(&self) {
        let _inside = LOCK.lock();
        self.has_ended.store(true, Relaxed);
    }
}
