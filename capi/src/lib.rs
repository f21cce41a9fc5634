//! `libsymmap.so`: every C export. `include/symmap.h` documents them, and states their safety contracts.
//!
//! An entry point checks its arguments, calls the `symmap` crate and maps the error. It holds no logic.

#![allow(clippy::missing_safety_doc)]

mod communicator;
mod doctor;
mod flang;
mod fortran;
mod hook;
mod lifecycle;
mod memory;
mod preloaded;
mod rma;
mod startup;
mod stats;
mod status;
mod wrap_mpi;
#[cfg(all(feature = "openshmem", feature = "cuda"))]
mod wrap_rma;
#[cfg(feature = "openshmem")]
mod wrap_shmem;
