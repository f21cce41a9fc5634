//! What the user is told: messages, the names of buffers and calls, warnings about long waits, and the trace.

pub mod call_site;
pub mod exchange_name;
pub mod label;
pub mod report;
pub mod stopwatch;
pub mod team_name;
pub mod trace;
pub mod watchdog;
