//! `SYMMAP_TRACE`: events kept in memory, and written in the Trace Event format that Perfetto opens.

mod rescue;

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::label::Label;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;

/// A PE's later events are counted, and not kept.
const MAX_EVENTS: usize = 1_000_000;

pub enum Event {
    Agreement {
        label: &'static Label,
        blocks: usize,
    },
    Allocated(TracedBuffer),
    Freed(TracedBuffer),
    Barrier,
    /// A collective call on data, by its name in C.
    Collective {
        name: &'static str,
        bytes: usize,
    },
    Commit(Box<Commit>),
    /// The start of the exchange of this number, and the wait for it.
    ExchangeStart(u64),
    ExchangeWait(u64),
    SignalWait,
    Finalize,
    /// A wait that was still going on when the job was ended.
    Unfinished(Box<str>),
}

/// What the commit of an exchange has cost this PE.
pub struct Commit {
    pub exchange: u64,
    pub neighbours: usize,
    pub messages: u64,
    pub staging_bytes: usize,
}

/// A buffer in the heap.
pub struct TracedBuffer {
    pub label: &'static Label,
    pub address: usize,
    pub bytes: usize,
    /// What it takes of the heap.
    pub heap_bytes: u64,
}

struct Timed {
    event: Event,
    thread: i32,
    /// Microseconds since the PEs started together.
    start: f64,
    duration: f64,
}

#[derive(Default)]
struct Log {
    events: Vec<Timed>,
    dropped: u64,
    /// PE 0's. It is made at the start, so that a bad path doesn't cost a whole run.
    file: Option<File>,
    /// Where the events go if the job is ended. It is taken when they are saved, or when the finalize is sure to.
    path: Option<PathBuf>,
}

/// By default it is off, and then each call costs one load.
#[derive(Default)]
pub struct Trace {
    origin: Option<Instant>,
    log: Mutex<Log>,
}

impl Trace {
    pub fn start(path: &Path, my_pe: Pe) -> Result<Self> {
        let unwritable =
            |cause| Error::Setting(format!("SYMMAP_TRACE={path:?} can't be written: {cause}. Name another file."));
        let file = (my_pe == Pe(0)).then(|| File::create(path)).transpose().map_err(unwritable)?;
        let path = Some(std::path::absolute(path).map_err(unwritable)?);
        Ok(Self { origin: Some(Instant::now()), log: Log { file, path, ..Log::default() }.into() })
    }

    #[inline(always)]
    pub fn now(&self) -> Option<Instant> {
        self.origin.map(|_| Instant::now())
    }

    /// Records something that began at `began`, a result of [`now`](Self::now).
    #[inline(always)]
    pub fn since(&self, began: Option<Instant>, event: impl FnOnce() -> Event) {
        if let Some(began) = began {
            self.record(began, event());
        }
    }

    #[inline(always)]
    pub fn instant(&self, event: impl FnOnce() -> Event) {
        self.since(self.now(), event);
    }

    #[cold]
    fn record(&self, began: Instant, event: Event) {
        let micros = |time: std::time::Duration| time.as_nanos() as f64 / 1000.0;
        // SAFETY: `gettid` has no precondition.
        let thread = unsafe { libc::gettid() };
        let timed = Timed {
            event,
            thread,
            start: micros(began - self.origin.unwrap_or(began)),
            duration: micros(began.elapsed()),
        };
        let mut log = self.log.lock();
        if log.events.len() < MAX_EVENTS {
            log.events.push(timed);
        } else {
            log.dropped += 1;
        }
    }

    /// This PE's events, each as a line of JSON.
    pub fn take_lines(&self, pe: Pe) -> impl Iterator<Item = String> + use<> {
        let mut log = self.log.lock();
        let name =
            if log.dropped == 0 { pe.to_string() } else { format!("{pe} ({} later events left out)", log.dropped) };
        let heading = [
            json!({"ph": "M", "name": "process_name", "pid": pe.0, "args": {"name": name}}),
            json!({"ph": "M", "name": "process_labels", "pid": pe.0, "args": {"labels": "symmap"}}),
            json!({"ph": "M", "name": "process_sort_index", "pid": pe.0, "args": {"sort_index": pe.0}}),
        ];
        let mut used = 0;
        let events = std::mem::take(&mut log.events).into_iter().flat_map(move |timed| timed.to_json(pe, &mut used));
        heading.into_iter().chain(events).map(|event| format!("{event}\n"))
    }

    /// On PE 0, writes the file from `batches` of whole lines, one batch at a time. It stops at the first error.
    pub fn write(&self, batches: impl Iterator<Item = Vec<u8>>) -> std::io::Result<()> {
        struct Events<I>(RefCell<I>);

        impl<I: Iterator<Item = Box<RawValue>>> Serialize for Events<I> {
            fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_seq(&mut *self.0.borrow_mut())
            }
        }

        let Some(file) = self.log.lock().file.take() else { return Ok(()) };
        let events_of =
            |batch: Vec<u8>| serde_json::Deserializer::from_slice(&batch).into_iter().flatten().collect::<Vec<_>>();
        let mut serializer = serde_json::Serializer::pretty(BufWriter::new(file));
        let mut document = serializer.serialize_map(None)?;
        document.serialize_entry("traceEvents", &Events(RefCell::new(batches.flat_map(events_of))))?;
        document.end()?;
        serializer.into_inner().flush()
    }
}

impl Timed {
    /// `used` follows how much of the heap is in use.
    fn to_json(&self, pe: Pe, used: &mut u64) -> Vec<Value> {
        let (pid, tid, end) = (pe.0, self.thread, self.start + self.duration);
        let slice = |name: &str, args| json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": self.start, "dur": self.duration, "args": args});
        let heap = |used| json!({"ph": "C", "name": "heap in use", "pid": pid, "ts": end, "args": {"bytes": used}});
        let life = |phase: &str, label: &Label, address: usize| {
            let id = json!({"local": format!("{address:#x}")});
            json!({"ph": phase, "cat": "map", "name": label.to_string(), "id2": id, "pid": pid, "tid": tid, "ts": end})
        };
        match self.event {
            Event::Agreement { label, blocks } => {
                vec![slice("agreement", json!({"first buffer": label.to_string(), "buffers": blocks}))]
            }
            Event::Allocated(TracedBuffer { label, address, bytes, heap_bytes }) => {
                *used += heap_bytes;
                let mut begin = life("b", label, address);
                begin["args"] = json!({"bytes": bytes});
                vec![begin, heap(*used)]
            }
            Event::Freed(TracedBuffer { label, address, heap_bytes, .. }) => {
                *used -= heap_bytes;
                vec![life("e", label, address), heap(*used)]
            }
            Event::Barrier => vec![slice("barrier", json!({}))],
            Event::Collective { name, bytes } => vec![slice(name, json!({"bytes": bytes}))],
            Event::Commit(ref commit) => {
                let Commit { exchange, neighbours, messages, staging_bytes } = **commit;
                let args = json!({"exchange": exchange, "neighbours": neighbours, "messages": messages, "staging bytes": staging_bytes});
                vec![slice("matching", args)]
            }
            Event::ExchangeStart(number) => vec![slice("exchange start", json!({"exchange": number}))],
            Event::ExchangeWait(number) => vec![slice("exchange wait", json!({"exchange": number}))],
            Event::SignalWait => vec![slice("signal wait", json!({}))],
            Event::Unfinished(ref what) => vec![slice("unfinished wait", json!({"what": what}))],
            Event::Finalize => vec![slice("finalize", json!({}))],
        }
    }
}
