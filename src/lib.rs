//! OpenMP-mapped buffers in a symmetric heap, so that any PE can read and write another's device copy directly.
//!
//! A job is several processes, the PEs, started by `oshrun` or `mpirun`. Each makes a [`Runtime`], and they
//! allocate [`Buffer`]s together, or map their slices onto a device as [`Mapped`] guards. Then any PE can put to and
//! get from any other, and tell it by a [`Signal`]. For halos there is the [`Exchange`], and for sums [`Runtime::allreduce`].
//! A PE makes [`Asymmetric`] buffers alone, and peers reach those by a [`Ref`].
//!
//! ```no_run
#![doc = include_str!("../examples/ring.rs")]
//! ```
//!
//! A call that is marked *collective* must be made by every PE, in the same order. PEs that don't are told so.
//!
//! # Features
//!
//! | Feature | Gives | Needs, to build |
//! |---|---|---|
//! | `openshmem` | the transport over OpenSHMEM | an OpenSHMEM 1.4 library, and libclang |
//! | `mpi` | the transport over MPI, and `Runtime::init_comm` | an MPI-3 library, and libclang |
//! | `cuda` | NVIDIA GPUs, through the driver, and between nodes NVSHMEM | nothing: both are loaded at run time |
//!
//! All three are on by default. The `cuda` path has run on stand-ins for those two libraries, and not yet on a GPU.

mod access;
mod agreement;
#[warn(missing_docs, missing_debug_implementations)]
mod api;
#[cfg(feature = "cuda")]
mod cuda;
mod digest;
mod directory;
mod doctor;
mod error;
#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "no job can start"))]
mod exit;
mod gpu;
#[allow(dead_code, reason = "the command uses the rest")]
mod handover;
mod heap;
mod hook;
mod ids;
#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "no job can start"))]
mod job;
mod label;
#[allow(dead_code, reason = "the command uses the rest")]
mod launcher;
#[cfg_attr(not(all(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "some events can't happen"))]
mod life;
mod loader;
mod locks;
mod map_scope;
#[warn(missing_docs, missing_debug_implementations)]
pub mod memory;
mod openmp;
mod patterns;
mod placement;
mod process;
mod range;
#[doc(hidden)]
pub mod raw;
mod report;
mod settings;
mod size;
mod transport;

pub use access::{Cmp, SignalOp};
pub use api::{
    Array, Asymmetric, Atomics, Buffer, Destination, Device, Exchange, Mapped, Piece, Ref, Runtime, Section, Signal,
    Signals, Source, Started, Strided, Transfers,
};
pub use bytemuck::Pod;
pub use error::{Error, Result};
pub use heap::Peers;
pub use heap::stats::{BufferStats, Stats};
pub use hook::MapType;
pub use ids::{DeviceId, Pe};
pub use map_scope::{MapScope, Scope};
/// The version of the `mpi` crate whose communicators [`Runtime::init_comm`] takes.
#[cfg(feature = "mpi")]
pub use mpi;
pub use patterns::{Number, Op};
