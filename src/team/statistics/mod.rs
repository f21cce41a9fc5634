//! Where the time goes: a row for each exchange and for each place in the program that makes a collective call.
//!
//! Each PE adds up its own calls by name. At the end, the PEs merge their rows into a [`Summary`], which one of them prints.

#![forbid(unsafe_code)]

#[cfg(feature = "mpi")]
mod reporting_teams;
mod summary;

use std::collections::BTreeMap;
use std::time::Duration;

#[cfg(feature = "mpi")]
pub use reporting_teams::ReportingTeams;
use serde::{Deserialize, Serialize};
pub use summary::Summary;

use crate::sys::locks::Mutex;
use crate::transport::Path;

/// A set of [`Path`]s.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Routes(u8);

impl Routes {
    fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl FromIterator<Path> for Routes {
    fn from_iter<I: IntoIterator<Item = Path>>(paths: I) -> Self {
        Self(paths.into_iter().fold(0, |bits, path| bits | 1 << path as u8))
    }
}

impl std::fmt::Display for Routes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let all = [(Path::SharedMemory, "shared memory"), (Path::Network, "network"), (Path::Gpu, "between GPUs")];
        let used: Vec<_> = all.iter().filter(|(path, _)| self.0 >> *path as u8 & 1 == 1).map(|it| it.1).collect();
        f.write_str(&if used.is_empty() { "none".into() } else { used.join(", ") })
    }
}

/// What a call, or a part of one, adds to its row.
#[derive(Default)]
pub struct Measurement {
    pub calls: u64,
    pub bytes: usize,
    pub routes: Routes,
    pub packing: Duration,
    pub waiting: Duration,
    /// The neighbour that was awaited longest, by its number in the job or in `MPI_COMM_WORLD`.
    pub last: Option<u32>,
}

/// One PE's totals for one name.
#[derive(Default)]
struct Totals {
    calls: u64,
    bytes: u64,
    routes: Routes,
    packing: Duration,
    waiting: Duration,
    /// How often each neighbour was the last.
    last: BTreeMap<u32, u64>,
}

/// One PE's rows.
#[derive(Default)]
pub struct CallStatistics(Mutex<BTreeMap<String, Totals>>);

impl CallStatistics {
    pub fn record(&self, name: &str, Measurement { calls, bytes, routes, packing, waiting, last }: Measurement) {
        let rows = &mut *self.0.lock();
        let totals = match rows.get_mut(name) {
            Some(totals) => totals,
            None => rows.entry(name.into()).or_default(),
        };
        totals.calls += calls;
        totals.bytes += bytes as u64;
        totals.routes.add(routes);
        totals.packing += packing;
        totals.waiting += waiting;
        if let Some(pe) = last {
            *totals.last.entry(pe).or_default() += 1;
        }
    }

    /// Takes the rows out, as a summary of one PE, which has the number `pe` in the job or in `MPI_COMM_WORLD`.
    pub fn take_summary(&self, pe: u32) -> Summary {
        Summary::of_one(pe, std::mem::take(&mut self.0.lock()))
    }
}
