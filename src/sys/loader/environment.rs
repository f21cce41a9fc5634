//! Settings for another library. `setenv` would race with the program's threads, and reach the programs that it starts.

use std::ffi::{CStr, CString, c_char};

use super::object::Object;
use super::rebind::rebind_imports;
use crate::base::error::Result;
use crate::sys::locks::Mutex;

static TOLD: Mutex<Vec<(&str, Option<&CStr>)>> = Mutex::new(Vec::new());

unsafe extern "C" {
    /// This is `getenv`, but in a program with special rights. The name differs, so it is never the replacement below.
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// From now on `library` finds each variable with its value, or not set.
pub fn tell_settings<T: ToString>(
    library: &Object,
    settings: impl Iterator<Item = (&'static str, Option<T>)>,
) -> Result<()> {
    let text = |value: T| &*Box::leak(CString::new(value.to_string()).unwrap_or_default().into_boxed_c_str());
    TOLD.lock().extend(settings.map(|(name, value)| (name, value.map(text))));
    rebind_imports(library, c"getenv", getenv as *const () as usize).map(drop)
}

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: `name` is a C string, as `getenv` demands.
    let wanted = unsafe { CStr::from_ptr(name) }.to_bytes();
    match TOLD.lock().iter().rfind(|(name, _)| name.as_bytes() == wanted) {
        Some((_, value)) => value.map_or(std::ptr::null(), CStr::as_ptr),
        // SAFETY: as above.
        None => unsafe { secure_getenv(name) },
    }
}
