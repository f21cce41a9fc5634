//! What carries data between PEs. A transport knows nothing of OpenMP, and nothing of what its windows hold.
//!
//! Each sub-folder adapts one library to the traits [`Transport`] and [`Window`]. A [`Segment`] wraps a window, and bypasses the
//! library for the PEs whose memory this process has mapped. [`Segments`] holds a PE's segments, and orders operations across them.

#[cfg_attr(not(all(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "each transport uses a part"))]
pub mod capacity;
pub mod copy;
#[cfg(feature = "cuda")]
pub mod driver;
pub mod gpu_aware;
mod interface;
#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "there is no library"))]
mod library_lock;
#[cfg(feature = "mpi")]
pub mod mpi;
pub mod mpi_library;
#[cfg(feature = "cuda")]
pub mod nvshmem;
#[cfg(feature = "openshmem")]
pub mod openshmem;
mod other_callers;
pub mod point_to_point;
pub mod progress_thread;
pub mod racy;
mod segment;
mod segments;
pub mod store_tuner;
#[cfg(target_arch = "x86_64")]
mod streaming;
#[cfg(test)]
pub mod threads;
mod traffic;
mod transfer;
pub mod wait;

#[cfg(test)]
pub use interface::Progress;
pub use interface::{Atomic, Transport, Window};
pub use segment::{Path, Segment, word_at};
pub use segments::Segments;
pub use traffic::Traffic;
pub use transfer::{Completion, Direction, LARGEST_CHUNK, Rows, Transfer};
