//! What a process measures, for `SYMMAP_TRACE` and `SYMMAP_STATS`.

use std::time::{Duration, Instant};

use super::state::Team;
use super::statistics::{CallStatistics, Measurement, Routes};
use crate::diag::call_site;
use crate::diag::trace::{Event, Trace};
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

/// A collective call that has just ended.
pub struct EndedCall {
    /// The name of the C function.
    pub function: &'static str,
    /// Its title in the trace.
    pub slice: &'static str,
    pub bytes: usize,
    pub began: Instant,
    /// How much of its time has passed before all members had come.
    pub waiting: Duration,
}

impl Team {
    /// Enters `call` in the statistics and the trace, under the place in the program that has made it.
    #[cold]
    pub fn record_call(&self, EndedCall { function, slice, bytes, began, waiting }: EndedCall) {
        let ended = Instant::now();
        let name = format!("{function} ({})", call_site::here());
        if let Some(statistics) = self.instruments.statistics {
            let others = self.members.all().filter(|&pe| pe != self.members.my_pe);
            let routes: Routes = others.map(|pe| self.path_to(pe)).collect();
            let packing = (ended - began).saturating_sub(waiting);
            statistics.record(&name, Measurement { calls: 1, bytes, routes, packing, waiting, last: None });
        }
        let event = Event::Collective { slice, name: name.into(), bytes, team: self.members.name };
        self.instruments.trace.between(began..ended, event);
    }
}
