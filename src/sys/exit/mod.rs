//! The two moments at which symmap acts as the process exits with status 0.

pub mod libraries;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Before the exit handlers that existed at a call of [`also_early`].
    Early,
    /// After every exit handler and destructor of the program, and before those of the libraries under symmap.
    Last,
}

/// The handler, and the process that it is for. A forked child has it too, but is no PE.
static HANDLER: OnceLock<(fn(Moment), u32)> = OnceLock::new();

/// The number of this process, once it exits with status 0.
static SUCCEEDED: AtomicU32 = AtomicU32::new(0);

/// Whether [`note_status`] is yet to be called.
static AWAITS_STATUS: AtomicBool = AtomicBool::new(false);

static HAS_DESTRUCTED: AtomicBool = AtomicBool::new(false);

/// The loader runs this after the destructors of all that depends on symmap. It is not told the status.
#[used]
#[unsafe(link_section = ".fini_array.00090")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn destruct() {
        HAS_DESTRUCTED.store(true, Relaxed);
        if !AWAITS_STATUS.load(Relaxed) {
            finish();
        }
    }
    destruct
};

fn finish() {
    run(Moment::Last);
    libraries::run_handlers();
}

fn run(moment: Moment) {
    HANDLER.get().filter(|(_, process)| *process == SUCCEEDED.load(Relaxed)).inspect(|(handler, _)| handler(moment));
}

extern "C" fn note_status(status: c_int, is_early: *mut c_void) {
    SUCCEEDED.store(if status == 0 { std::process::id() } else { 0 }, Relaxed);
    AWAITS_STATUS.store(false, Relaxed);
    // A handler that a library's constructor has registered comes only after the destructors.
    if HAS_DESTRUCTED.load(Relaxed) {
        return finish();
    }
    if status == 0 {
        libraries::hide_destructors();
    }
    if !is_early.is_null() {
        run(Moment::Early);
    }
}

fn register(is_early: bool) {
    AWAITS_STATUS.store(true, Relaxed);
    // SAFETY: the handler stays loaded, as symmap is never unloaded.
    unsafe { on_exit(note_status, usize::from(is_early) as *mut c_void) };
}

/// Has `handler` run at the last moment.
pub fn on_success(handler: fn(Moment)) {
    if HANDLER.set((handler, std::process::id())).is_ok() {
        register(false);
    }
}

/// Has the handler, if there is one, run early too.
#[allow(dead_code, reason = "only a build with a GPU back end calls it")]
pub fn also_early() {
    register(true);
}
