//! Saving the trace when symmap ends the job, for an error or a time limit.
//!
//! docs/diagnostics.md promises that each PE then adds its own events. But the PEs can no longer synchronize, and OpenSHMEM or MPI
//! may be stuck, so no message can ask them to. The trace's file is the one thing that they still share, and so its growth is the
//! signal: the PE that ends the job appends its events, and a thread on each other PE sees the file grow and appends that PE's.
//!
//! A lock on the file keeps the PEs' parts apart. After each part, the file is a whole JSON document.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Event, Trace};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::{report, watchdog};
use crate::sys::process;

/// How often each PE checks whether the file has grown.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// The text before and after the events. Each PE's part overwrites the tail, and ends with a new one.
const HEAD: &str = "{\"traceEvents\": [\n";
const TAIL: &str = "]}\n";

impl Trace {
    /// Arranges that this PE's events are saved if any PE ends the job.
    pub fn save_if_job_is_ended(&'static self, pe: Pe) -> Result<()> {
        let Some(path) = self.log.lock().path.clone() else { return Ok(()) };
        let watched = path.clone();
        report::before_end_of_job(Box::leak(Box::new(move || {
            let began = Instant::now();
            if self.save(pe) {
                // Give the other PEs time to notice and to save, which takes them about as long. Then take the lock and keep it, so
                // that none is in the middle of its part when the job ends.
                std::thread::sleep(2 * (POLL_INTERVAL + began.elapsed()));
                std::mem::forget(open_locked(&path));
            }
        })));
        // If the path is on another node's own disk, an earlier job's file may still be there. So only a change counts.
        let length_and_time = move || watched.metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
        let at_start = length_and_time();
        process::spawn_helper("symmap-trace", move || {
            while self.log.lock().path.is_some() {
                std::thread::sleep(POLL_INTERVAL);
                if length_and_time().is_some_and(|(length, time)| length > 0 && Some((length, time)) != at_start) {
                    self.save(pe);
                }
            }
        })
    }

    /// Turns the rescue off, because the finalize is now sure to write the file.
    pub fn close(&self) {
        self.log.lock().path = None;
    }

    /// Appends this PE's events and open waits to the file. Returns false if they are saved already, or the rescue is off.
    fn save(&self, pe: Pe) -> bool {
        let Some(path) = self.log.lock().path.take() else { return false };
        for (since, description) in watchdog::open_waits() {
            self.record(since, Event::Unfinished(description.into()));
        }
        let events = self.take_lines(pe).collect::<Vec<_>>().join(",");
        let add = |file: File| match file.metadata()?.len().checked_sub(TAIL.len() as u64) {
            None => file.write_all_at([HEAD, &events, TAIL].concat().as_bytes(), 0),
            Some(end) => file.write_all_at([",", &events, TAIL].concat().as_bytes(), end),
        };
        if let Err(cause) = open_locked(&path).and_then(add) {
            report::warn(format_args!("the trace in {path:?} is incomplete: {cause}."));
        }
        true
    }
}

/// Opens the file, and waits for an exclusive lock on it, which lasts until it is closed.
fn open_locked(path: &Path) -> std::io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    // SAFETY: the descriptor is open.
    let status = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) };
    if status == 0 { Ok(file) } else { Err(std::io::Error::last_os_error()) }
}
