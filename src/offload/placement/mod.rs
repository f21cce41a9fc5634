//! Placement: which memory each buffer of an OpenMP construct gets.
//!
//! The runtime calls its allocator with nothing but a size, and under its own lock. So a construct takes four steps:
//!
//! 1. A wrapper of the runtime's entry point begins a [`Construct`], and lists the items that will be allocated (`plan`).
//! 2. The construct reserves blocks of the heap for them (`reserve`). The PEs synchronize here, with no lock of the runtime held.
//! 3. The runtime runs, and each of its allocations is answered with the block that was reserved for it (`route`).
//! 4. The construct enters the new mappings in the registry (`register`).

pub mod allocator;
mod construct;
mod members;
pub mod observer;
pub mod partition;
mod plan;
mod register;
mod reserve;
pub mod route;
pub mod scope;
pub mod tasks;
pub mod threads;

pub use construct::{Construct, ConstructKind, Frame, expect_untracked_maps, with_frame};
pub use plan::{MapItem, MapPlan, Reservation};
