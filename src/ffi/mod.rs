//! What `libsymmap.so` is built on: the calls of the Rust API for callers that have addresses and numbers in place of
//! types, and what the library does as it is loaded. This is no part of the public API, and may change in any release.

pub mod arrays;
pub mod collectives;
pub mod constants;
mod descriptor;
pub mod exchange;
mod flang;
pub mod fortran;
#[cfg(all(feature = "openshmem", feature = "cuda"))]
pub mod gpu_calls;
pub mod job;
pub mod memory;
mod preloaded;
pub mod reference;
mod startup;
pub mod status;
#[cfg(all(feature = "openshmem", feature = "cuda"))]
mod teams;
#[cfg(feature = "mpi")]
mod wrap_attributes;
mod wrap_mpi;
#[cfg(feature = "openshmem")]
mod wrap_shmem;
mod wrap_stop;

pub use preloaded::warn_if_never_attached;
pub use startup::start_library;

pub use crate::doctor::examine;
pub use crate::lookup::copies::{device_copy, host_copy};
pub use crate::offload::register_library;
pub use crate::openmp::{AllocateFn, FreeFn};
pub use crate::rma::by_address::{
    at, atomic, is_symmetric, peer_address, put_signal, size_on, test, transfer, wait_any, wait_until,
};
pub use crate::sys::loader::{Caller, Hook, Original};
pub use crate::transport::{Atomic, Completion, Direction, Rows};
