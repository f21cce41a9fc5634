//! `libsymmap.so`: every C export. `include/symmap.h` documents them, and states their safety contracts.
//!
//! An entry point checks its arguments, calls the `symmap` crate and maps the error. It holds no logic.

#![allow(clippy::missing_safety_doc)]

mod collectives;
mod communicator;
mod doctor;
mod exchange;
mod fortran;
mod hook;
mod kernels;
mod lifecycle;
mod memory;
mod reference;
mod rma;
mod startup;
mod stats;
mod status;
#[cfg(all(feature = "openshmem", feature = "cuda"))]
mod wrap_rma;
