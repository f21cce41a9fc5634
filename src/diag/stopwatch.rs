//! Adds up the times of several stretches of work.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// One that is off never reads the clock.
pub struct Stopwatch {
    is_on: bool,
    total: Cell<Duration>,
}

impl Stopwatch {
    #[inline(always)]
    pub fn new(is_on: bool) -> Self {
        Self { is_on, total: Cell::default() }
    }

    /// Runs `work`, and adds its time to the total.
    #[inline(always)]
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = self.is_on.then(Instant::now);
        let result = work();
        if let Some(began) = began {
            self.total.set(self.total.get() + began.elapsed());
        }
        result
    }

    pub fn total(&self) -> Duration {
        self.total.get()
    }
}
