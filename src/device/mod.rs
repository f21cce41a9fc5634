//! Devices: their memory, their streams, and the kernels that pack on them.
//!
//! [`backend::Backend`] is the one trait that a kind of GPU implements, and `selection` registers the implementation.
//! A build with no back end has the same interface, and finds no GPU. Any other offload [`Device`] is reached through OpenMP alone.
//!
//! A GPU goes by its *ordinal*, the number that its driver gives it in this process. That is not an OpenMP device number.
//!
//! This code has run on a stand-in for the driver, and not yet on a GPU.

#![cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports, reason = "only a GPU's transports use some of it"))]

mod address;
mod backend;
#[cfg(feature = "cuda")]
pub mod cuda;
mod discovery;
mod engine;
mod gpu;
pub mod hsa;
mod ipc;
mod kind;
mod page_lock;
mod peer_access;
mod pool;
pub mod program_kernels;
mod selection;
mod stream;
pub mod unhooked;

pub use address::{device_allocation, find_driver, has_driver, may_have_gpus, ordinal_of};
pub use backend::{Allocation, Kernel, Location, THREADS, Uuid};
pub use discovery::{
    GpuName, check_ordinal, count, driver_version, has_atomics, is_exclusive, model_name, ordinal_with, total_bytes,
    try_count, uuid,
};
pub use engine::Engine;
pub use gpu::Gpu;
pub use ipc::{ExportedMemory, ImportedMemory};
pub use kind::Device;
pub use page_lock::{PageLock, unlock_all_within};
pub use peer_access::{HIDDEN_GPU_CURE, PeerMemory, TRIAL_BYTES, is_peer_access_unsound};
pub use pool::{GrowingBlock, LARGEST_SMALL_BLOCK, Scratch, release_idle_blocks};
pub use selection::{DEFAULT_FEATURE, has_backend, platform, visibility_variable};
pub use stream::Stream;
