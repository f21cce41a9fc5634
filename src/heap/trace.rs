//! `SYMMAP_TRACE`: events kept in memory, and written in the Trace Event format that Perfetto opens.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::ids::Pe;
use crate::offload::Label;

/// A PE's later events are counted, and not kept.
const MAX_EVENTS: usize = 1_000_000;

pub enum Event {
    Agreement { label: &'static Label, blocks: usize },
    Allocated { label: &'static Label, address: usize, bytes: usize, used: usize },
    Freed { label: &'static Label, address: usize, used: usize },
    Barrier,
    SignalWait,
    Finalize,
}

struct Record {
    event: Event,
    thread: i32,
    /// Microseconds since the PEs started together.
    start: f64,
    duration: f64,
}

struct Log {
    records: Vec<Record>,
    dropped: u64,
    /// PE 0's. It is made at the start, so that a bad path doesn't cost a whole run.
    file: Option<File>,
}

static ORIGIN: OnceLock<Instant> = OnceLock::new();
static LOG: Mutex<Log> = Mutex::new(Log { records: Vec::new(), dropped: 0, file: None });

pub(super) fn start(path: &Path, my_pe: Pe) -> Result<()> {
    ORIGIN.get_or_init(Instant::now);
    if my_pe == Pe(0) {
        let unwritable =
            |cause| Error::Setting(format!("SYMMAP_TRACE={path:?} can't be written: {cause}. Name another file."));
        LOG.lock().file = Some(File::create(path).map_err(unwritable)?);
    }
    Ok(())
}

/// Something that takes time. With the trace off, it costs one load.
pub struct Span(Option<Instant>);

impl Span {
    #[inline(always)]
    pub fn begin() -> Self {
        Self(ORIGIN.get().map(|_| Instant::now()))
    }

    #[inline(always)]
    pub fn end(self, event: impl FnOnce() -> Event) {
        if let Some(start) = self.0 {
            record(start, event());
        }
    }
}

#[inline]
pub(super) fn instant(event: impl FnOnce() -> Event) {
    Span::begin().end(event);
}

#[cold]
fn record(start: Instant, event: Event) {
    let Some(origin) = ORIGIN.get() else { return };
    let micros = |time: std::time::Duration| time.as_nanos() as f64 / 1000.0;
    // SAFETY: `gettid` has no precondition.
    let thread = unsafe { libc::gettid() };
    let record = Record { event, thread, start: micros(start - *origin), duration: micros(start.elapsed()) };
    let mut log = LOG.lock();
    if log.records.len() < MAX_EVENTS {
        log.records.push(record);
    } else {
        log.dropped += 1;
    }
}

impl Record {
    fn to_json(&self, pe: Pe) -> Vec<Value> {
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
            Event::Allocated { label, address, bytes, used } => {
                let mut begin = life("b", label, address);
                begin["args"] = json!({"bytes": bytes});
                vec![begin, heap(used)]
            }
            Event::Freed { label, address, used } => vec![life("e", label, address), heap(used)],
            Event::Barrier => vec![slice("barrier", json!({}))],
            Event::SignalWait => vec![slice("signal wait", json!({}))],
            Event::Finalize => vec![slice("finalize", json!({}))],
        }
    }
}

/// This PE's events, each as JSON after a comma.
pub(super) fn take_lines(pe: Pe) -> impl Iterator<Item = String> {
    let mut log = LOG.lock();
    let name = if log.dropped == 0 { pe.to_string() } else { format!("{pe} ({} later events left out)", log.dropped) };
    let heading = [
        json!({"ph": "M", "name": "process_name", "pid": pe.0, "args": {"name": name}}),
        json!({"ph": "M", "name": "process_sort_index", "pid": pe.0, "args": {"sort_index": pe.0}}),
    ];
    let events = std::mem::take(&mut log.records).into_iter().flat_map(move |record| record.to_json(pe));
    heading.into_iter().chain(events).map(|event| format!(",\n{event}"))
}

/// The trace file, on PE 0. It keeps its first error, so that the PEs' collective gathering goes on.
pub(super) struct Output(std::io::Result<BufWriter<File>>);

impl Output {
    pub fn open() -> Option<Self> {
        let mut output = Self(Ok(BufWriter::new(LOG.lock().file.take()?)));
        output.write(
            br#"{"traceEvents": [{"ph": "M", "name": "process_labels", "pid": 0, "args": {"labels": "symmap"}}"#,
        );
        Some(output)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        if let Ok(Err(error)) = self.0.as_mut().map(|file| file.write_all(bytes)) {
            self.0 = Err(error);
        }
    }

    pub fn close(mut self) -> std::io::Result<()> {
        self.write(b"\n]}\n");
        self.0?.flush()
    }
}
