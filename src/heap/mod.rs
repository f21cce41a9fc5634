//! The heap: one window on every PE. The agreement divides its lower part, and each PE its own upper part. Its buffers
//! are in the directory.

mod allocate;
mod asymmetric;
mod backing;
mod board;
mod chart;
mod control;
mod exchanges;
mod finish;
mod fork;
mod frontier;
mod gathering;
#[cfg(feature = "cuda")]
mod gpu;
pub mod hazards;
mod kernels;
mod leases;
mod mailboxes;
mod meetings;
#[cfg(not(feature = "cuda"))]
mod no_gpu;
mod nodes;
mod oversight;
pub mod pipes;
mod references;
mod refusals;
mod sizing;
mod start;
mod state;
pub mod stats;
pub mod tickets;
pub mod trace;
mod unguarded;
mod usage;
mod windows;

pub use allocate::{List, Place, Wanted, free};
pub use fork::check_child;
pub use gathering::{Gathering, HeldBlock, Staging};
pub use kernels::Peers;
pub use mailboxes::Mailboxes;
pub use oversight::{Overseer, after_kernels, kernel_has_ended};
#[cfg(feature = "openshmem")]
pub use sizing::{preset_capacity, window_bytes};
pub use start::start;
pub use state::{GpuListener, Heap, running, started};
