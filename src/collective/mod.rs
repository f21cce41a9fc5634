//! Collective calls on data: allreduce, broadcast, allgather, all-to-all, and batched updates.
//!
//! The algorithms work on a team and on checked regions. [`by_address`] turns the addresses that C and Fortran pass into those.
//!
//! Each call begins with the sync round in which the PEs compare their calls. Small data travels as that round's inline payload,
//! and then needs no other message. Each call takes its arguments as a `Result`: a PE whose arguments are bad still joins the
//! round, so that every PE gets an error and none hangs.

pub mod arguments;
pub mod by_address;
mod distribute;
mod overlap;
mod reduce;
pub mod update;

pub use distribute::{CheckedBroadcast, CheckedDistribution, allgather, alltoall, broadcast, part_of};
pub use reduce::{CheckedReduction, allreduce, allreduce_shared};

/// The value that the digest of each kind of call starts from. The commit of an exchange has the next number.
mod seed {
    use crate::base::digest::mix;

    pub const BROADCAST: u64 = mix(0, 1);
    pub const ALLGATHER: u64 = mix(0, 2);
    pub const ALLTOALL: u64 = mix(0, 3);
    pub const ALLREDUCE: u64 = mix(0, 4);
    pub const UPDATE: u64 = mix(0, 5);
}
