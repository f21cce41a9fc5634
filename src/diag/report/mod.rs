//! What the user is told: messages, fatal errors, and each thread's last error.

mod fatal;
mod last_error;
mod messages;

pub use fatal::*;
pub use last_error::{c_text, last_error, record};
pub use messages::*;
