//! One thread at a time in a communication library.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::base::error::{Error, Result};
use crate::sys::locks::{Mutex, MutexGuard};
use crate::sys::process::this_thread;

/// Which threads may call a library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadLevel {
    /// Only the one that started it.
    Funneled,
    /// Any, one at a time.
    Serialized,
    /// Any, at any time.
    Multiple,
}

impl ThreadLevel {
    /// From the library's number for its level, and its numbers for two of the levels.
    pub fn of(level: c_int, serialized: c_int, multiple: c_int) -> Self {
        match level {
            _ if level >= multiple => Self::Multiple,
            _ if level >= serialized => Self::Serialized,
            _ => Self::Funneled,
        }
    }
}

pub struct Serial {
    /// It holds whether the library has ended.
    lock: Mutex<bool>,
    level: ThreadLevel,
    /// The only thread that may call, if there is one, and how to start the library so that any may.
    only_thread: OnceLock<(usize, &'static str)>,
}

impl Serial {
    /// `cure` tells how to start the library so that any thread may call.
    pub fn new(level: ThreadLevel, cure: &'static str) -> Self {
        let serial = Self { lock: Mutex::new(false), level, only_thread: OnceLock::new() };
        if level == ThreadLevel::Funneled {
            serial.only_thread.get_or_init(|| (this_thread(), cure));
        }
        serial
    }

    /// For a program that may call the library on this thread at any moment, without the lock. Other threads then stay out,
    /// unless the library lets calls overlap.
    pub fn share_with_this_thread(&self, cure: &'static str) {
        if self.level != ThreadLevel::Multiple {
            self.only_thread.get_or_init(|| (this_thread(), cure));
        }
    }

    /// The cure, if this thread may not call.
    fn refusal(&self) -> Option<&'static str> {
        self.only_thread.get().filter(|(thread, _)| *thread != this_thread()).map(|&(_, cure)| cure)
    }

    pub fn enter(&self) -> Result<MutexGuard<'_, bool>> {
        if let Some(cure) = self.refusal() {
            return Err(Error::Unsupported(format!(
                "this call needs the network, which only the main thread may use. {cure}"
            )));
        }
        Some(self.lock.lock()).filter(|has_ended| !**has_ended).ok_or(Error::Finalized)
    }

    pub fn try_enter(&self) -> Option<MutexGuard<'_, bool>> {
        self.refusal().is_none().then(|| self.lock.try_lock()).flatten().filter(|has_ended| !**has_ended)
    }

    /// Waits for the thread that is inside, and lets none in again. The library can then end.
    pub fn close(&self) {
        *self.lock.lock() = true;
    }
}
