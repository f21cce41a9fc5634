//! Virtual memory: mapping, committing, locking and sharing whole pages, and what `/proc` says about them.
//!
//! Addresses are plain integers here, and ranges are of addresses.

mod calls;
#[cfg_attr(not(all(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "each transport uses a part"))]
pub mod limits;
mod locking;
mod mappings;
pub mod shared_file;
#[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "only MPI's transport maps its own files"))]
pub mod sharing;
mod snapshot;

pub use calls::*;
pub use locking::{lock, locked_runs, unlock};
#[cfg(feature = "openshmem")]
pub use mappings::parse_maps_line;
pub use mappings::{BackingFolder, SharedMappings};
pub use snapshot::Snapshot;
