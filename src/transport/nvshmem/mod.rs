//! A window in GPU memory, from NVSHMEM, which reaches other nodes. It has run on a stand-in, and not yet on a GPU.
//!
//! NVSHMEM answers many mistakes and failures by ending the process. So `start` checks all it can beforehand, and
//! `window` calls it only for what the CUDA driver can't do: transfers over a network.

mod probe;
mod start;
mod window;

pub use start::{Starter, is_running};
pub use window::GpuWindow;
