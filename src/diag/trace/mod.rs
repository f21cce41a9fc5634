//! `SYMMAP_TRACE`: events kept in memory, and written in the Trace Event format that Perfetto opens.

mod events;
mod file;
mod rescue;

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;
use serde_json::value::RawValue;

use events::TimedEvent;
pub use events::{CommitCost, Event, TracedBuffer, TracedExchange};

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;

/// The most events that a PE keeps. Later ones are only counted.
const MAX_EVENTS: usize = 1_000_000;

/// When this process began to trace. Its job and its teams on communicators have a trace each, which end up in one file.
static ORIGIN: OnceLock<Instant> = OnceLock::new();

/// How many nanoseconds before that the earliest process began that this one has met. Times in the file count from there.
static CLOCK_OFFSET: AtomicU64 = AtomicU64::new(0);

/// A PE's events so far, and where they are to be written.
#[derive(Default)]
struct Log {
    events: Vec<TimedEvent>,
    /// How many events came after the first [`MAX_EVENTS`].
    dropped: u64,
    /// The trace's file, on PE 0 only. It is created at the start, so that a bad path doesn't cost a whole run.
    file: Option<File>,
    /// Whether this PE is yet to save its events if symmap ends the job.
    awaits_rescue: bool,
}

/// One PE's trace. The default one is off, and then each call costs one load.
#[derive(Default)]
pub struct Trace {
    /// When the trace started, or `None` if it is off.
    origin: Option<Instant>,
    path: PathBuf,
    log: Mutex<Log>,
}

impl Trace {
    /// Starts a trace. With `is_writer`, this process creates the file, or empties it.
    pub fn start(path: &Path, is_writer: bool) -> Result<Self> {
        let unwritable =
            |cause| Error::Setting(format!("SYMMAP_TRACE={path:?} can't be written: {cause}. Name another file."));
        let file = is_writer.then(|| File::create(path)).transpose().map_err(unwritable)?;
        let path = std::path::absolute(path).map_err(unwritable)?;
        let log = Log { file, ..Log::default() }.into();
        Ok(Self { origin: Some(*ORIGIN.get_or_init(Instant::now)), path, log })
    }

    /// Sets the clock by those of other PEs, which have just synchronized. `max_of` gives the largest of a number over them.
    pub fn align_clock(&self, max_of: impl FnOnce(u64) -> u64) {
        let own = self.origin.map(|origin| origin.elapsed().as_nanos() as u64);
        let earliest = max_of(own.map_or(0, |own| own + CLOCK_OFFSET.load(Relaxed)));
        if let Some(own) = own {
            CLOCK_OFFSET.fetch_max(earliest - own, Relaxed);
        }
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.origin.is_some()
    }

    /// The present time, or `None` if the trace is off.
    #[inline(always)]
    pub fn now(&self) -> Option<Instant> {
        self.origin.map(|_| Instant::now())
    }

    /// Records an event that has lasted since `began`, a result of [`now`](Self::now).
    #[inline(always)]
    pub fn since(&self, began: Option<Instant>, event: impl FnOnce() -> Event) {
        if let Some(began) = began {
            self.between(began..Instant::now(), event());
        }
    }

    /// Records an event with no duration.
    #[inline(always)]
    pub fn instant(&self, event: impl FnOnce() -> Event) {
        self.since(self.now(), event);
    }

    /// Records an event that has lasted for `time`, if the trace is on.
    #[cold]
    pub fn between(&self, time: std::ops::Range<Instant>, event: Event) {
        let Some(origin) = self.origin else { return };
        let micros = |time: std::time::Duration| time.as_nanos() as f64 / 1000.0;
        // SAFETY: `gettid` has no precondition.
        let thread = unsafe { libc::gettid() };
        let timed =
            TimedEvent { event, thread, start: micros(time.start - origin), duration: micros(time.end - time.start) };
        let mut log = self.log.lock();
        if log.events.len() < MAX_EVENTS {
            log.events.push(timed);
        } else {
            log.dropped += 1;
        }
    }

    /// Takes this PE's events out of the log, each as a line of JSON. The first lines name the PE.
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
        let events = std::mem::take(&mut log.events)
            .into_iter()
            .flat_map(move |timed| timed.to_json(pe, CLOCK_OFFSET.load(Relaxed) as f64 / 1000.0, &mut used));
        heading.into_iter().chain(events).map(|event| format!("{event}\n"))
    }

    /// On PE 0, writes the file from `batches` of whole lines, one batch at a time. It stops at the first error.
    pub fn write(&self, batches: impl Iterator<Item = Vec<u8>>) -> std::io::Result<()> {
        /// Serializes an iterator's items as an array, without holding them all in memory.
        struct Events<I>(RefCell<I>);

        impl<I: Iterator<Item = Box<RawValue>>> Serialize for Events<I> {
            fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_seq(&mut *self.0.borrow_mut())
            }
        }

        let Some(file) = self.log.lock().file.take() else { return Ok(()) };
        file::lock(&file);
        let events_of =
            |batch: Vec<u8>| serde_json::Deserializer::from_slice(&batch).into_iter().flatten().collect::<Vec<_>>();
        let mut serializer = serde_json::Serializer::pretty(BufWriter::new(file));
        let mut document = serializer.serialize_map(None)?;
        document.serialize_entry("traceEvents", &Events(RefCell::new(batches.flat_map(events_of))))?;
        document.end()?;
        serializer.into_inner().flush()
    }
}
