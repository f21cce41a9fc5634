//! The watchdog's look at running kernels: it times their waits, and sees to it that nothing hangs on a failed call.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use super::monitor::KernelMonitor;
use crate::base::error::Error;
use crate::diag::report;
use crate::diag::watchdog::{Activity, Watch};

/// How long an error that ends the job waits for a call to report it. The program may be stuck on it, outside symmap.
const GRACE: Duration = Duration::from_secs(2);

/// What the watchdog's thread keeps from one look to the next.
#[derive(Default)]
pub struct KernelTimer {
    /// The number of the kernels' oldest wait, and the watch under which the watchdog times it.
    watched: Option<(u64, Watch)>,
    /// The number of a wait that the last look saw beside a neighbour's alarm. One look isn't enough, as the alarm may be about to end.
    suspect: Option<u64>,
    unreported_since: Option<Instant>,
}

impl KernelTimer {
    /// Looks at the kernels of the running job, if there is one. Gives an error of theirs that no call has reported yet, as that may
    /// be why some wait doesn't end.
    pub fn look(&mut self, monitor: Option<&KernelMonitor>) -> Option<Error> {
        let shared = monitor.and_then(KernelMonitor::running);
        let wait = shared.and_then(|shared| shared.status.oldest_wait());
        self.watched.take_if(|(number, _)| Some(*number) != wait);
        let (monitor, shared) = monitor.zip(shared)?;
        if let Some(number) = wait {
            self.watched.get_or_insert_with(|| (number, Watch::begin(Activity::Kernel(shared.status))));
        }

        // The finalize takes this lock before the windows go. Whoever holds it may be stuck in the driver.
        let state = &mut *shared.state.try_lock().filter(|_| monitor.running().is_some())?;
        let alarm = wait.and_then(|number| Some((number, monitor.alarmed_neighbour()?)));
        if let Some((number, pe)) = alarm.filter(|&(number, _)| self.suspect == Some(number)) {
            shared.culprit.store(pe.0, Relaxed);
            shared.status.give_up(number);
        }
        self.suspect = alarm.map(|(number, _)| number);

        monitor.explain_device_error(shared, state);
        let Some(error) = state.unreported.clone() else {
            self.unreported_since = None;
            return None;
        };
        if !report::errors_end_job() {
            self.unreported_since = None;
            monitor.set_alarm(shared.status.has_lost_signal.load(Acquire));
            return Some(error);
        }
        let since = *self.unreported_since.get_or_insert_with(Instant::now);
        if since.elapsed() > GRACE {
            report::fatal(&error);
        }
        Some(error)
    }
}
