//! Patterns of communication: exchanges, collective calls on data, batched updates and typed atomics.
//!
//! Each is written once, over checked regions and the heap's routes. The faces only turn their arguments into those.

pub mod arguments;
pub mod by_address;
pub mod collectives;
mod reduce;
pub mod update;

pub use reduce::{allreduce, allreduce_shared};
