//! Skips libgomp's exit handlers where the program exits from a signal handler.
//!
//! They take the lock of each device, which is never released if the signal has interrupted a construct. All that they do
//! is close the devices, which the end of the process does too.

use std::ffi::{c_int, c_void};

use crate::base::error::Result;
use crate::sys::loader::{self, Object};
use crate::sys::process::is_in_signal_handler;

type Handler = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, library: *mut c_void) -> c_int;
}

pub(super) fn install(libgomp: &Object) -> Result<()> {
    loader::rebind_imports(libgomp, c"__cxa_atexit", register as *const () as usize)?;
    Ok(())
}

/// One of libgomp's exit handlers.
struct Registered {
    handler: Handler,
    argument: *mut c_void,
}

/// Replaces libgomp's `__cxa_atexit`, and registers [`run`] in the handler's place.
unsafe extern "C" fn register(handler: Handler, argument: *mut c_void, library: *mut c_void) -> c_int {
    let registered = Box::into_raw(Box::new(Registered { handler, argument }));
    // SAFETY: `run` gets the box that it expects, and symmap is never unloaded.
    unsafe { __cxa_atexit(run, registered.cast(), library) }
}

unsafe extern "C" fn run(registered: *mut c_void) {
    // SAFETY: this is the box from `register`. It is not freed, as the signal may have interrupted `malloc`.
    let Registered { handler, argument } = unsafe { registered.cast::<Registered>().read() };
    if !is_in_signal_handler() {
        // SAFETY: libgomp has registered this handler with this argument.
        unsafe { handler(argument) };
    }
}
