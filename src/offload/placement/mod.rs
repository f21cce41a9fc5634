//! Placement: where the buffers of a construct go.
//!
//! A wrapper of the runtime's entry point begins a [`Construct`] and lists its items. The construct *reserves* their
//! blocks, which is where the PEs meet, with no lock of the runtime held. The runtime's allocations are then *routed* to
//! those blocks, and last the construct *settles* with the directory.

pub mod allocator;
mod construct;
mod members;
pub mod observer;
mod plan;
mod register;
mod reserve;
pub mod route;
pub mod scope;
pub mod tasks;
pub mod threads;

pub use construct::{Construct, ConstructKind, Frame, with_frame};
pub use plan::{MapItem, MapPlan};
