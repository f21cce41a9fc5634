//! Wrappers of libomp's entry points: they follow `nowait` target tasks to their end, and a thread into a `single`.

use std::collections::BTreeMap;
use std::ffi::c_void;

use super::abi::{END_SINGLE, Ident, LEVEL, SINGLE, TASK_ALLOC, TaskEntry};
use super::shortcut;
use crate::base::map_scope::MapScope;
use crate::offload::placement::{scope, tasks, threads};
use crate::sys::loader::Hook;
use crate::sys::locks::Mutex;

/// The start of libomp's `kmp_task_t`, which the compiler also writes to.
#[repr(C)]
struct Task {
    shareds: usize,
    entry: TaskEntry,
}

/// The tasks that inherit a map scope and have not started, by address, each with that scope and its own entry function.
static SCOPED: Mutex<BTreeMap<usize, (MapScope, TaskEntry)>> = Mutex::new(BTreeMap::new());

pub fn hooks() -> [Hook; 3] {
    [TASK_ALLOC.replaced_by(allocate), SINGLE.replaced_by(single), END_SINGLE.replaced_by(end_single)]
}

/// Creates a target task, and wraps its entry function so that symmap sees it run.
#[rustfmt::skip]
unsafe extern "C" fn allocate(
    ident: *const Ident, thread: i32, flags: i32, bytes: usize, shared_bytes: usize, entry: TaskEntry, device: i64,
) -> *mut c_void {
    // The task may be a data directive, and run on another thread.
    shortcut::forward_skipped();
    threads::note_construct(true);
    // SAFETY: the arguments are passed on.
    let task = unsafe { TASK_ALLOC.get()(ident, thread, flags, bytes, shared_bytes, entry, device) };
    // SAFETY: libomp has made a task, and nobody else has it yet.
    let slot = unsafe { &mut (*task.cast::<Task>()).entry };
    if std::ptr::fn_addr_eq(*slot, entry) && tasks::created(task as usize, entry as usize) {
        *slot = run;
    }
    if let Some(scope) = scope::for_task() {
        SCOPED.lock().insert(task as usize, (scope, *slot));
        *slot = run_in_scope;
    }
    task
}

/// The entry function of a task that inherits a map scope.
unsafe extern "C" fn run_in_scope(thread: i32, task: *mut c_void) -> i32 {
    let (scope, entry) = SCOPED.lock().remove(&(task as usize)).expect("the task has a scope");
    // SAFETY: as in `run`.
    unsafe { (*task.cast::<Task>()).entry = entry };
    // SAFETY: the arguments are passed on.
    scope::in_task(scope, || unsafe { entry(thread, task) })
}

/// The entry function of a task whose end symmap must see.
unsafe extern "C" fn run(thread: i32, task: *mut c_void) -> i32 {
    tasks::run(task as usize, |entry| {
        // SAFETY: this is the entry that `allocate` replaced.
        let entry = unsafe { std::mem::transmute::<usize, TaskEntry>(entry) };
        // SAFETY: this is the running task. libomp may run it again, and then finds the real entry.
        unsafe { (*task.cast::<Task>()).entry = entry };
        // SAFETY: the arguments are passed on.
        unsafe { entry(thread, task) }
    })
}

/// Notes whether this thread is inside a `single`, if it belongs to the outermost team of threads. Nested teams could be in
/// their `single`s at the same time, and collective calls must not overlap.
fn note_if_outermost(is_inside: bool) {
    // SAFETY: the function has no precondition.
    if unsafe { LEVEL.get()() } == 1 {
        scope::note_single(is_inside);
    }
}

unsafe extern "C" fn single(ident: *const Ident, thread: i32) -> i32 {
    // SAFETY: the arguments are passed on.
    let is_chosen = unsafe { SINGLE.get()(ident, thread) };
    note_if_outermost(is_chosen != 0);
    is_chosen
}

unsafe extern "C" fn end_single(ident: *const Ident, thread: i32) {
    note_if_outermost(false);
    // SAFETY: the arguments are passed on.
    unsafe { END_SINGLE.get()(ident, thread) }
}
