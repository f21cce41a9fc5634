//! A running job, as one PE sees it: the parts below put together, and the operations that involve several of them.
//!
//! A [`Job`] only holds its parts, each of which owns its state. The [`Process`] holds the latest job, and the registry of buffers,
//! which outlives every job. [`PROCESS`] is the one global of the core, and only the faces, the hook, the memory kinds and the
//! handlers of the process's own events read it. All else is passed what it needs.

mod allocate;
mod control;
#[cfg(feature = "cuda")]
mod cuda_window;
mod direct_transfers;
mod finish;
pub mod fork;
mod free;
mod gpu_window;
mod process;
mod references;
mod sizing;
mod staging;
mod start;
mod state;
pub mod stats;
mod sync;

pub use allocate::{
    MapList, all_succeed, allocate, allocate_asymmetric, allocate_device_signals, allocate_one,
    allocate_one_asymmetric, wait_for_copies, zero,
};
pub use finish::{finish, keep_buffers_during};
pub use free::free;
#[cfg(feature = "cuda")]
pub use free::wait_for_gpu_before_free;
pub use gpu_window::{GpuListener, WindowOrigin};
pub use process::{PROCESS, Process, ProcessView};
pub use references::handle_of;
#[cfg(feature = "openshmem")]
pub use sizing::{preset_capacity, window_bytes};
pub use start::{StartOptions, start};
pub use state::Job;
pub use sync::{barrier, barrier_and_check};
