//! What the `symmap` command tells the `libsymmap.so` that it preloads, through the environment.
//!
//! The command compiles this file too, so it depends on nothing.

use std::ffi::{CStr, c_int};
use std::fmt;

/// The variable that holds a [`PreloadInfo`].
pub const MARKER: &str = "__SYMMAP_HANDOVER";

/// The user's own `LD_PRELOAD` is kept in a variable whose name has this prefix.
pub const SAVED_PREFIX: &str = "__SYMMAP_SAVED_";

/// The export that `symmap doctor` calls. Its number changes whenever this protocol or the doctor's messages do, so a
/// library that has it matches this command.
pub const DOCTOR_EXPORT: &CStr = c"__symmap_doctor_1";

/// The exit status with which `symmap run` refuses a program. `env` uses the same for its own failures.
pub const REFUSED: u8 = 125;

/// The command's instructions to the library. They travel as text in the variable [`MARKER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreloadInfo {
    /// The id of the process that this is for. Its children inherit the variable, and ignore it.
    pub process: u32,
    /// True under `symmap run`, and false under `symmap doctor`.
    pub attaches: bool,
    /// Whether this is the first process of its job, which prints for all.
    pub is_first_process: bool,
    /// The descriptor of the folder through which `LD_PRELOAD` names the library, or -1 if it has the plain path.
    pub folder: c_int,
}

impl fmt::Display for PreloadInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.process, self.attaches, self.is_first_process, self.folder)
    }
}

impl PreloadInfo {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        Some(Self {
            process: fields.next()?.parse().ok()?,
            attaches: fields.next()?.parse().ok()?,
            is_first_process: fields.next()?.parse().ok()?,
            folder: fields.next()?.parse().ok()?,
        })
    }
}
