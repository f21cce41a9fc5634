//! The part of `SYMMAP_DISABLE` that takes effect as symmap is loaded, which may be before the C library's constructor.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use super::table::DISABLE;
use super::value::{self, Disabled};
use crate::base::error::{Error, Result};

static DISABLED: OnceLock<Disabled> = OnceLock::new();

/// Reads the setting. Only the first call counts. A malformed value disables nothing, and is reported with the other settings.
///
/// # Safety
/// `environment` is null, or the process's environment.
pub unsafe fn read(environment: *const *const c_char) {
    if environment.is_null() {
        return;
    }
    // SAFETY: the list ends with a null, where the search stops.
    let entries = (0..).map(|index| unsafe { *environment.wrapping_add(index) }).take_while(|entry| !entry.is_null());
    // SAFETY: each entry is a C string.
    let mut entries = entries.filter_map(|entry| unsafe { CStr::from_ptr(entry) }.to_str().ok());
    let text = entries.find_map(|entry| entry.strip_prefix(DISABLE.name)?.strip_prefix('='));
    DISABLED.get_or_init(|| text.and_then(|text| value::disabled(text.trim()).ok()).unwrap_or_default());
}

pub fn disabled() -> Disabled {
    DISABLED.get().copied().unwrap_or_default()
}

/// What is disabled, where the setting now says `asked`. It is an error to ask for what had to be set as the program started.
pub fn in_effect(asked: Disabled) -> Result<Disabled> {
    let effective = Disabled { shared_memory: asked.shared_memory, ..disabled() };
    let Some(late) = asked.names().find(|&name| effective.names().all(|known| known != name)) else {
        return Ok(effective);
    };
    Err(Error::Setting(format!(
        "{} has got {late} since the program started, which is too late. Set it before the launch.",
        DISABLE.name
    )))
}
