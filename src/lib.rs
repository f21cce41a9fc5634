//! OpenMP-mapped buffers in a symmetric heap, so that any PE can read and write another's device copy directly.
//!
//! A job is several processes, the PEs, started by `oshrun` or `mpirun`. Each makes a [`Runtime`], and they
//! allocate [`Buffer`]s together, or map their slices onto a device as [`Mapped`] guards. Then any PE can put to and
//! get from any other, and tell it by a [`Signal`]. A PE can also make [`Asymmetric`] buffers alone, which peers reach
//! by a [`Ref`].
//!
//! A [`Team`] is a set of PEs with collective calls and exchanges of its own, such as the [`Pattern`] of a grid's halo. A team on an MPI
//! communicator needs no runtime.
//!
//! ```standalone_crate
#![doc = include_str!("../examples/ring.rs")]
//! ```
//!
//! A call that is marked *collective* must be made by every PE, in the same order. PEs that don't are told so.
//!
//! In the examples on the types' pages, `runtime` is this PE's [`Runtime`], `me` is its number among `pes` PEs, and `left` and
//! `right` are its neighbours in a ring.
//!
//! # Features
//!
//! | Feature | Gives | Needs, to build |
//! |---|---|---|
//! | `openshmem` | the transport over OpenSHMEM | an OpenSHMEM 1.4 library, and libclang |
//! | `mpi` | the transport over MPI, `Runtime::init_comm` and `Team::from_comm` | an MPI-3 library, and libclang |
//! | `cuda` | NVIDIA GPUs, through the driver, and between nodes NVSHMEM | nothing: both are loaded at run time |
//!
//! All three are on by default. The `cuda` path has run on stand-ins for those two libraries, and not yet on a GPU.

#[warn(missing_docs, missing_debug_implementations)]
mod api;
mod base;
mod collective;
mod compat;
mod device;
mod diag;
mod doctor;
mod exchange;
#[doc(hidden)]
pub mod ffi;
mod heap;
mod job;
mod kernel;
#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "no job can start"))]
mod lifecycle;
mod lookup;
#[warn(missing_docs, missing_debug_implementations)]
pub mod memory;
mod offload;
mod openmp;
mod operator;
mod reference;
mod rma;
mod settings;
mod sys;
mod team;
#[cfg(test)]
mod tests;
mod transport;

pub use api::{
    Array, Asymmetric, Atomics, Axis, Buffer, Destination, Device, Exchange, Mapped, Parts, Pattern, Piece, Ref,
    Runtime, Section, Signal, Signals, Source, Started, Strided, Team, Transfers,
};
pub use base::error::{Error, Result};
pub use base::ids::{DeviceId, Pe};
pub use base::map_scope::{MapScope, Scope};
pub use bytemuck::Pod;
pub use job::stats::{BufferStats, Stats};
pub use kernel::Peers;
/// The version of the `mpi` crate whose communicators [`Runtime::init_comm`] takes.
#[cfg(feature = "mpi")]
pub use mpi;
/// The complex numbers that reductions take.
pub use num_complex::Complex;
pub use offload::MapType;
pub use operator::{Number, Op};
pub use rma::{Cmp, SignalOp};
