//! Saving the trace of a job that is ended, when the PEs can no longer meet.
//!
//! The PE that ends the job adds its events to the file. The others see the file grow, and add theirs. After each PE's
//! part the file is a whole document.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Event, Trace};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::{report, watchdog};

const LOOK_EVERY: Duration = Duration::from_millis(400);

const HEAD: &str = "{\"traceEvents\": [\n";
const TAIL: &str = "]}\n";

impl Trace {
    pub fn save_if_job_is_ended(&'static self, pe: Pe) -> Result<()> {
        let Some(path) = self.log.lock().path.clone() else { return Ok(()) };
        let watched = path.clone();
        report::before_end_of_job(Box::leak(Box::new(move || {
            let began = Instant::now();
            if self.save(pe) {
                // The others have about as many events. None must be in the middle of its part when the job ends.
                std::thread::sleep(2 * (LOOK_EVERY + began.elapsed()));
                std::mem::forget(open_alone(&path));
            }
        })));
        // On a node's own disk, PE 0 has not emptied what an earlier job has left.
        let written = move || watched.metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
        let at_start = written();
        watchdog::spawn_helper("symmap-trace", move || {
            while self.log.lock().path.is_some() {
                std::thread::sleep(LOOK_EVERY);
                if written().is_some_and(|now| now.0 > 0 && Some(now) != at_start) {
                    self.save(pe);
                }
            }
        })
    }

    /// From here on the finalize writes the file.
    pub fn close(&self) {
        self.log.lock().path = None;
    }

    /// Says whether there was anything left to save.
    fn save(&self, pe: Pe) -> bool {
        let Some(path) = self.log.lock().path.take() else { return false };
        watchdog::open_waits().into_iter().for_each(|(since, what)| self.record(since, Event::Unfinished(what.into())));
        let events = self.take_lines(pe).collect::<Vec<_>>().join(",");
        let add = |file: File| match file.metadata()?.len().checked_sub(TAIL.len() as u64) {
            None => file.write_all_at([HEAD, &events, TAIL].concat().as_bytes(), 0),
            Some(end) => file.write_all_at([",", &events, TAIL].concat().as_bytes(), end),
        };
        if let Err(cause) = open_alone(&path).and_then(add) {
            report::warn(format_args!("the trace in {path:?} is incomplete: {cause}."));
        }
        true
    }
}

fn open_alone(path: &Path) -> std::io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    // SAFETY: the descriptor is open.
    let status = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) };
    if status == 0 { Ok(file) } else { Err(std::io::Error::last_os_error()) }
}
