//! symmap's own work on a GPU: streams, kernels, and the memory that they pass data through.
//!
//! It has run on a stand-in for the driver, and not yet on a GPU.

#[cfg(not(feature = "cuda"))]
mod absent;
#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "cuda")]
mod engine;
#[cfg(feature = "cuda")]
mod pointer;
#[cfg(feature = "cuda")]
mod scratch;
#[cfg(feature = "cuda")]
mod stream;
mod terms;

#[cfg(not(feature = "cuda"))]
pub use absent::*;
pub use terms::{Kernel, Location, THREADS};
#[cfg(feature = "cuda")]
pub use {
    engine::Engine,
    pointer::{attributes, device_allocation, find_driver, has_driver, ordinal_of},
    scratch::Scratch,
    stream::Stream,
};
