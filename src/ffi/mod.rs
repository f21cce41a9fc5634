//! The C, C++ and Fortran interface of `libsymmap.so`. It is no part of the Rust API, and may change in any release.
//!
//! Each entry point is one function here, named as its C symbol. It checks its C arguments, calls the core, and maps
//! the error to a status. `capi/include/symmap.h` documents the entry points, and states what the unsafe ones require.
//!
//! This crate exports no C symbol, so that a Rust program holds none. The crate `symmap-capi` exports each function
//! under its name. The functions are `#[inline(always)]`, so an export costs no extra call. To add an entry point,
//! write it here, and list it in `capi/src/lib.rs`, the header and `capi/package/exports.txt`.
//!
//! A pointer that the core only looks up, such as either side of a put, is declared as a `usize`.

#![allow(clippy::missing_safety_doc, reason = "symmap.h states the contracts")]
#![allow(clippy::too_many_arguments, reason = "symmap.h fixes the signatures")]

mod addresses;
mod atomics;
mod collectives;
mod constants;
mod cpp;
mod exchange;
mod fortran;
mod handles;
mod hook;
mod interpose;
mod job;
mod memory;
mod pieces;
mod pointers;
mod reference;
mod rma;
mod signals;
mod startup;
mod stats;
mod status;
mod teams;

// Only entry points, and the types in their signatures, are `pub` in these modules.
pub use addresses::*;
pub use atomics::*;
pub use collectives::*;
pub use cpp::*;
pub use exchange::*;
pub use fortran::*;
pub use handles::{ExchangeHandle, TeamHandle};
pub use hook::*;
pub use job::*;
pub use memory::*;
pub use pieces::*;
pub use reference::*;
pub use rma::*;
pub use signals::*;
pub use startup::*;
pub use stats::*;
pub use status::{symmap_last_error, symmap_set_error_mode};
pub use teams::*;

pub use crate::openmp::{AllocateFn, FreeFn};
pub use crate::rma::reference::Words;
