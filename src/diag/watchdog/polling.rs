//! Timing a wait that the program makes itself, by a loop over a test.

use std::time::{Duration, Instant};

use super::absent::Absent;
use super::activity::{Activity, CALLERS_SHOWN};
use super::limits::{TIMEOUT_ENDS_JOB, WaitLimits};
use crate::base::error::Error;
use crate::diag::report;
use crate::sys::loader;

/// The time that a program has spent in a loop over a test. No thread is inside symmap between two tests, so the watchdog sees no
/// wait. Each test that fails checks the limits instead.
#[derive(Default)]
pub struct Polling {
    /// When the latest test failed.
    latest: Option<Instant>,
    waited: Duration,
    has_warned: bool,
}

impl Polling {
    /// The most that the time between two tests counts as waiting. In a longer pause, the program is taken to be computing.
    const LONGEST_PAUSE: Duration = Duration::from_secs(1);

    /// Notes that a test has failed. Warns or ends the job, as `limits` say.
    pub fn note_failure(&mut self, activity: Activity, limits: WaitLimits) {
        let now = Instant::now();
        let pause = self.latest.replace(now).map_or(Duration::ZERO, |latest| now - latest);
        self.waited += pause.min(Self::LONGEST_PAUSE);
        let describe = |limit| {
            let callers: Vec<_> = loader::callers().take(CALLERS_SHOWN).collect();
            activity.describe(limit, Absent::Unknown, &callers)
        };
        if let Some(limit) = limits.timeout.filter(|&limit| self.waited >= limit) {
            report::fatal(&Error::Library(describe(limit) + TIMEOUT_ENDS_JOB));
        }
        if let Some(limit) = limits.warn_after.filter(|&limit| self.waited >= limit && !self.has_warned) {
            self.has_warned = true;
            report::say(format_args!("warning: {}", describe(limit)));
        }
    }
}
