//! What a process measures, for `SYMMAP_TRACE` and `SYMMAP_STATS`.

use std::time::Instant;

use super::statistics::CallStatistics;
use crate::diag::trace::Trace;
use crate::transport::Traffic;

/// A job has one set, and the teams on communicators share another. While they are off, a call pays one load for them.
#[derive(Clone, Copy)]
pub struct Instruments {
    /// Whether any of them is on.
    pub are_on: bool,
    pub trace: &'static Trace,
    pub traffic: &'static Traffic,
    pub statistics: Option<&'static CallStatistics>,
}

impl Instruments {
    /// They last until the process ends.
    pub fn new(trace: Trace, has_statistics: bool) -> Self {
        Self {
            are_on: trace.is_on() || has_statistics,
            trace: Box::leak(Box::new(trace)),
            traffic: Box::leak(Box::new(Traffic::new(has_statistics))),
            statistics: has_statistics.then(|| &*Box::leak(Box::default())),
        }
    }

    /// The present time, unless they are all off.
    #[inline(always)]
    pub fn now(&self) -> Option<Instant> {
        self.are_on.then(Instant::now)
    }
}
