//! Leaves out libgomp's exit handlers where the program exits from a signal handler.
//!
//! They take the lock of each device, which a construct that the signal has interrupted holds for good. They would only close
//! the devices, as the end of the process does too.

use std::ffi::{c_int, c_void};

use crate::base::error::Result;
use crate::sys::loader::{self, Object};
use crate::sys::process::is_in_signal_handler;

type Handler = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, library: *mut c_void) -> c_int;
}

pub fn install(libgomp: &Object) -> Result<()> {
    loader::rebind_imports(libgomp, c"__cxa_atexit", register as *const () as usize).map(drop)
}

unsafe extern "C" fn register(handler: Handler, argument: *mut c_void, library: *mut c_void) -> c_int {
    // SAFETY: `run` gets the box that it expects, and symmap is never unloaded.
    unsafe { __cxa_atexit(run, Box::into_raw(Box::new((handler, argument))).cast(), library) }
}

unsafe extern "C" fn run(registered: *mut c_void) {
    // SAFETY: this is the box of `register`. It is not freed, as the signal may have interrupted `malloc`.
    let (handler, argument) = unsafe { registered.cast::<(Handler, *mut c_void)>().read() };
    if !is_in_signal_handler() {
        // SAFETY: libgomp has registered this handler with this argument.
        unsafe { handler(argument) };
    }
}
