//! The limits on the length of a wait.

use std::time::Duration;

/// How long a wait may last before a warning, and before the job is ended. `None` means for ever.
#[derive(Clone, Copy)]
pub struct WaitLimits {
    pub warn_after: Option<Duration>,
    pub timeout: Option<Duration>,
}

/// The end of the message about a wait that has passed its timeout.
pub(super) const TIMEOUT_ENDS_JOB: &str = "\nSYMMAP_TIMEOUT ends the job.";
