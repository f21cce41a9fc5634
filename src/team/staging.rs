//! Staging memory: where the exchanges of a team pack their data, for a neighbour to read.

use super::block::TeamBlock;
use super::coordinator::Coordinator;
use crate::base::error::Result;
use crate::base::ids::Pe;

/// A team's source of staging memory. The world team's source is the symmetric heap. Other teams have
/// [files that a node shares](super::node_memory), or [blocks in a window](super::window_memory).
///
/// A block is reused only after the neighbours have dropped it too, so a PE may free its exchange while they are still reading.
pub trait StagingMemory: Send + Sync {
    /// Whether the CPU reaches the blocks of `pe`. That PE gives the same answer about this one.
    fn is_direct(&self, pe: Pe) -> bool;

    /// Allocates a block of at least `bytes` in host memory, which only the `neighbours` will access. Collective.
    fn allocate(&self, coordinator: &mut Coordinator, bytes: usize, neighbours: &[Pe]) -> Result<TeamBlock>;
}
