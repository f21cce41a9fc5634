//! Access to buffers: puts, gets, signals, atomics and peer pointers.
//!
//! Every data call turns its arguments into [`Region`]s, by the one check in `region`, and `operations` takes nothing
//! else. Rust's buffers hold their [`Span`]. For callers that name a buffer by address, `resolve` has it from the
//! directory, and remembers it with the part that has passed the check, which `quick` then uses.

pub mod by_address;
mod explain;
mod memo;
mod operations;
mod quick;
mod region;
mod resolve;

pub use operations::{Cmp, SignalOp, atomic, signal, transfer, transfer_and_signal, wait_until};
pub use region::{Region, Span, Word, extents};
