//! The events that a trace shows, and their records in the Trace Event format.

use crate::base::ids::Pe;
use crate::diag::label::Label;
use crate::diag::team_name::TeamName;
use serde_json::{Value, json};
use std::sync::Arc;

/// Something that the trace shows.
pub enum Event {
    /// The sync round for a symmetric allocation of `blocks` buffers, of which `label` names the first.
    SyncRound {
        label: &'static Label,
        blocks: usize,
    },
    Allocated(TracedBuffer),
    Freed(TracedBuffer),
    /// A collective call of the program's, under the title `slice`.
    Collective {
        slice: &'static str,
        /// Its row in the statistics.
        name: Box<str>,
        bytes: usize,
        team: Option<TeamName>,
    },
    /// The commit of an exchange.
    Commit(Box<CommitCost>),
    /// The start of an exchange or the wait for it, under the title `slice`, in a step that sends `bytes`.
    Exchange {
        slice: &'static str,
        exchange: Arc<TracedExchange>,
        bytes: usize,
    },
    SignalWait,
    Finalize,
    /// A wait that was still going on when the job was ended.
    Unfinished(Box<str>),
}

/// What the commit of an exchange has cost this PE.
pub struct CommitCost {
    pub exchange: u64,
    pub neighbours: usize,
    pub messages: u64,
    pub staging_bytes: usize,
}

/// What all slices of one exchange show.
#[derive(Clone)]
pub struct TracedExchange {
    pub number: u64,
    /// Its row in the statistics.
    pub name: String,
    /// Its neighbours, by their numbers in the job or in `MPI_COMM_WORLD`.
    pub peers: Vec<u32>,
}

/// A buffer in the heap.
pub struct TracedBuffer {
    pub label: &'static Label,
    pub address: usize,
    pub bytes: usize,
    /// How much of the heap the buffer takes up, which can be more than `bytes`.
    pub heap_bytes: u64,
}

/// An event, with its thread and its time.
pub(super) struct TimedEvent {
    pub event: Event,
    pub thread: i32,
    /// Microseconds since this process began to trace.
    pub start: f64,
    pub duration: f64,
}

impl TimedEvent {
    /// The records that show this event. `used` is the running total of heap bytes in use, which an allocation or a free updates.
    /// `clock_offset` is added to its times, in microseconds.
    pub fn to_json(&self, pe: Pe, clock_offset: f64, used: &mut u64) -> Vec<Value> {
        let pid = pe.0;
        let tid = self.thread;
        let start = self.start + clock_offset;
        let end = start + self.duration;
        // The format's phases: X is a slice of time, C a counter, and b and e the beginning and the end of a span.
        let slice = |name: &str, args| json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": start, "dur": self.duration, "args": args});
        let heap = |used| json!({"ph": "C", "name": "heap in use", "pid": pid, "ts": end, "args": {"bytes": used}});
        let lifetime_mark = |phase: &str, label: &Label, address: usize| {
            let id = json!({"local": format!("{address:#x}")});
            json!({"ph": phase, "cat": "map", "name": label.to_string(), "id2": id, "pid": pid, "tid": tid, "ts": end})
        };
        match self.event {
            Event::SyncRound { label, blocks } => {
                vec![slice("agreement", json!({"first buffer": label.to_string(), "buffers": blocks}))]
            }
            Event::Allocated(TracedBuffer { label, address, bytes, heap_bytes }) => {
                *used += heap_bytes;
                let mut begin = lifetime_mark("b", label, address);
                begin["args"] = json!({"bytes": bytes});
                vec![begin, heap(*used)]
            }
            Event::Freed(TracedBuffer { label, address, heap_bytes, .. }) => {
                *used -= heap_bytes;
                vec![lifetime_mark("e", label, address), heap(*used)]
            }
            Event::Collective { slice: title, ref name, bytes, team } => {
                let peers = team.map_or_else(|| "all PEs".into(), |team| team.to_string());
                vec![slice(title, json!({"name": name, "bytes": bytes, "peers": peers}))]
            }
            Event::Commit(ref commit) => {
                let CommitCost { exchange, neighbours, messages, staging_bytes } = **commit;
                let args = json!({"exchange": exchange, "neighbours": neighbours, "messages": messages, "staging bytes": staging_bytes});
                vec![slice("matching", args)]
            }
            Event::Exchange { slice: title, ref exchange, bytes } => {
                let TracedExchange { number, name, peers } = &**exchange;
                vec![slice(title, json!({"exchange": number, "name": name, "bytes": bytes, "peers": peers}))]
            }
            Event::SignalWait => vec![slice("signal wait", json!({}))],
            Event::Unfinished(ref what) => vec![slice("unfinished wait", json!({"what": what}))],
            Event::Finalize => vec![slice("finalize", json!({}))],
        }
    }
}
