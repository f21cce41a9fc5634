//! The thread that moves data between nodes while the program computes, sleeps or waits for a kernel.
//!
//! Most libraries move a long message only while both sides are inside one of their calls. This thread makes such calls. It
//! usually shares its core with the program, so it polls without a pause only while data is moving, and ever less often otherwise.
//! It runs only while there are tasks for it, so a program whose library allows no such thread never has one.

use std::sync::{Arc, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::interface::Progress;
use super::library_lock::LibraryLock;
use crate::base::error::Result;
use crate::sys::locks::Mutex;
use crate::sys::process::{never_preempt_on_waking, spawn_helper};

/// How often the thread looks for work unless it is woken. So a missed wake-up costs time, but can't cause a deadlock.
const TICK: Duration = Duration::from_millis(10);

/// A round of polls has moved data if it takes twice as long as the quickest one, and this much more.
const LEAST_TRANSFER_TIME: Duration = Duration::from_micros(5);

/// For so long after data has moved, the thread polls without a pause, unless another thread needs the core.
const EAGER_TIME: Duration = Duration::from_micros(100);

const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// How long the thread outlasts its last task, for a program that builds a new exchange in every step.
const LINGER_TIME: Duration = Duration::from_secs(1);

/// Transfers that the thread can drive.
pub trait ProgressTask: Send + Sync {
    /// Whether there may be anything to drive. It costs next to nothing.
    fn is_due(&self) -> bool;

    /// Drives them, unless the program is doing so itself. Says whether they need another call soon.
    fn advance(&self) -> bool;
}

struct Registered {
    task: Weak<dyn ProgressTask>,
    library_lock: &'static LibraryLock,
}

struct State {
    tasks: Vec<Registered>,
    thread: Option<Thread>,
}

static STATE: Mutex<State> = Mutex::new(State { tasks: Vec::new(), thread: None });

/// Wakes the thread that drives a task.
pub struct ProgressThread(Thread);

impl ProgressThread {
    /// Has `task` driven for as long as it lives, if `library` allows that.
    pub fn register(library: &'static dyn Progress, task: Weak<dyn ProgressTask>) -> Result<Option<Self>> {
        let Some(library_lock) =
            library.serial_for_progress_thread().filter(|library_lock| library_lock.allows_progress_thread())
        else {
            return Ok(None);
        };
        let state = &mut *STATE.lock();
        let thread = match &state.thread {
            Some(thread) => thread,
            None => state.thread.insert(spawn_helper("symmap-progress", run)?),
        };
        state.tasks.push(Registered { task, library_lock });
        Ok(Some(Self(thread.clone())))
    }

    /// Has the thread look at its tasks now, and not at its next tick. That takes the caller some microseconds.
    pub fn wake(&self) {
        self.0.unpark();
    }
}

fn run() {
    // The start that wakes it must return first, so that the program can launch its kernel.
    never_preempt_on_waking();
    let mut tasks: Vec<(Arc<dyn ProgressTask>, &LibraryLock)> = Vec::new();
    let mut had_tasks = Instant::now();
    loop {
        let mut state = STATE.lock();
        state.tasks.retain(|it| it.task.strong_count() > 0 && !it.library_lock.has_ended());
        if !state.tasks.is_empty() {
            had_tasks = Instant::now();
        } else if had_tasks.elapsed() > LINGER_TIME {
            state.thread = None;
            return;
        }
        tasks.extend(state.tasks.iter().filter_map(|it| Some((it.task.upgrade()?, it.library_lock))));
        drop(state);
        tasks.retain(|(task, _)| task.is_due());
        drive(&mut tasks);
        if tasks.is_empty() {
            std::thread::park_timeout(TICK);
        }
        tasks.clear();
    }
}

/// Polls `tasks`, and drops each that needs no more polls. It returns early if others may have begun to need the thread.
fn drive(tasks: &mut Vec<(Arc<dyn ProgressTask>, &LibraryLock)>) {
    let began = Instant::now();
    let mut last_moved = began;
    let mut quickest = Duration::MAX;
    while !tasks.is_empty() && began.elapsed() < TICK {
        let before = Instant::now();
        // The program may have loaded something that calls the library.
        tasks.retain(|(task, library_lock)| library_lock.allows_progress_thread() && task.advance());
        let now = Instant::now();
        quickest = quickest.min(now - before);
        if now - before > 2 * quickest + LEAST_TRANSFER_TIME {
            last_moved = now;
        }
        let idle = now - last_moved;
        if idle > EAGER_TIME {
            std::thread::sleep((idle / 4).min(LONGEST_PAUSE));
        } else {
            std::thread::yield_now();
        }
    }
}
