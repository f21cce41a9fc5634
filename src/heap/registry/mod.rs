//! The registry: one record for each buffer of the heap or of an offload device, and the only answer to the question what an
//! address is.
//!
//! The OpenMP runtime has a table of its own, but that is too slow to ask, and is locked while the runtime allocates.

mod exchanges;
mod find;
mod growth;
mod record;
mod remove;
mod resolve;
mod shared;
mod tables;
mod untracked;

pub use exchanges::BufferId;
pub use record::{Arena, HeapEntry, Owner, Provenance, Record};
pub use remove::{MAX_STRUCT_PADDING, Removal};
pub use resolve::{Resolved, Target};
pub use shared::Registry;
