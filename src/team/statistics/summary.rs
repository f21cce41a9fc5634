//! The rows of several PEs, merged, and the table that shows them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::totals::{CallStatistics, Routes, Totals};
use crate::base::ids::Pe;
use crate::base::size::Size;
use crate::team::channel::Channel;

/// A time on each of several PEs.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Times {
    least: Duration,
    sum: Duration,
    most: Duration,
    /// The PE that has the least.
    quickest: u32,
}

impl Times {
    fn of_one(pe: u32, time: Duration) -> Self {
        Self { least: time, sum: time, most: time, quickest: pe }
    }

    fn merge(&mut self, other: Self) {
        if other.least < self.least {
            self.least = other.least;
            self.quickest = other.quickest;
        }
        self.sum += other.sum;
        self.most = self.most.max(other.most);
    }

    fn describe(self, pes: u32) -> String {
        format!("{:.1?} / {:.1?} / {:.1?}", self.least, self.sum / pes, self.most)
    }
}

#[derive(Serialize, Deserialize)]
struct Row {
    /// How many PEs have made such a call.
    pes: u32,
    /// The most calls on any of them.
    calls: u64,
    /// The sum over them.
    bytes: u64,
    routes: Routes,
    packing: Times,
    waiting: Times,
    last: BTreeMap<u32, u64>,
}

impl Row {
    fn merge(&mut self, other: Self) {
        self.pes += other.pes;
        self.calls = self.calls.max(other.calls);
        self.bytes += other.bytes;
        self.routes.add(other.routes);
        self.packing.merge(other.packing);
        self.waiting.merge(other.waiting);
        for (pe, count) in other.last {
            *self.last.entry(pe).or_default() += count;
        }
    }

    /// The PE that the others have most often waited for. A collective call doesn't show which that is, but its last PE waits least.
    fn most_often_last(&self) -> String {
        let counted = self.last.iter().max_by_key(|&(&pe, &count)| (count, Reverse(pe))).map(|(&pe, _)| pe);
        let pe = counted.or((self.pes > 1).then_some(self.waiting.quickest));
        pe.map_or_else(|| "none".into(), |pe| Pe(pe as usize).to_string())
    }

    fn cells(&self, name: &str) -> [String; HEADINGS.len()] {
        [
            name.replace(char::is_control, " "),
            self.pes.to_string(),
            self.calls.to_string(),
            Size(self.bytes).to_string(),
            self.routes.to_string(),
            self.packing.describe(self.pes),
            self.waiting.describe(self.pes),
            self.most_often_last(),
        ]
    }
}

const HEADINGS: [&str; 8] = ["name", "PEs", "calls", "bytes", "route", "packing", "waiting", "most often last"];

#[derive(Default, Serialize, Deserialize)]
pub struct Summary(BTreeMap<String, Row>);

impl Summary {
    /// Takes the rows out of the `statistics` of one PE, which has the number `pe` in the job or in `MPI_COMM_WORLD`.
    pub fn take(statistics: &CallStatistics, pe: u32) -> Self {
        let row = |Totals { calls, bytes, routes, packing, waiting, last }| Row {
            pes: 1,
            calls,
            bytes,
            routes,
            packing: Times::of_one(pe, packing),
            waiting: Times::of_one(pe, waiting),
            last,
        };
        Self(statistics.take_rows().into_iter().map(|(name, totals)| (name, row(totals))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn merge(&mut self, other: Self) {
        for (name, row) in other.0 {
            match self.0.entry(name) {
                Entry::Occupied(known) => known.into_mut().merge(row),
                Entry::Vacant(vacant) => _ = vacant.insert(row),
            }
        }
    }

    /// Moves the rows of all members to PE 0, along a binomial tree. The others are left with none. Collective.
    pub fn gather(&mut self, channel: &Channel) {
        let Pe(me) = channel.my_pe();
        for distance in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < channel.n_pes()) {
            if me & distance != 0 {
                let text = serde_json::to_vec(&std::mem::take(self)).expect("the rows are plain data");
                channel.sendrecv_slices(Pe(me - distance), Some(&[text.len()]), None);
                channel.sendrecv_slices(Pe(me - distance), Some(&text), None);
                return;
            }
            if me + distance < channel.n_pes() {
                let mut bytes = [0];
                channel.sendrecv_slices(Pe(me + distance), None, Some(&mut bytes));
                let mut text = vec![0u8; bytes[0]];
                channel.sendrecv_slices(Pe(me + distance), None, Some(&mut text));
                self.merge(serde_json::from_slice(&text).expect("the sender runs the same code"));
            }
        }
    }
}

/// The table, with the row that has taken the most time first.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows: Vec<_> = self.0.iter().collect();
        rows.sort_by_key(|(_, row)| Reverse(row.packing.sum + row.waiting.sum));
        let mut lines = vec![HEADINGS.map(String::from)];
        lines.extend(rows.into_iter().map(|(name, row)| row.cells(name)));
        let width_of = |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; HEADINGS.len()] = std::array::from_fn(width_of);

        f.write_str("exchanges and collective calls, with the least / mean / most time on a PE:")?;
        for cells in &lines {
            let line: String = cells.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
            write!(f, "\n{}", line.trim_end())?;
        }
        Ok(())
    }
}
