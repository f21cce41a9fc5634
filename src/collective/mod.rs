//! Collective calls on data: allreduce, broadcast, allgather, all-to-all, and batched updates.
//!
//! The algorithms work on a team and on checked regions. [`by_address`] turns the addresses that C and Fortran pass into those.
//!
//! Each call begins with the messages by which the PEs compare their calls. Small data travels inside those, as their inline
//! payload, and then needs no other message. Each call takes its arguments as a `Result`: a PE whose arguments are bad still joins
//! the call, so that every PE gets an error and none hangs.

pub mod arguments;
pub mod by_address;
mod distribute;
mod overlap;
mod reduce;
pub mod update;

pub use distribute::{CheckedBroadcast, CheckedDistribution, allgather, alltoall, broadcast, part_of};
pub use reduce::{CheckedReduction, allreduce, allreduce_shared};
