//! Changes environment variables for one library alone, by replacing its `getenv`.
//!
//! `setenv` would race with the program's threads, and the processes that the program starts would inherit the change.

use std::ffi::{CStr, CString, c_char};

use super::object::Object;
use super::rebind::rebind_imports;
use crate::base::error::Result;
use crate::sys::locks::Mutex;

/// The variables that are overridden, oldest first. `None` stands for "not set".
static OVERRIDES: Mutex<Vec<(&str, Option<&CStr>)>> = Mutex::new(Vec::new());

unsafe extern "C" {
    /// The same as `getenv`, except in a setuid program. Having another name, it can never be rebound to the replacement below.
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// Makes `library` see each variable with the given value from now on, or with `None` as not set.
pub fn tell_settings<T: ToString>(
    library: &Object,
    settings: impl Iterator<Item = (&'static str, Option<T>)>,
) -> Result<()> {
    let text = |value: T| &*Box::leak(CString::new(value.to_string()).unwrap_or_default().into_boxed_c_str());
    OVERRIDES.lock().extend(settings.map(|(name, value)| (name, value.map(text))));
    rebind_imports(library, c"getenv", getenv as *const () as usize)?;
    Ok(())
}

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: `name` is a C string, as `getenv` demands.
    let wanted = unsafe { CStr::from_ptr(name) }.to_bytes();
    match OVERRIDES.lock().iter().rfind(|(name, _)| name.as_bytes() == wanted) {
        Some((_, value)) => value.map_or(std::ptr::null(), CStr::as_ptr),
        // SAFETY: as above.
        None => unsafe { secure_getenv(name) },
    }
}
