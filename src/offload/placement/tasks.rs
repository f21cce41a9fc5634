//! Warns when a buffer is sent or received while a `nowait` target task that uses it hasn't finished.
//!
//! A task's buffers may be known only once it starts, so each task collects the ranges that its creating thread communicates.
//! A range is noted when it misses the lookup cache, so a repeated put costs nothing here.

use std::cell::Cell;
use std::ops::Range;

use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::diag::label::Label;
use crate::diag::report::{self, Topic};
use crate::job::PROCESS;
use crate::sys::locks::Mutex;
use crate::sys::process::this_thread;

/// Tasks and ranges beyond these numbers are not watched, which bounds the cost.
const MAX_TASKS: usize = 64;
const MAX_RANGES: usize = 32;

struct TrackedTask {
    id: usize,
    /// The address of the function that runs it.
    entry: usize,
    /// The thread that created it.
    creator: usize,
    /// The addresses of its list items, once they are known.
    uses: Vec<usize>,
    communicated: Vec<CommunicatedBuffer>,
}

/// A buffer that has been sent or received.
#[derive(Clone)]
struct CommunicatedBuffer {
    /// Its host addresses, and its device addresses. A task may name it by either.
    ranges: [Range<usize>; 2],
    label: Option<&'static Label>,
}

static TASKS: Mutex<Vec<TrackedTask>> = Mutex::new(Vec::new());

thread_local! {
    /// The id of the watched task that this thread is running, or 0.
    static RUNNING: Cell<usize> = const { Cell::new(0) };
}

/// Starts to watch a task, unless too many are watched or the warning has been given. Says whether it did.
pub fn created(id: usize, entry: usize) -> bool {
    let mut tasks = TASKS.lock();
    // A task that was cancelled never ran, and this one may have its address as its id.
    tasks.retain(|task| task.id != id);
    let is_watched = tasks.len() < MAX_TASKS && !report::has_warned(Topic::UnfinishedTask);
    if is_watched {
        tasks.push(TrackedTask { id, entry, creator: this_thread(), uses: Vec::new(), communicated: Vec::new() });
        // So that the next use of each buffer misses the cache, and is noted.
        PROCESS.registry.invalidate_lookups();
    }
    is_watched
}

/// Runs the watched task `id`, by calling `body` with its entry function, and then stops watching it.
pub fn run<T>(id: usize, body: impl FnOnce(usize) -> T) -> T {
    let entry = TASKS.lock().iter().find(|task| task.id == id).expect("the task is watched").entry;
    let outer = RUNNING.replace(id);
    let result = body(entry);
    RUNNING.set(outer);
    TASKS.lock().retain(|task| task.id != id);
    result
}

/// Notes the list items of a construct, if this thread runs it for a watched task.
#[inline]
pub fn note_uses(addresses: &[usize]) {
    if RUNNING.get() != 0 {
        note_uses_of(RUNNING.get(), addresses);
    }
}

/// Notes the list items of the watched task `id`.
pub fn note_uses_of(id: usize, addresses: &[usize]) {
    update(|task| task.id == id, |task| task.uses.extend(addresses));
}

/// Whether this thread has created a task that is being watched.
pub fn are_outstanding() -> bool {
    TASKS.lock().iter().any(|task| task.creator == this_thread())
}

/// Notes that this thread is sending from, or receiving into, the device copy of a buffer. Only a `declare target` global has
/// no label.
pub fn note_communication(on_host: Range<HostAddress>, on_device: Range<DeviceAddress>, label: Option<&'static Label>) {
    let ranges = [on_host.get(), on_device.get()];
    let add = |task: &mut TrackedTask| {
        if task.communicated.len() < MAX_RANGES && !task.communicated.iter().any(|noted| noted.ranges == ranges) {
            task.communicated.push(CommunicatedBuffer { ranges: ranges.clone(), label });
        }
    };
    update(|task| task.creator == this_thread(), add);
}

/// Applies `change` to the tasks that `select` picks, and warns if one of them then uses a buffer that was communicated.
fn update(select: impl Fn(&TrackedTask) -> bool, change: impl Fn(&mut TrackedTask)) {
    let clash = TASKS.lock().iter_mut().filter(|task| select(task)).find_map(|task| {
        change(task);
        let is_used = |range: &Range<usize>| task.uses.iter().any(|address| range.contains(address));
        task.communicated.iter().find(|buffer| buffer.ranges.iter().any(is_used)).cloned()
    });
    if let Some(CommunicatedBuffer { label, .. }) = clash {
        let label = label.map_or_else(|| "a declare target global".into(), ToString::to_string);
        report::warn_once(
            Topic::UnfinishedTask,
            format_args!(
                "{label} was sent or received while a nowait target task on it had not finished. symmap doesn't wait \
                 for such tasks: put a taskwait before the call, unless the task uses another part of the buffer."
            ),
        );
    }
}
