//! Changes the environment as libomptarget sees it, chiefly to turn its pool of small blocks off.
//!
//! Pooled blocks would bypass the hook, and be freed after `main` has returned.

use std::ffi::{CStr, c_char};

use crate::base::error::Result;
use crate::settings::table::LOCK_MAPPED;
use crate::sys::loader::{self, Object};
use crate::sys::process;

/// The size up to which libomptarget pools blocks. 0 turns the pool off.
pub const POOL_SETTING: &CStr = c"LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD";

/// Patches a libomptarget whose devices have not started. The process's environment stays as the user made it.
pub fn install(library: &Object) -> Result<()> {
    loader::rebind_imports(library, c"getenv", getenv as *const () as usize)?;
    Ok(())
}

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: `name` is a C string, as `getenv` demands.
    let name = unsafe { CStr::from_ptr(name) };
    // symmap locks mapped buffers itself, which libomptarget's host and CUDA plugins don't.
    if name.to_bytes() == LOCK_MAPPED.name.as_bytes() {
        return std::ptr::null();
    }
    // A device's constructor reads this, after the plugin has loaded its driver and before it makes a context.
    if name == c"LIBOMPTARGET_NUM_INITIAL_STREAMS"
        && let Some(library) = Object::named("libomptarget.so")
    {
        super::exclusive_gpus::install(&library);
    }
    // SAFETY: as above.
    let value = unsafe { libc::getenv(name.as_ptr()) };
    if name == POOL_SETTING && value.is_null() { c"0".as_ptr() } else { value }
}

/// A constructor for Rust programs, which turns the pool off in a libomptarget that is loaded later.
///
/// A Rust program exports no wrapper that would catch libomptarget's start, so only the real environment can reach it. That
/// can't be changed safely once there are other threads. Then the pool stays on, and the probe's error names the setting.
pub extern "C" fn expect_late_libomptarget() {
    if Object::named("libomptarget.so").is_none() && process::is_single_threaded() {
        // SAFETY: both are C strings. The 0 leaves a value of the user's as it is.
        unsafe { libc::setenv(POOL_SETTING.as_ptr(), c"0".as_ptr(), 0) };
    }
}
