//! The `nowait` target tasks that haven't finished, so that communication on their buffers can be warned of.
//!
//! A task's buffers are known only once it starts. Until then it collects the ranges that were communicated.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::label::Label;
use crate::ids::this_thread;
use crate::report;

/// Tasks and ranges beyond these numbers are not watched, which bounds the cost.
const MAX_TASKS: usize = 64;
const MAX_RANGES: usize = 32;

struct Task {
    id: usize,
    creator: usize,
    /// The host addresses of its list items, once it has started.
    uses: Vec<usize>,
    communicated: Vec<(Range<usize>, &'static Label)>,
}

static TASKS: Mutex<Vec<Task>> = Mutex::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);
static WARNED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static RUNNING: Cell<usize> = const { Cell::new(0) };
}

#[inline(always)]
pub fn any_outstanding() -> bool {
    ANY.load(Relaxed)
}

/// Starts to watch a task, unless there is no need or no room. Says whether it does.
pub(super) fn created(id: usize) -> bool {
    let mut tasks = TASKS.lock();
    let is_watched = !WARNED.load(Relaxed) && tasks.len() < MAX_TASKS;
    if is_watched {
        tasks.push(Task { id, creator: this_thread(), uses: Vec::new(), communicated: Vec::new() });
        ANY.store(true, Relaxed);
    }
    is_watched
}

pub(super) fn run<T>(id: usize, body: impl FnOnce() -> T) -> T {
    let outer = RUNNING.replace(id);
    let result = body();
    RUNNING.set(outer);
    let mut tasks = TASKS.lock();
    tasks.retain(|task| task.id != id);
    ANY.store(!tasks.is_empty(), Relaxed);
    result
}

/// Notes the list items of a construct, if this thread runs it for a watched task.
#[inline]
pub(super) fn note_uses(addresses: &[usize]) {
    if any_outstanding() && RUNNING.get() != 0 {
        update(|task| task.id == RUNNING.get(), |task| task.uses.extend(addresses));
    }
}

/// Notes that this thread is putting from, or getting into, the device copy of `host`.
pub fn note_communication(host: Range<usize>, label: &'static Label) {
    let add = |task: &mut Task| {
        if task.communicated.len() < MAX_RANGES && !task.communicated.iter().any(|(known, _)| *known == host) {
            task.communicated.push((host.clone(), label));
        }
    };
    update(|task| task.creator == this_thread(), add);
}

fn update(select: impl Fn(&Task) -> bool, change: impl Fn(&mut Task)) {
    let mut tasks = TASKS.lock();
    let clash = tasks.iter_mut().filter(|task| select(task)).find_map(|task| {
        change(task);
        task.communicated.iter().find(|(range, _)| task.uses.iter().any(|address| range.contains(address))).cloned()
    });
    if let Some((_, label)) = clash {
        WARNED.store(true, Relaxed);
        ANY.store(false, Relaxed);
        tasks.clear();
        report::warn(format_args!(
            "{label} was sent or received while a nowait target task on it had not finished. symmap doesn't wait \
             for such tasks: put a taskwait before the call, unless the task uses another part of the buffer."
        ));
    }
}
