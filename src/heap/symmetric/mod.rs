//! The symmetric arena: how all PEs come to the same offset for a block, and to the same moment for reusing one.
//!
//! Every PE holds the same allocator, and changes it only in a *sync round*, by what all PEs have learned together there. Each
//! symmetric allocation, barrier and finalize is such a round. A free involves no other PE: the block waits for the next round.
//!
//! All of this is arithmetic on integers, and touches no memory.

#![forbid(unsafe_code)]

mod arena;
mod call;
mod differences;
mod frees;
mod pairing;
#[cfg(test)]
mod simulation;

pub use arena::{ALIGNMENT, ArenaSizes, Placed, SIGNALS_START, SymmetricArena, block_length};
pub use call::{BlockRequest, HeapBlock, LocalChanges, MapFacts, NO_SLOT, Replacement, SizeSlot, SyncCall, SyncKind};
pub use pairing::{Growth, PairChecker};
