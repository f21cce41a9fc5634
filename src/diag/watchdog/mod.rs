//! The watchdog, which warns of long waits (`SYMMAP_WARN_AFTER`) and ends the job after too long a one (`SYMMAP_TIMEOUT`).
//!
//! A thread that waits can be stuck inside OpenSHMEM or MPI, where it can't check the time. So it only registers its wait, with a
//! [`Watch`]. The [`Watchdog`]'s thread times all registered waits, once in every tick.

mod absent;
mod activity;
mod limits;
mod polling;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use absent::AbsentNote;
pub use absent::{Absent, note_absent};
pub use activity::Activity;
use activity::CALLERS_SHOWN;
use limits::TIMEOUT_ENDS_JOB;
pub use limits::WaitLimits;
pub use polling::Polling;

use super::report;
use crate::base::error::{Error, Result};
use crate::sys::locks::{self, ABRUPT_EXIT_LIMIT, Mutex};
use crate::sys::process::{spawn_helper, this_thread};

/// How often the watchdog looks at the waits.
const TICK: Duration = Duration::from_millis(100);

/// Up to this many PEs, each one reports a slow collective call. In a larger job, [`Wait::warns_after`] chooses which do.
const ALL_WARN_UP_TO: usize = 16;

/// One thread's registered wait.
struct Wait {
    thread: usize,
    activity: Activity,
    absent: AbsentNote,
    /// When the watchdog first saw the wait. The waiting thread never reads the clock.
    since: Option<Instant>,
    /// The latest tick at which some thread had polled. If that is long ago, the waiting thread is stuck in a library.
    polled: Option<Instant>,
    has_warned: bool,
    /// The innermost return addresses in the program. It is empty until [`wants_callers`] has asked for them.
    callers: Vec<usize>,
}

/// The registered waits: at most one for each thread.
static WAITS: Mutex<Vec<Wait>> = Mutex::new(Vec::new());
/// The answer of [`wants_callers`], which each tick renews.
static WANTS_CALLERS: AtomicBool = AtomicBool::new(false);
/// Whether a long wait has polled since the last tick.
static HAS_POLLED: AtomicBool = AtomicBool::new(false);

/// A guard that registers a wait with the watchdog until it is dropped. Only a thread's outermost guard counts.
pub struct Watch {
    /// The thread whose wait this guard has registered, or `None` for an inner guard.
    thread: Option<usize>,
}

impl Watch {
    /// Registers that this thread waits for `activity`, unless it has a registered wait already.
    pub fn begin(activity: Activity) -> Self {
        let thread = this_thread();
        let mut waits = WAITS.lock();
        let is_outermost = waits.iter().all(|wait| wait.thread != thread);
        if is_outermost {
            // SAFETY: the wait is removed when the guard is dropped, which this thread does.
            let absent = unsafe { AbsentNote::of_this_thread() };
            waits.push(Wait {
                thread,
                activity,
                absent,
                since: None,
                polled: None,
                has_warned: false,
                callers: Vec::new(),
            });
        }
        Self { thread: is_outermost.then_some(thread) }
    }

    /// Whether this thread has a registered wait.
    pub fn is_on() -> bool {
        WAITS.lock().iter().any(|wait| wait.thread == this_thread())
    }

    /// Records where the program made the wait, for the message. `callers` are return addresses, innermost first.
    pub fn tell_callers(&self, callers: impl Iterator<Item = usize>) {
        if let Some(wait) = WAITS.lock().iter_mut().find(|wait| Some(wait.thread) == self.thread) {
            wait.callers.extend(callers.take(CALLERS_SHOWN));
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(thread) = self.thread {
            WAITS.lock().retain(|wait| wait.thread != thread);
        }
    }
}

/// Whether a wait for a signal or a neighbour is about to be reported, so that waiting threads should call [`Watch::tell_callers`].
/// Walking the stack any sooner would slow every wait.
#[inline]
pub fn wants_callers() -> bool {
    WANTS_CALLERS.load(Relaxed)
}

/// Notes that a long wait is still polling, and so isn't stuck in a library.
#[inline]
pub fn note_poll() {
    if !HAS_POLLED.load(Relaxed) {
        HAS_POLLED.store(true, Relaxed);
    }
}

/// The start and the description of each wait that the watchdog has seen and that is still going on.
pub fn open_waits() -> Vec<(Instant, String)> {
    let describe = |wait: &Wait| wait.since.map(|since| (since, wait.describe(since.elapsed())));
    WAITS.lock().iter().filter_map(describe).collect()
}

/// The owner of the watchdog's thread. Dropping it ends the thread, which would otherwise keep alive a process whose other threads
/// have all ended.
pub struct Watchdog {
    /// Nothing is ever sent. The thread ends when it finds the channel closed.
    _alive: Sender<()>,
}

impl Watchdog {
    /// Starts the thread. It calls `find_cause` before each tick, and adds the error that this gives to any report, as a likely cause.
    pub fn start(limits: WaitLimits, mut find_cause: impl FnMut() -> Option<Error> + Send + 'static) -> Result<Self> {
        locks::set_time_limit(limits.timeout);
        // Reserved now, so that registering a wait doesn't allocate.
        WAITS.lock().reserve(256);
        let (_alive, receiver) = mpsc::channel();
        spawn_helper("symmap-watchdog", move || {
            while receiver.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let cause = find_cause().map(|error| format!("\nThis may be why: {error}"));
                tick(limits, &cause.unwrap_or_default());
            }
        })?;
        Ok(Self { _alive })
    }
}

/// Times every registered wait, and warns or ends the job where a limit has passed. `cause` is added to the message.
fn tick(WaitLimits { warn_after, timeout }: WaitLimits, cause: &str) {
    let mut waits = WAITS.lock();
    let mut wants_callers = false;
    let has_polled = HAS_POLLED.swap(false, Relaxed);
    for wait in waits.iter_mut() {
        if has_polled || wait.polled.is_none() {
            wait.polled = Some(Instant::now());
        }
        let waited = wait.since.get_or_insert_with(Instant::now).elapsed();
        let is_over = |limit: &Duration| waited >= *limit;
        let is_almost_over = |limit: &Duration| waited + 2 * TICK >= *limit;
        let is_signal = wait.activity.is_for_signal();
        wants_callers |=
            is_signal && wait.callers.is_empty() && [warn_after, timeout].iter().flatten().any(is_almost_over);

        let is_abrupt = matches!(wait.activity, Activity::Exit(Some(_)));
        let is_stuck = wait.polled.is_some_and(|polled| polled.elapsed() >= locks::interrupted_exit_limit());
        if is_stuck && matches!(wait.activity, Activity::ExitInHandler) {
            locks::leave_interrupted_call();
        }
        let fatal_text = match timeout.filter(is_over) {
            Some(limit) => Some(wait.describe(limit) + cause + TIMEOUT_ENDS_JOB),
            None if is_abrupt && is_over(&ABRUPT_EXIT_LIMIT) => Some(wait.describe(ABRUPT_EXIT_LIMIT)),
            None => None,
        };
        if let Some(text) = fatal_text {
            // Ending the job saves the trace, which reads the open waits.
            drop(waits);
            report::fatal(&Error::Library(text));
        }
        if let Some(limit) = warn_after.and_then(|limit| wait.warns_after(limit)).filter(is_over) {
            wait.has_warned = true;
            report::say(format_args!("warning: {}{cause}", wait.describe(limit)));
        }
    }
    WANTS_CALLERS.store(wants_callers, Relaxed);
}

impl Wait {
    /// After how long this wait gets its warning, if it gets one. `limit` is the value of `SYMMAP_WARN_AFTER`.
    fn warns_after(&self, limit: Duration) -> Option<Duration> {
        match (self.activity, self.absent.read()) {
            _ if self.has_warned => None,
            (Activity::Exit(Some(_)), _) => None,
            _ if report::n_pes() <= ALL_WARN_UP_TO || report::prints_at_once() => Some(limit),
            (Activity::Kernel(_) | Activity::Library(_), _) | (_, Absent::Pe(_)) => Some(limit),
            (activity, _) if activity.is_for_signal() => Some(limit),
            (_, Absent::Indirect | Absent::AlsoKnownElsewhere(_)) => None,
            // This PE may be the only one that waits, or one of thousands. So the higher its number, the later it warns.
            (_, Absent::Unknown) => Some(limit.saturating_mul(report::pe_number().ilog2())),
        }
    }

    fn describe(&self, waited: Duration) -> String {
        self.activity.describe(waited, self.absent.read(), &self.callers)
    }
}
