//! What a PE's transport and its windows have in common.

use fastrand::Rng;
use parking_lot::Mutex;

use super::fabric::Fabric;
use super::faults::{Faults, LibraryCall};
use crate::base::error::Result;
use crate::base::ids::Pe;

/// One in so many calls of the library ends the PE's turn.
const CALLS_PER_YIELD: u32 = 4;

pub struct Endpoint {
    pub fabric: &'static Fabric,
    pub pe: Pe,
    pub faults: Faults,
    pub rng: Mutex<Rng>,
}

impl Endpoint {
    /// The start of every call of the library, at which the PE may be held up, and the call may fail.
    pub fn enter(&self, call: LibraryCall) -> Result<()> {
        let is_held_up = self.rng.lock().u32(..CALLS_PER_YIELD) == 0;
        if is_held_up {
            self.fabric.yield_now(self.pe);
        }
        self.faults.check(call)
    }
}
