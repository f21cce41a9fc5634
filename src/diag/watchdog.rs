//! Keeping the time of waits. A wait can be stuck inside the library, so a thread of its own does that.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::report;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::sys::loader;
use crate::sys::locks::{self, ABRUPT_EXIT_LIMIT, Mutex};
use crate::sys::process::this_thread;

const TICK: Duration = Duration::from_millis(100);

const TIMEOUT_ENDS_JOB: &str = "\nSYMMAP_TIMEOUT ends the job.";

/// In a larger job, a slow collective call is reported only by the PEs that have something to add.
const ALL_WARN_UP_TO: usize = 16;

/// What a PE is waiting for.
#[derive(Clone, Copy)]
pub enum Activity {
    /// The other PEs, in the start of this name.
    Start(&'static str),
    /// The other PEs, to allocate this buffer.
    Allocation(&'static (dyn Display + Sync)),
    /// The other PEs, in the collective call of this name.
    Collective(&'static str),
    /// The other PEs to exit too. The text says how this one has, where that suggests that they won't.
    Exit(Option<&'static str>),
    /// The other PEs to exit too, from a signal handler. They may be writing a checkpoint, and get their time. But the signal
    /// may have left a library halfway, in which this PE is then stuck.
    ExitInHandler,
    /// The word, to compare with the value as the sign says.
    Signal(&'static AtomicU64, &'static str, u64),
    /// The word at this address in a GPU's memory, to do the same.
    GpuSignal(usize, &'static str, u64),
    /// The signal that a kernel waits for. The watchdog's own thread stands in for the kernel.
    Kernel(&'static (dyn Display + Sync)),
    /// Any of so many words, to do the same.
    AnySignal(usize, &'static str, u64),
    /// A neighbour, to start the exchange of this number.
    Neighbour(Pe, u64),
    /// The library, in a call that involves this PE or any.
    Library(Option<Pe>),
}

impl Activity {
    /// Whether the host waits for a signal or a neighbour.
    fn is_for_signal(self) -> bool {
        matches!(self, Self::Signal(..) | Self::GpuSignal(..) | Self::AnySignal(..) | Self::Neighbour(..))
    }
}

/// Whom the current collective call is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absent {
    Unknown,
    Pe(Pe),
    /// A PE that may itself be waiting for another.
    FurtherOn,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub warn_after: Option<Duration>,
    pub timeout: Option<Duration>,
}

struct Wait {
    thread: usize,
    activity: Activity,
    /// When the watchdog first saw it. The waiter never reads the clock.
    since: Option<Instant>,
    /// When it last saw a thread poll.
    polled: Option<Instant>,
    has_warned: bool,
    /// The innermost return addresses in the program, once the waiter has been asked for them.
    callers: Vec<usize>,
}

static WAITS: Mutex<Vec<Wait>> = Mutex::new(Vec::new());
/// An [`Absent`]: 0, a PE's number plus 1, or the largest value.
static ABSENT: AtomicUsize = AtomicUsize::new(0);
static WANTS_CALLERS: AtomicBool = AtomicBool::new(false);
/// Whether a long wait has polled since the last tick.
static HAS_POLLED: AtomicBool = AtomicBool::new(false);

/// Makes a wait known to the watchdog for as long as it lives. Inside another on the same thread, it does nothing.
pub struct Watch {
    thread: Option<usize>,
}

impl Watch {
    pub fn begin(activity: Activity) -> Self {
        let thread = this_thread();
        let mut waits = WAITS.lock();
        let is_outermost = waits.iter().all(|wait| wait.thread != thread);
        if is_outermost {
            waits.push(Wait { thread, activity, since: None, polled: None, has_warned: false, callers: Vec::new() });
        }
        Self { thread: is_outermost.then_some(thread) }
    }

    /// Whether this thread is in a wait.
    pub fn is_on() -> bool {
        WAITS.lock().iter().any(|wait| wait.thread == this_thread())
    }

    /// The first may be a helper, or the Fortran module's procedure, so two are kept.
    pub fn tell_callers(&self, callers: impl Iterator<Item = usize>) {
        if let Some(wait) = WAITS.lock().iter_mut().find(|wait| Some(wait.thread) == self.thread) {
            wait.callers.extend(callers.take(2));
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

/// A wait that the program makes itself, by a loop over a test. No thread is inside symmap between two tests, so each test that
/// fails does the watchdog's work.
#[derive(Default)]
pub struct Polling {
    /// When the latest test failed.
    latest: Option<Instant>,
    waited: Duration,
    has_warned: bool,
}

impl Polling {
    /// The most that the time between two tests counts. A program that stays away for longer is at work, and doesn't wait.
    const LONGEST_PAUSE: Duration = Duration::from_secs(1);

    /// Notes that a test has failed. Warns or ends the job, as `limits` say.
    pub fn note_failure(&mut self, activity: Activity, Limits { warn_after, timeout }: Limits) {
        let now = Instant::now();
        let pause = self.latest.replace(now).map_or(Duration::ZERO, |latest| now - latest);
        self.waited += pause.min(Self::LONGEST_PAUSE);
        let describe = |limit| {
            let callers = loader::callers().take(2).collect();
            Wait { thread: this_thread(), activity, since: None, polled: None, has_warned: false, callers }
                .describe(limit)
        };
        if let Some(limit) = timeout.filter(|&limit| self.waited >= limit) {
            report::fatal(&Error::Library(describe(limit) + TIMEOUT_ENDS_JOB));
        }
        if let Some(limit) = warn_after.filter(|&limit| self.waited >= limit && !self.has_warned) {
            self.has_warned = true;
            report::say(format_args!("warning: {}", describe(limit)));
        }
    }
}

/// Whether a wait for a signal or a neighbour is about to be reported. Finding its callers sooner would slow every wait.
#[inline]
pub fn wants_callers() -> bool {
    WANTS_CALLERS.load(Relaxed)
}

#[inline]
pub fn note_poll() {
    if !HAS_POLLED.load(Relaxed) {
        HAS_POLLED.store(true, Relaxed);
    }
}

#[inline]
pub fn note_absent(absent: Absent) {
    let number = match absent {
        Absent::Unknown => 0,
        Absent::Pe(pe) => pe.0 + 1,
        Absent::FurtherOn => usize::MAX,
    };
    ABSENT.store(number, Relaxed);
}

fn absent() -> Absent {
    match ABSENT.load(Relaxed) {
        0 => Absent::Unknown,
        usize::MAX => Absent::FurtherOn,
        number => Absent::Pe(Pe(number - 1)),
    }
}

/// Since when each thread that waits has done so, and for what.
pub fn open_waits() -> Vec<(Instant, String)> {
    let describe = |wait: &Wait| wait.since.map(|since| (since, wait.describe(since.elapsed())));
    WAITS.lock().iter().filter_map(describe).collect()
}

/// The thread. It ends when this is dropped, or it would keep alive a process whose other threads have all ended.
pub struct Watchdog {
    _alive: Sender<()>,
}

impl Watchdog {
    /// `look` is called before each tick. The error that it gives is added to any report, as a likely cause.
    pub fn start(limits: Limits, mut look: impl FnMut() -> Option<Error> + Send + 'static) -> Result<Self> {
        locks::set_time_limit(limits.timeout);
        // So that no wait allocates.
        WAITS.lock().reserve(256);
        let (_alive, owner) = mpsc::channel();
        spawn_helper("symmap-watchdog", move || {
            while owner.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                tick(limits, &look().map(|error| format!("\nThis may be why: {error}")).unwrap_or_default());
            }
        })?;
        Ok(Self { _alive })
    }
}

/// Starts a thread that takes no signal: the program's signals are for the program's threads.
pub fn spawn_helper(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let run = || {
        let mut all = std::mem::MaybeUninit::uninit();
        // SAFETY: the set is written here.
        unsafe { libc::sigfillset(all.as_mut_ptr()) };
        // SAFETY: the set is initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut()) };
        body()
    };
    let refused = |cause| Error::Library(format!("a thread can't be started: {cause}. Raise ulimit -u."));
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop).map_err(refused)
}

fn tick(Limits { warn_after, timeout }: Limits, cause: &str) {
    let (mut waits, mut wants_callers) = (WAITS.lock(), false);
    let has_polled = HAS_POLLED.swap(false, Relaxed);
    for wait in waits.iter_mut() {
        if has_polled || wait.polled.is_none() {
            wait.polled = Some(Instant::now());
        }
        let waited = wait.since.get_or_insert_with(Instant::now).elapsed();
        let is_over = |limit: &Duration| waited >= *limit;
        let is_near = |limit: &Duration| waited + 2 * TICK >= *limit;
        let is_signal = wait.activity.is_for_signal();
        wants_callers |= is_signal && wait.callers.is_empty() && [warn_after, timeout].iter().flatten().any(is_near);

        let is_abrupt = matches!(wait.activity, Activity::Exit(Some(_)));
        let is_stuck = wait.polled.is_some_and(|polled| polled.elapsed() >= locks::interrupted_exit_limit());
        if is_stuck && matches!(wait.activity, Activity::ExitInHandler) {
            locks::leave_interrupted_call();
        }
        let end = timeout.filter(is_over).map(|limit| wait.describe(limit) + cause + TIMEOUT_ENDS_JOB);
        let abrupt_end = || (is_abrupt && is_over(&ABRUPT_EXIT_LIMIT)).then(|| wait.describe(ABRUPT_EXIT_LIMIT));
        if let Some(text) = end.or_else(abrupt_end) {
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
    /// When it is to be reported, if the user's time for that is `limit`.
    fn warns_after(&self, limit: Duration) -> Option<Duration> {
        match (self.activity, absent()) {
            _ if self.has_warned => None,
            (Activity::Exit(Some(_)), _) => None,
            _ if report::n_pes() <= ALL_WARN_UP_TO || report::is_prompt() => Some(limit),
            (Activity::Kernel(_) | Activity::Library(_), _) | (_, Absent::Pe(_)) => Some(limit),
            (activity, _) if activity.is_for_signal() => Some(limit),
            (_, Absent::FurtherOn) => None,
            // Thousands may be in the same place, or this PE alone. So the higher its number, the later it speaks.
            (_, Absent::Unknown) => Some(limit.saturating_mul(report::pe_number().ilog2())),
        }
    }

    fn describe(&self, waited: Duration) -> String {
        let waited = format!("has waited {} s", waited.as_millis() as f64 / 1000.0);
        let whom = if let Absent::Pe(pe) = absent() { pe.to_string() } else { "the other PEs".into() };
        let place = |&address: &usize| format!(", called from {}", loader::describe_address(address));
        let callers =
            self.callers.iter().map(place).collect::<String>().replacen(", called", ". The wait was called", 1);
        match self.activity {
            Activity::Start(name) => format!(
                "{waited} for {whom} in {name}, which every PE must call.\nWhere only some ranks are to use symmap, \
                 give symmap_init_comm() a communicator of those."
            ),
            Activity::Allocation(buffer) => format!(
                "{waited} for {whom} to allocate {buffer}.\nEvery PE must make each symmetric allocation. Put one that \
                 only some make between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end(), or in \
                 SYMMAP_SCOPE_ASYMMETRIC if peers use it. symmap_set_default_scope() does that for all maps."
            ),
            Activity::Collective(name) => format!("{waited} for {whom} in {name}, which every PE must call."),
            Activity::Exit(None) | Activity::ExitInHandler => {
                format!("{waited} for {whom} in the finalize that comes with its exit.")
            }
            Activity::Exit(Some(how)) => format!(
                "{waited} for {whom} to exit too, after it has {how}. That ends the job.\nIf the others are to go on \
                 for longer, finalize before the exit."
            ),
            Activity::Signal(word, sign, value) => format!(
                "{waited} for the signal at {word:p} to be {sign} {value}, and it is {}{callers}.\nCheck that a peer \
                 sends it, and with which value.",
                word.load(Relaxed)
            ),
            Activity::GpuSignal(address, sign, value) => format!(
                "{waited} for the signal at {address:#x}, on its GPU, to be {sign} {value}{callers}.\nCheck that a kernel or a \
                 peer sends it, and with which value."
            ),
            Activity::Kernel(signal) => format!(
                "{waited} in a kernel for {signal}.\nCheck that a peer sends it, and with which value. A team that waits for \
                 another needs that one to run at the same time."
            ),
            Activity::AnySignal(count, sign, value) => format!(
                "{waited} for any of {count} signals to be {sign} {value}{callers}.\nCheck that a peer sends one, and with \
                 which value."
            ),
            Activity::Neighbour(pe, exchange) => format!(
                "{waited} for {pe} in exchange {exchange}{callers}.\nEvery PE must start an exchange as often as its \
                 neighbours do."
            ),
            Activity::Library(pe) => format!(
                "{waited} for a transfer with {} to complete. On some networks the peer must be inside a communication call.",
                pe.map_or_else(|| "another PE".into(), |pe| pe.to_string())
            ),
        }
    }
}
