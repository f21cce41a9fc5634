//! Collective calls on data: a barrier, reductions, a broadcast, allgathers, all-to-alls, and batched updates.
//!
//! The algorithms work on a team and on checked regions. [`by_address`] turns the addresses that C and Fortran pass into those.
//!
//! Each call begins with the gather in which the PEs compare their calls, and its data travels with that, as its *payload*:
//!
//! - In a team of one group, which shares memory, data of any length goes so, in as many *steps* as it needs.
//! - In another team, data that fits one payload goes so. Longer data follows the gather, from PE to PE.
//!
//! Nothing is written before the calls are known to match. Each call takes its arguments as a `Result`: a PE whose arguments are bad
//! still joins the call, so that every PE gets an error and none hangs.

mod allgather;
mod alltoall;
pub mod arguments;
mod broadcast;
pub mod by_address;
mod data_path;
mod halving;
mod on_gpus;
mod overlap;
mod partial_results;
mod parts;
mod reduce;
#[cfg(test)]
mod scaling;
pub mod update;

pub use allgather::{CheckedDistribution, allgather};
pub use alltoall::{CheckedParts, allgatherv, alltoall, alltoallv};
pub use broadcast::{CheckedBroadcast, barrier, broadcast};
pub use parts::{PartLayout, part_of};
pub use reduce::{CheckedReduction, reduce, reduce_shared};
