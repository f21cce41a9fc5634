//! Saving the trace when symmap ends the job, for an error or a time limit.
//!
//! docs/diagnostics.md promises that each PE then adds its own events. But the PEs can no longer synchronize, and OpenSHMEM or MPI
//! may be stuck, so no message can ask them to. The trace's file is the one thing that they still share, and so its growth is the
//! signal: the PE that ends the job appends its events, and a thread on each other PE sees the file grow and appends that PE's.

use std::time::{Duration, Instant};

use super::{Event, Trace, file};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::{report, watchdog};
use crate::sys::locks::Mutex;
use crate::sys::process;

/// How often each PE checks whether the file has grown.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// This process's traces, each with the number under which its events go.
static TRACES: Mutex<Vec<(&Trace, Pe)>> = Mutex::new(Vec::new());

/// Runs on the PE that ends the job.
fn rescue_all() {
    let began = Instant::now();
    let mut traces = TRACES.lock().clone();
    traces.retain(|&(trace, pe)| trace.save(pe));
    if let Some((trace, _)) = traces.first() {
        // Give the other PEs time to notice and to save, which takes them about as long. Then take the lock and keep it, so that
        // none is in the middle of its part when the job ends.
        std::thread::sleep(2 * (POLL_INTERVAL + began.elapsed()));
        std::mem::forget(file::open_locked(&trace.path));
    }
}

impl Trace {
    /// Arranges that this PE's events are saved if any PE ends the job.
    pub fn save_if_job_is_ended(&'static self, pe: Pe) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        self.log.lock().awaits_rescue = true;
        TRACES.lock().push((self, pe));
        report::before_end_of_job(&rescue_all);
        // If the path is on another node's own disk, an earlier job's file may still be there. So only a change counts.
        let length_and_time = || self.path.metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
        let at_start = length_and_time();
        process::spawn_helper("symmap-trace", move || {
            while self.log.lock().awaits_rescue {
                std::thread::sleep(POLL_INTERVAL);
                if length_and_time() != at_start && file::ends_in_part(&self.path) {
                    self.save(pe);
                }
            }
        })?;
        Ok(())
    }

    /// Turns the rescue off, because the finalize is now sure to write the file.
    pub fn close(&self) {
        self.log.lock().awaits_rescue = false;
    }

    /// Appends this PE's events and open waits to the file. Returns false if they are saved already, or the rescue is off.
    pub fn save(&self, pe: Pe) -> bool {
        // An exit must not cut another thread's writing short.
        static SAVING: Mutex<()> = Mutex::new(());
        let _saving = SAVING.lock();
        if !std::mem::take(&mut self.log.lock().awaits_rescue) {
            return false;
        }
        for (since, description) in watchdog::open_waits() {
            self.between(since..Instant::now(), Event::Unfinished(description.into()));
        }
        if let Err(cause) = file::append(&self.path, self.take_lines(pe)) {
            report::say(format_args!("warning: the trace in {:?} is incomplete: {cause}.", self.path));
        }
        true
    }
}
