//! The agreement: how all PEs come to the same offset for a block, and to the same moment for reusing one.
//!
//! It is integers only, and is tested on threads with no launcher.

#![forbid(unsafe_code)]

mod call;
mod cube;
mod frees;
mod group;
mod ledger;
pub mod matching;
#[cfg(test)]
mod multitude;
#[cfg(test)]
mod simulation;
mod slots;
mod verdict;

pub use call::{Call, Extent, HeapBlock, Map, Operation, Recent, Replacement};
pub use cube::Cube;
pub use group::{Group, MAX_CARGO, MAX_ROUNDS, MAX_WORDS, Mesh, Turn};
pub use ledger::{ALIGNMENT, Agreement, Limits, Placed, SIGNALS_START, block_length};
pub use slots::{NO_SLOT, SizeSlot};
pub use verdict::Growth;
