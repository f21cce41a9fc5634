//! The symmetric heap: one window on every PE, divided by the agreement. Its buffers are in the directory.

mod allocate;
mod control;
mod exchanges;
mod finish;
mod fork;
mod gathering;
mod gpu;
mod mailboxes;
mod nodes;
pub mod pipes;
mod start;
mod state;
pub mod stats;
pub mod trace;
mod usage;
mod windows;

pub use allocate::{List, Place, Wanted, free};
pub use fork::check_child;
pub use gathering::{Gathering, Staging};
pub use mailboxes::Mailboxes;
pub use start::start;
pub use state::{GpuListener, Heap, running, started};
#[cfg(feature = "openshmem")]
pub use windows::window_bytes;
