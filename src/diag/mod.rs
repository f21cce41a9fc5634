//! What the user is told: messages, the names of buffers, warnings about long waits, and the trace.

pub mod label;
pub mod report;
pub mod team_name;
pub mod trace;
pub mod watchdog;
