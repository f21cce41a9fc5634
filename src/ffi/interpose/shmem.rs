//! Wrappers of OpenSHMEM's start and end, so that a program that never calls symmap gets symmap's heap too.
//!
//! They wrap the `pshmem_` names too, which profilers call.

use std::ffi::c_int;

use crate::base::error::Result;
use crate::diag::report;
use crate::ffi::pointers::write_optional;
use crate::ffi::status;
use crate::job::PROCESS;
use crate::lifecycle::openshmem::StartRequest;
use crate::lifecycle::{self, preloaded};
use crate::sys::loader::{self, CallsBy};
use crate::transport::openshmem::{LifecycleCalls, library};

loader::originals! {
    static INIT = c"shmem_init": fn();
    static INIT_THREAD = c"shmem_init_thread": fn(c_int, *mut c_int) -> c_int;
    static START_PES = c"start_pes": fn(c_int);
    static FINALIZE = c"shmem_finalize": fn();
    static GLOBAL_EXIT = c"shmem_global_exit": fn(c_int);
    static INIT_ALIAS = c"pshmem_init": fn();
    static INIT_THREAD_ALIAS = c"pshmem_init_thread": fn(c_int, *mut c_int) -> c_int;
    static START_PES_ALIAS = c"pstart_pes": fn(c_int);
    static FINALIZE_ALIAS = c"pshmem_finalize": fn();
    static GLOBAL_EXIT_ALIAS = c"pshmem_global_exit": fn(c_int);
}

pub fn install() -> Result<()> {
    let Some(library) = library::find() else { return Ok(()) };
    let hooks = [
        INIT.replaced_by(init),
        INIT_THREAD.replaced_by(init_thread),
        START_PES.replaced_by(start_pes),
        FINALIZE.replaced_by(finalize),
        GLOBAL_EXIT.replaced_by(global_exit),
        INIT_ALIAS.replaced_by(init),
        INIT_THREAD_ALIAS.replaced_by(init_thread),
        START_PES_ALIAS.replaced_by(start_pes),
        FINALIZE_ALIAS.replaced_by(finalize),
        GLOBAL_EXIT_ALIAS.replaced_by(global_exit),
    ];
    loader::interpose(&library, &hooks, CallsBy::AllButOurselves)
}

fn real_calls() -> LifecycleCalls {
    LifecycleCalls { start: INIT_THREAD.get(), end: FINALIZE.get() }
}

/// Starts OpenSHMEM and symmap, and returns the thread level that the library provides.
fn start(thread_level: Option<c_int>) -> Result<c_int> {
    // Only the first start attaches. A later one must not undo what the program has chosen since, such as its
    // allocator.
    let is_first = PROCESS.started().is_none();
    let provided = lifecycle::openshmem::program_starts(StartRequest { thread_level, calls: real_calls() })?;
    if is_first {
        preloaded::attach()?;
    }
    Ok(provided)
}

extern "C" fn init() {
    // A library's `shmem_init_thread` may call its `shmem_init`, or the other way round.
    if lifecycle::is_in_library() {
        // SAFETY: the call is passed on.
        return unsafe { INIT.get()() };
    }
    // The call has no result through which an error could return.
    if let Err(error) = start(None) {
        report::fatal(&error);
    }
}

extern "C" fn start_pes(_: c_int) {
    init();
}

unsafe extern "C" fn init_thread(requested: c_int, provided: *mut c_int) -> c_int {
    if lifecycle::is_in_library() {
        // SAFETY: the arguments are passed on.
        return unsafe { INIT_THREAD.get()(requested, provided) };
    }
    let level = start(Some(requested));
    // SAFETY: the specification requires a place for the level.
    status::or_raise("shmem_init_thread", unsafe { write_optional(provided, level) })
}

extern "C" fn finalize() {
    if lifecycle::is_in_library() {
        // SAFETY: the call is passed on.
        return unsafe { FINALIZE.get()() };
    }
    lifecycle::openshmem::program_ends(real_calls()).unwrap_or_else(|error| report::fatal(&error))
}

extern "C" fn global_exit(status: c_int) {
    lifecycle::openshmem::abandon();
    // SAFETY: the call is passed on.
    unsafe { GLOBAL_EXIT.get()(status) }
}
