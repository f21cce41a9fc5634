//! Address lookup: from the address that a program passes to the bytes that it means.
//!
//! Every call on data turns its arguments into [`Region`]s, by the one bounds check in `region`. Rust's buffers hold their
//! [`Span`]. For callers that name a buffer by address, `resolve` asks the registry, and each thread caches the answers.

pub mod cache;
pub mod copies;
pub mod explain;
pub mod host_mark;
pub mod locate;
pub mod on_host;
pub mod region;
pub mod resolve;
mod validated;

pub use region::{Extents, Region, Span, Word};
pub use validated::ValidatedRanges;
