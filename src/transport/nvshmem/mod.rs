//! A window in GPU memory, from NVSHMEM, which can transfer between nodes.
//!
//! NVSHMEM answers many mistakes and failures by ending the process. So `start` checks all it can beforehand, and
//! `window` calls it only for what the GPUs' driver can't do: transfers over a network.
//!
//! This code has run on a stand-in for NVSHMEM, and not yet on a GPU.

mod probe;
mod start;
mod window;

pub use start::{NvshmemLibrary, TransportOptions, is_running, would_use_virtual_memory};
pub use window::NvshmemWindow;
