//! Follows `nowait` target tasks from their creation in libomp to their end.

use std::collections::BTreeMap;
use std::ffi::c_void;

use parking_lot::Mutex;

use super::abi::{Ident, TASK_ALLOC, TaskEntry};
use super::shortcut;
use crate::loader::Hook;
use crate::offload::{settle, tasks};

/// The real entry of each task that has been given `run` instead.
static ENTRIES: Mutex<BTreeMap<usize, TaskEntry>> = Mutex::new(BTreeMap::new());

/// The start of libomp's `kmp_task_t`, which the compiler also writes to.
#[repr(C)]
struct Task {
    shareds: usize,
    entry: TaskEntry,
}

pub fn hook() -> Hook {
    TASK_ALLOC.replaced_by(allocate)
}

#[rustfmt::skip]
unsafe extern "C" fn allocate(
    ident: *const Ident, thread: i32, flags: i32, bytes: usize, shared_bytes: usize, entry: TaskEntry, device: i64,
) -> *mut c_void {
    // The task may be a data directive, and run on another thread.
    shortcut::forward_skipped();
    settle::note_construct(true);
    // SAFETY: the arguments are passed on.
    let task = unsafe { TASK_ALLOC.get()(ident, thread, flags, bytes, shared_bytes, entry, device) };
    // SAFETY: libomp has made a task, and nobody else has it yet.
    let slot = unsafe { &mut (*task.cast::<Task>()).entry };
    if std::ptr::fn_addr_eq(*slot, entry) && tasks::created(task as usize) {
        ENTRIES.lock().insert(task as usize, entry);
        *slot = run;
    }
    task
}

unsafe extern "C" fn run(thread: i32, task: *mut c_void) -> i32 {
    let entry = ENTRIES.lock().remove(&(task as usize)).expect("a task's entry is kept before it is replaced");
    // SAFETY: this is the running task. libomp may run it again, and then finds the real entry.
    unsafe { (*task.cast::<Task>()).entry = entry };
    // SAFETY: the arguments are passed on.
    tasks::run(task as usize, || unsafe { entry(thread, task) })
}
