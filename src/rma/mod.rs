//! One-sided communication: puts, gets, signals, atomics and peer pointers.
//!
//! `span` checks ranges within one buffer, and `operations` acts on checked ranges. `by_address` is the way in for
//! callers that name buffers by address, which `resolve` turns into spans. `quick` comes before it.

pub mod by_address;
mod explain;
mod operations;
pub mod quick;
mod resolve;
mod span;

pub use operations::{Cmp, SignalOp, atomic, signal, transfer, transfer_and_signal, wait_until};
pub use span::{Local, Remote, Span, Word, extents};
