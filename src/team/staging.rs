//! Staging memory: where the exchanges of a team pack their data, for a neighbour to read.

use super::coordinator::Coordinator;
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::transport::Segment;

/// A team's source of staging memory. The world team's source is the symmetric heap.
///
/// A block has the same offset on every member. It is reused only after every member has dropped it, so a PE may free its exchange
/// while a neighbour is still reading.
pub trait StagingMemory: Sync {
    /// The host memory that blocks come from. If the program's own data lies there, a neighbour can read it with no staging.
    fn window(&self) -> &'static Segment;

    /// Allocates a block in that window, as large as the most `bytes` that any member asks for. Collective.
    fn allocate(&'static self, coordinator: &mut Coordinator, bytes: usize) -> Result<Staging>;

    /// Opens this PE's window on the GPU `ordinal`, which the node's other GPUs may reach, unless it is open. The call is not
    /// collective. It gives `None` if the transport has no such window, or has it on another GPU.
    fn gpu_window(&self, ordinal: u32) -> Option<&'static Segment>;

    /// Allocates a block in each member's [`gpu_window`](Self::gpu_window). A member that has opened none asks for 0 `bytes`. Collective.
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
