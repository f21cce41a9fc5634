//! A window in GPU memory, from NVSHMEM. It has run on a stand-in, and not yet on a GPU.
//!
//! NVSHMEM answers many mistakes and failures by ending the process. So `start` checks all it can beforehand, and
//! `window` calls it only for what the CUDA driver can't do: transfers over a network.

mod start;
mod window;

pub use start::Starter;
pub use window::GpuWindow;
