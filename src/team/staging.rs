//! Staging memory: where the exchanges of a team pack their data, for a neighbour to read.

use super::coordinator::Coordinator;
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::transport::Segment;

/// A team's source of staging memory. That of the world team takes it from the heap.
///
/// A block has the same offset on every member. It is reused only after every member has dropped it, so a PE may free its exchange
/// while a neighbour is still reading.
pub trait StagingMemory: Sync {
    /// The window in host memory that blocks come from. A piece that lies in it too can be copied with no staging.
    fn window(&self) -> &'static Segment;

    /// Allocates a block in that window, as large as the most `bytes` that any member asks for. Collective.
    fn allocate(&'static self, coordinator: &mut Coordinator, bytes: usize) -> Result<Staging>;

    /// The window on the GPU `ordinal` that the other GPUs of the node may reach, if there can be one. It involves no other PE.
    fn gpu_window(&self, ordinal: u32) -> Option<&'static Segment>;

    /// Allocates a block in each member's window on a GPU. A member that asks for no `bytes` need not have one. Collective.
    fn allocate_on_gpu(&'static self, coordinator: &mut Coordinator, bytes: usize) -> Result<Staging>;
}

/// A block of staging memory.
pub struct Staging {
    /// Where it starts in its window.
    pub offset: Offset,
    /// Gives the block back when it is dropped. That never waits.
    _owner: Box<dyn Send + Sync>,
}

impl Staging {
    pub fn new(offset: Offset, owner: impl Send + Sync + 'static) -> Self {
        Self { offset, _owner: Box::new(owner) }
    }
}
