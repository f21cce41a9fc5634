//! Waiting for another PE: making progress, giving the core up, and keeping the time.
//!
//! A wait can be stuck inside the library, so the time is kept by a watchdog thread.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::interface::Transport;
use crate::error::Error;
use crate::ids::Pe;
use crate::process::this_thread;
use crate::report;

/// How often a wait on shared memory polls before it starts to yield: some microseconds' worth.
const SPINS: u32 = 512;

const TICK: Duration = Duration::from_millis(100);

/// In a larger job, only the PEs that know who is missing warn of a slow collective call.
const ALL_WARN_UP_TO: usize = 16;

/// How a PE waits.
#[derive(Clone, Copy)]
pub struct Waiter {
    pub transport: &'static dyn Transport,
    /// Whether what it waits for may need the library to land.
    pub needs_progress: bool,
    /// Whether the node has more PEs than cores.
    pub is_crowded: bool,
    /// The thread that started symmap.
    pub main_thread: usize,
}

impl Waiter {
    /// Polls until `poll` gives a value. `activity` is for the watchdog, where the caller isn't watched yet.
    #[inline(always)]
    pub fn until<T>(&self, activity: Option<Activity>, mut poll: impl FnMut() -> Option<T>) -> T {
        for _ in 0..if self.is_crowded || self.needs_progress { 1 } else { SPINS } {
            if let Some(value) = poll() {
                return value;
            }
            std::hint::spin_loop();
        }
        self.until_slowly(activity, poll)
    }

    #[inline(never)]
    fn until_slowly<T>(&self, activity: Option<Activity>, mut poll: impl FnMut() -> Option<T>) -> T {
        let _watch = activity.map(Watch::begin);
        // The peer may be held up by a message of the program's own, which needs progress here. Other threads
        // stay out of the library where they can, as the main thread may be inside it on the program's behalf.
        let progresses = self.needs_progress || this_thread() == self.main_thread;
        let eager_polls = if self.needs_progress && !self.is_crowded { SPINS } else { 0 };
        let mut polls = 0u32;
        loop {
            if progresses {
                self.transport.progress();
            }
            if let Some(value) = poll() {
                return value;
            }
            polls = polls.saturating_add(1);
            if polls > eager_polls {
                std::thread::yield_now();
            }
        }
    }
}

/// What a PE is waiting for.
#[derive(Clone, Copy)]
pub enum Activity {
    /// The other PEs, to allocate this buffer.
    Allocation(&'static (dyn Display + Sync)),
    /// The other PEs, in the collective call of this name.
    Collective(&'static str),
    Signal(usize),
    /// The library, in a call that involves this PE or any.
    Library(Option<Pe>),
}

struct Wait {
    thread: usize,
    activity: Activity,
    /// When the watchdog first saw it. The waiter never reads the clock.
    since: Option<Instant>,
    has_warned: bool,
}

static WAITS: Mutex<Vec<Wait>> = Mutex::new(Vec::new());
/// The PE that has not joined the current collective call, plus 1, where that is known.
static ABSENT: AtomicUsize = AtomicUsize::new(0);

/// Makes a wait known to the watchdog for as long as it lives. Inside another on the same thread, it does nothing.
pub struct Watch {
    thread: Option<usize>,
}

impl Watch {
    pub fn begin(activity: Activity) -> Self {
        let thread = this_thread();
        let mut waits = WAITS.lock();
        let is_outermost = waits.iter().all(|record| record.thread != thread);
        if is_outermost {
            waits.push(Wait { thread, activity, since: None, has_warned: false });
        }
        Self { thread: is_outermost.then_some(thread) }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(thread) = self.thread {
            WAITS.lock().retain(|record| record.thread != thread);
        }
    }
}

pub fn note_absent(pe: Option<Pe>) {
    ABSENT.store(pe.map_or(0, |pe| pe.0 + 1), Relaxed);
}

/// Starts the watchdog thread, which lives as long as the process.
pub fn start_watchdog(warn_after: Option<Duration>, timeout: Option<Duration>, n_pes: usize) -> std::io::Result<()> {
    // So that no wait allocates.
    WAITS.lock().reserve(256);
    if warn_after.is_none() && timeout.is_none() {
        return Ok(());
    }
    let watch = move || {
        block_signals();
        loop {
            std::thread::sleep(TICK);
            tick(warn_after, timeout, n_pes);
        }
    };
    std::thread::Builder::new().name("symmap-watchdog".into()).spawn(watch).map(drop)
}

/// The program's signals are for the program's threads.
fn block_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: the set is written here.
    unsafe { libc::sigfillset(all.as_mut_ptr()) };
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut()) };
}

fn tick(warn_after: Option<Duration>, timeout: Option<Duration>, n_pes: usize) {
    let absent = ABSENT.load(Relaxed).checked_sub(1).map(Pe);
    let mut waits = WAITS.lock();
    for record in waits.iter_mut() {
        let waited = record.since.get_or_insert_with(Instant::now).elapsed();
        if let Some(limit) = timeout.filter(|&limit| waited >= limit) {
            let text = describe(record.activity, limit, absent);
            drop(waits);
            report::fatal(&Error::Library(format!("{text}\nSYMMAP_TIMEOUT ends the job.")));
        }
        if let Some(limit) = warn_after.filter(|&limit| waited >= limit && !record.has_warned) {
            record.has_warned = true;
            let text = describe(record.activity, limit, absent);
            let is_collective = matches!(record.activity, Activity::Allocation(_) | Activity::Collective(_));
            if n_pes <= ALL_WARN_UP_TO || (is_collective && absent.is_some()) || report::is_prompt() {
                report::say(format_args!("warning: {text}"));
            }
        }
    }
}

fn describe(activity: Activity, waited: Duration, absent: Option<Pe>) -> String {
    let waited = format!("has waited {} s", waited.as_secs_f64());
    let whom = absent.map_or_else(|| "the other PEs".into(), |pe| pe.to_string());
    match activity {
        Activity::Allocation(buffer) => format!(
            "{waited} for {whom} to allocate {buffer}.\nEvery PE must make each symmetric allocation. Put one that \
             only some make between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end()."
        ),
        Activity::Collective(name) => format!("{waited} for {whom} in {name}, which every PE must call."),
        Activity::Signal(address) => {
            format!("{waited} for the signal at {address:#x}. Check that a peer sends it, and with which value.")
        }
        Activity::Library(pe) => format!(
            "{waited} for a transfer with {} to complete. On some networks the peer must be inside a communication call.",
            pe.map_or_else(|| "another PE".into(), |pe| pe.to_string())
        ),
    }
}
