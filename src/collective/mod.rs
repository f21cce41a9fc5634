//! Patterns of communication: exchanges, collective calls on data, batched updates and typed atomics.
//!
//! Each is written once, over checked regions and the heap's routes. The faces only turn their arguments into those.

pub mod arguments;
pub mod atomic;
pub mod by_address;
pub mod collectives;
pub mod on_host;
mod operator;
mod reduce;
pub mod update;

pub use operator::{Number, Op, Operator, Type};
pub use reduce::{allreduce, allreduce_shared};
