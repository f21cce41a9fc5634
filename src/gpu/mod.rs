//! symmap's own work on a GPU: streams, kernels, and the memory that they pass data through.
//!
//! It has run on a stand-in for the driver, and not yet on a GPU.

#[cfg(not(feature = "cuda"))]
mod absent;
#[cfg(feature = "cuda")]
mod engine;
#[cfg(feature = "cuda")]
mod pointer;
#[cfg(feature = "cuda")]
mod scratch;
#[cfg(feature = "cuda")]
mod stream;

#[cfg(not(feature = "cuda"))]
pub use absent::*;
#[cfg(feature = "cuda")]
pub use {
    engine::Engine,
    pointer::{attributes, device_allocation, ordinal_of},
    scratch::Scratch,
    stream::Stream,
};

/// The kernels of kernels.c.
#[derive(Clone, Copy)]
pub enum Kernel {
    Move,
    Apply,
}

/// The threads of a block.
pub const THREADS: usize = 256;

/// Where a [`Scratch`] is. Kernels reach both kinds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// Page-locked host memory.
    Pinned,
    Device,
}
