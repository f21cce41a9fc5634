//! What the statistics and the trace are told of a collective call.

use std::time::{Duration, Instant};

use super::state::Team;
use super::statistics::{Measurement, Routes};
use crate::diag::call_site;
use crate::diag::trace::Event;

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
