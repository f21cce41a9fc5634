//! What the `symmap` command tells the `libsymmap.so` that it preloads, through the environment.
//!
//! The command compiles this file too, so it depends on nothing.

use std::ffi::{CStr, c_int};
use std::fmt;

/// The variable that holds a [`Handover`].
pub const MARKER: &str = "__SYMMAP_HANDOVER";

/// Stands before the name `LD_PRELOAD` in the variable that keeps the user's own value.
pub const SAVED_PREFIX: &str = "__SYMMAP_SAVED_";

/// The export that `symmap doctor` calls. Its number changes with this file and with the doctor's messages, so
/// having it shows that a library goes with this command.
pub const DOCTOR_EXPORT: &CStr = c"__symmap_doctor_1";

/// The exit status with which `symmap run` refuses a program. It is the one that `env` has for its own failures.
pub const REFUSED: u8 = 125;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover {
    /// The process that is meant.
    pub process: u32,
    /// True under `symmap run`, and false under `symmap doctor`.
    pub attaches: bool,
    /// Whether this is the first process of its job, which prints for all.
    pub is_spokesman: bool,
    /// The open folder through which `LD_PRELOAD` names the library, or -1.
    pub folder: c_int,
}

impl fmt::Display for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.process, self.attaches, self.is_spokesman, self.folder)
    }
}

impl Handover {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        Some(Self {
            process: fields.next()?.parse().ok()?,
            attaches: fields.next()?.parse().ok()?,
            is_spokesman: fields.next()?.parse().ok()?,
            folder: fields.next()?.parse().ok()?,
        })
    }
}
