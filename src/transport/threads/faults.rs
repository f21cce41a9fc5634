//! Failures that a test injects into one PE's calls of the library.

use parking_lot::Mutex;

use crate::base::error::{Error, Result};

/// The kinds of call that can be made to fail. One that fails has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibraryCall {
    Window,
    /// A put or a get.
    Transfer,
    Post,
    Atomic,
    Fence,
    Quiet,
    StartMessage,
    TestMessage,
}

struct Fault {
    call: LibraryCall,
    /// How many calls of that kind still succeed before it.
    successes_left: usize,
}

/// The failure that is still to come, if any.
#[derive(Default)]
pub struct Faults(Mutex<Option<Fault>>);

impl Faults {
    /// Has one call of the kind `call` fail, after so many `successes` of that kind.
    pub fn inject(&self, call: LibraryCall, successes: usize) {
        *self.0.lock() = Some(Fault { call, successes_left: successes });
    }

    /// Counts a call, and fails if it is the chosen one.
    pub(super) fn check(&self, call: LibraryCall) -> Result<()> {
        let mut next = self.0.lock();
        let Some(fault) = next.as_mut().filter(|fault| fault.call == call) else { return Ok(()) };
        if fault.successes_left > 0 {
            fault.successes_left -= 1;
            return Ok(());
        }
        *next = None;
        Err(Error::Library(format!("an injected failure of {call:?}.")))
    }
}
