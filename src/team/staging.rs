//! Staging memory: where the exchanges of a team pack their data, for a neighbour to read.

use super::block::TeamBlock;
use super::coordinator::Coordinator;
use crate::base::address::Offset;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::transport::Segment;

/// A team's source of staging memory. The world team's source is the symmetric heap. Other teams have
/// [files that a node shares](super::node_memory), or [blocks in a window](super::window_memory).
///
/// A block is reused only after the neighbours have dropped it too, so a PE may free its exchange while they are still reading.
pub trait StagingMemory: Send + Sync {
    /// Whether the CPU reaches the blocks of `pe`. That PE gives the same answer about this one.
    fn is_direct(&self, pe: Pe) -> bool;

    /// Allocates a block of at least `bytes` in host memory, which only the `neighbours` will access. Collective.
    fn allocate(&self, coordinator: &mut Coordinator, bytes: usize, neighbours: &[Pe]) -> Result<TeamBlock>;

    /// Opens this PE's window on the GPU `ordinal`, which the node's other GPUs may reach, unless it is open. The call is not
    /// collective. It gives `None` if the team has no such window, or has it on another GPU.
    fn gpu_window(&self, _ordinal: u32) -> Option<&'static Segment> {
        None
    }

    /// Allocates a block at one offset in each member's [`gpu_window`](Self::gpu_window). A member that has opened none asks for
    /// 0 `bytes`. Collective.
    fn allocate_on_gpu(&self, _coordinator: &mut Coordinator, _bytes: usize) -> Result<GpuStaging> {
        Err(Error::Unsupported("this team has no window on a GPU.".into()))
    }
}

/// A block of staging memory on each member's GPU.
pub struct GpuStaging {
    /// Where it starts in each window.
    pub offset: Offset,
    /// Gives the block back when it is dropped. That never waits.
    pub _owner: Box<dyn Send + Sync>,
}
