//! Address lookup: from the address that a program passes to the bytes that it means.
//!
//! An address is read as it would be inside a target region: the host address of mapped data means its device copy. An address
//! that lies in no buffer known to symmap is *plain memory*, whose length only the caller knows.
//!
//! A [`Span`] describes a whole buffer, and a [`Region`] is a range in one that has passed the bounds check. Every call on data
//! turns its arguments into regions. Rust's buffers hold their span. For callers that name a buffer by address, `resolve` finds
//! the span in the registry, and each thread keeps the answers in its `cache`.

pub mod cache;
pub mod copies;
pub mod explain;
pub mod host_mark;
pub mod locate;
pub mod on_host;
pub mod region;
pub mod remote;
pub mod resolve;
mod validated;

pub use region::{Extents, Region, Span, Word};
pub use validated::ValidatedRanges;
