//! Access to buffers: puts, gets, signals, atomics, references and peer pointers.
//!
//! Every data call turns its arguments into [`Region`]s, by the one check in `region`, and `operations` takes nothing
//! else. Rust's buffers hold their [`Span`]. For callers that name a buffer by address, `resolve` has it from the
//! directory, and remembers it with the part that has passed the check, which `quick` then uses.

mod anchor;
pub mod by_address;
pub mod copies;
mod explain;
pub mod host_mark;
mod locate;
mod memo;
mod operations;
pub mod quick;
pub mod reference;
mod reference_form;
mod region;
mod resolve;

pub use anchor::Anchors;
pub use operations::{
    Cmp, SignalOp, atomic, compare_swap_half, signal, test, transfer, transfer_and_signal, wait_any, wait_until,
};
pub use region::{Region, Span, Word, extents};
