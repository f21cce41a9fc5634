//! One thread at a time in a communication library.

use parking_lot::{Mutex, MutexGuard};

use crate::error::{Error, Result};
use crate::process::this_thread;

pub struct Serial {
    /// It holds whether the library has ended.
    lock: Mutex<bool>,
    /// The only thread that may call, where the library was started below the serialized level.
    only_thread: Option<usize>,
    cure: &'static str,
}

impl Serial {
    /// `cure` tells how to start the library so that any thread may call.
    pub fn new(any_thread_may_call: bool, cure: &'static str) -> Self {
        Self { lock: Mutex::new(false), only_thread: (!any_thread_may_call).then(this_thread), cure }
    }

    fn may_call(&self) -> bool {
        self.only_thread.is_none_or(|thread| thread == this_thread())
    }

    pub fn enter(&self) -> Result<MutexGuard<'_, bool>> {
        if self.may_call() {
            return Some(self.lock.lock()).filter(|has_ended| !**has_ended).ok_or(Error::Finalized);
        }
        let cure = self.cure;
        Err(Error::Unsupported(format!("this call needs the network, which only the main thread may use. {cure}")))
    }

    pub fn try_enter(&self) -> Option<MutexGuard<'_, bool>> {
        self.may_call().then(|| self.lock.try_lock()).flatten().filter(|has_ended| !**has_ended)
    }

    /// Waits for the thread that is inside, and lets none in again. The library can then end.
    pub fn close(&self) {
        *self.lock.lock() = true;
    }
}
