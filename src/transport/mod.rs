//! What carries data between PEs. A transport knows nothing of OpenMP, and nothing of what its windows hold.

pub mod copy;
mod interface;
mod keep;
#[cfg(feature = "mpi")]
pub mod mpi;
pub mod mpi_library;
#[cfg(feature = "cuda")]
pub mod nvshmem;
#[cfg(feature = "openshmem")]
mod open_mpi;
#[cfg(feature = "openshmem")]
pub mod openshmem;
#[cfg(any(feature = "openshmem", feature = "mpi"))]
mod room;
mod routes;
mod segment;
#[cfg(any(feature = "openshmem", feature = "mpi"))]
mod serial;
#[cfg(target_arch = "x86_64")]
mod streaming;
pub mod wait;

pub use interface::{Atomic, Completion, Direction, Rows, Transfer, Transport};
pub use keep::{Snapshot, is_shared, keep_contents};
pub use routes::Routes;
pub use segment::{Path, Segment, word_at};
