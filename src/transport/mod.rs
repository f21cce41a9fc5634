//! What carries data between PEs. A transport knows nothing of OpenMP, and nothing of what its windows hold.

pub mod copy;
#[cfg(feature = "cuda")]
pub mod driver;
mod interface;
mod keep;
pub mod messenger;
#[cfg(feature = "mpi")]
pub mod mpi;
pub mod mpi_library;
#[cfg(feature = "cuda")]
pub mod nvshmem;
#[cfg(feature = "openshmem")]
pub mod openshmem;
mod pages;
pub mod racy;
pub mod room;
mod routes;
mod segment;
#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "there is no library"))]
mod serial;
pub mod sharing;
mod snapshot;
#[cfg(target_arch = "x86_64")]
mod streaming;
#[cfg(any(feature = "openshmem", feature = "mpi"))]
mod survey;
pub mod wait;

pub use interface::{Atomic, Completion, Direction, LARGEST_PIECE, Rows, Transfer, Transport, Window};
pub use keep::{empty_pages, keep_windows};
pub use pages::{commit_pages, is_shared, map_private};
pub use routes::Routes;
pub use segment::{Path, Segment, word_at};
pub use snapshot::Snapshot;
