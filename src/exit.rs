//! One handler for a successful exit of the process.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

static HANDLER: OnceLock<fn()> = OnceLock::new();

/// Has `handler` run when this process exits with status 0, before the handlers that exist so far.
/// It may run more than once.
pub fn on_success(handler: fn()) {
    HANDLER.get_or_init(|| handler);
    renew();
}

/// Moves the handler, if there is one, before those that were registered since.
pub fn renew() {
    extern "C" fn run(status: c_int, process: *mut c_void) {
        // A forked child has the handler too, but is no PE.
        if let Some(handler) = HANDLER.get().filter(|_| status == 0 && process as u32 == std::process::id()) {
            handler();
        }
    }

    // SAFETY: the handler stays loaded, as symmap is never unloaded.
    unsafe { on_exit(run, std::process::id() as usize as *mut c_void) };
}
