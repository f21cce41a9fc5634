//! What the statistics and the trace are told of an exchange's steps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::plan::ExchangePlan;
use crate::base::ids::Pe;
use crate::diag::call_site;
use crate::diag::exchange_name::ExchangeName;
use crate::diag::trace::{Event, TracedExchange};
use crate::team::Team;
use crate::team::statistics::Measurement;

/// An exchange has one only while the instruments are on.
pub struct Observer {
    identity: Arc<TracedExchange>,
    /// Where the program has committed it.
    call_site: &'static str,
    /// What this step sends.
    bytes: usize,
}

/// A wait or a test that has just ended.
pub struct EndedWait {
    pub began: Instant,
    /// How much of its time has gone into copies.
    pub packing: Duration,
    /// The neighbour that has completed the step, if that had to be waited for.
    pub last: Option<Pe>,
    pub is_test: bool,
}

impl Observer {
    pub fn new(team: &Team, plan: &ExchangePlan, name: ExchangeName) -> Self {
        let peers = plan.neighbours.iter().map(|neighbour| team.members.shown_as(neighbour.pe)).collect();
        let identity = Arc::new(TracedExchange { number: name.number, name: String::new(), peers });
        let mut observer = Self { identity, call_site: call_site::here(), bytes: 0 };
        observer.rename(name);
        observer
    }

    pub fn rename(&mut self, name: ExchangeName) {
        let name = name.given().map_or_else(|| format!("exchange ({})", self.call_site), String::from);
        self.identity = Arc::new(TracedExchange { name, ..TracedExchange::clone(&self.identity) });
    }

    fn record(&self, team: &Team, measurement: Measurement) {
        if let Some(statistics) = team.instruments.statistics {
            statistics.record(&self.identity.name, measurement);
        }
    }

    fn trace(&self, team: &Team, slice: &'static str, began: Instant) {
        let event = Event::Exchange { slice, exchange: self.identity.clone(), bytes: self.bytes };
        team.instruments.trace.between(began..Instant::now(), event);
    }

    /// Records a start on so many `arrays`. All of its time counts as packing.
    #[cold]
    pub fn note_start(&mut self, team: &Team, plan: &ExchangePlan, arrays: usize, began: Instant) {
        let packing = began.elapsed();
        self.bytes = 0;
        for neighbour in &plan.neighbours {
            team.instruments.traffic.count(|| neighbour.path, neighbour.sent_bytes * arrays);
            self.bytes += neighbour.sent_bytes * arrays;
        }
        self.trace(team, "exchange start", began);
        let routes = plan.neighbours.iter().map(|neighbour| neighbour.path).collect();
        self.record(team, Measurement { calls: 1, bytes: self.bytes, routes, packing, ..Measurement::default() });
    }

    #[cold]
    pub fn note_wait(&self, team: &Team, EndedWait { began, packing, last, is_test }: EndedWait) {
        let waiting = began.elapsed().saturating_sub(packing);
        if !is_test {
            self.trace(team, "exchange wait", began);
        }
        let last = last.map(|pe| team.members.shown_as(pe));
        self.record(team, Measurement { packing, waiting, last, ..Measurement::default() });
    }
}
