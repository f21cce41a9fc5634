//! Runs handlers of symmap's as the process exits. The main one is for the status 0.
//!
//! The handler must run after the program's own exit handlers and destructors, which only a destructor of symmap's can. But
//! only an exit handler learns the status. So there is one of each, and whichever comes later runs the handler.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// When in the exit the handler is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Before the exit handlers that existed at a call of [`also_early`].
    Early,
    /// After every exit handler and destructor of the program, and before those of the libraries under symmap.
    Last,
}

struct Handler {
    function: fn(Moment),
    /// The process that set it. A forked child inherits the handler, but is no PE and must not run it.
    process: u32,
}

/// What keeps the communication libraries usable until the handler has run.
pub struct LibraryHooks {
    /// Called when the status turns out to be 0, if the loader has yet to run the destructors.
    pub on_successful_exit: fn(),
    /// Called after [`Moment::Last`], whatever the status.
    pub after_last_moment: fn(),
}

static HANDLER: OnceLock<Handler> = OnceLock::new();
static LIBRARY_HOOKS: OnceLock<LibraryHooks> = OnceLock::new();

/// The id of this process once it is exiting with status 0, and 0 until then.
static SUCCEEDED: AtomicU32 = AtomicU32::new(0);

/// Whether [`note_status`] is yet to be called.
static AWAITS_STATUS: AtomicBool = AtomicBool::new(false);

/// Whether [`DESTRUCTOR`] has run.
static HAS_DESTRUCTED: AtomicBool = AtomicBool::new(false);

/// The loader runs this after the destructors of every object that depends on symmap. It is not told the status.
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
    if let Some(hooks) = LIBRARY_HOOKS.get() {
        (hooks.after_last_moment)();
    }
}

fn run(moment: Moment) {
    if let Some(handler) = HANDLER.get()
        && handler.process == SUCCEEDED.load(Relaxed)
    {
        (handler.function)(moment);
    }
}

/// The exit handler. `is_early` is null unless it was registered by `also_early`.
extern "C" fn note_status(status: c_int, is_early: *mut c_void) {
    SUCCEEDED.store(if status == 0 { std::process::id() } else { 0 }, Relaxed);
    AWAITS_STATUS.store(false, Relaxed);
    // An exit handler that was registered from a library's constructor runs only after the destructors.
    if HAS_DESTRUCTED.load(Relaxed) {
        return finish();
    }
    if status == 0
        && let Some(hooks) = LIBRARY_HOOKS.get()
    {
        (hooks.on_successful_exit)();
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

/// Sets the hooks. Only the first call counts.
pub fn set_library_hooks(hooks: LibraryHooks) {
    LIBRARY_HOOKS.get_or_init(|| hooks);
}

/// Has `function` run at [`Moment::Last`]. Only the first call counts.
pub fn on_success(function: fn(Moment)) {
    if HANDLER.set(Handler { function, process: std::process::id() }).is_ok() {
        register(false);
    }
}

/// Has `function` run at the exit, whatever the status, but not in a forked child. Only the first call counts.
#[cfg(feature = "mpi")]
pub fn on_any_status(function: fn()) {
    static FUNCTION: OnceLock<(fn(), u32)> = OnceLock::new();
    extern "C" fn run_function() {
        if let Some((function, _)) = FUNCTION.get().filter(|(_, process)| *process == std::process::id()) {
            function();
        }
    }
    if FUNCTION.set((function, std::process::id())).is_ok() {
        // SAFETY: the handler stays loaded, as symmap is never unloaded.
        unsafe { libc::atexit(run_function) };
    }
}

/// Has the handler, if there is one, run at [`Moment::Early`] too.
#[allow(dead_code, reason = "only a build with a GPU back end calls it")]
pub fn also_early() {
    register(true);
}
