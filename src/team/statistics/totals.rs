//! One PE's rows.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::locks::Mutex;
use crate::transport::Path;

/// A set of [`Path`]s.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Routes(u8);

impl Routes {
    pub(super) fn add(&mut self, other: Self) {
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
pub(super) struct Totals {
    pub calls: u64,
    pub bytes: u64,
    pub routes: Routes,
    pub packing: Duration,
    pub waiting: Duration,
    /// How often each neighbour was the last.
    pub last: BTreeMap<u32, u64>,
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

    pub(super) fn take_rows(&self) -> BTreeMap<String, Totals> {
        std::mem::take(&mut self.0.lock())
    }
}
