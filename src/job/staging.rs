//! The world team's staging memory, which is symmetric blocks of the heap with no buffer in them.

use super::state::Job;
use super::{control, sync};
use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::heap::SymmetricAllocator;
use crate::heap::registry::Registry;
use crate::heap::symmetric::{BlockRequest, HeapBlock, SyncCall, SyncKind};
use crate::team::{Coordinator, Staging, StagingMemory};
use crate::transport::Segment;

const NAME: &str = "an exchange's staging memory";

/// A block that this PE frees when it is dropped.
struct OwnedBlock {
    registry: &'static Registry,
    block: HeapBlock,
}

impl Drop for OwnedBlock {
    fn drop(&mut self) {
        self.registry.note_freed(self.block);
    }
}

/// Places a block, in a sync round.
fn place(job: &Job, allocator: &mut SymmetricAllocator, kind: SyncKind, bytes: usize) -> Result<OwnedBlock> {
    let call = SyncCall {
        blocks: &[BlockRequest::of(bytes as u64)],
        name: &|_| NAME.into(),
        ..SyncCall::plain(kind, &String::new)
    };
    sync::round(job, allocator, &call)?;
    Ok(OwnedBlock { registry: job.heap.registry, block: allocator.placed()[0].block })
}

/// Blocks come from the heap's window in host memory, without binding the heap to it. Where every offload device is a GPU, there is
/// no such window, and the arena for signals has room for them.
impl StagingMemory for Job {
    fn window(&self) -> &'static Segment {
        self.routes.host.unwrap_or(self.routes.control)
    }

    fn allocate(&'static self, coordinator: &mut Coordinator, bytes: usize) -> Result<Staging> {
        let allocator = &mut SymmetricAllocator::new(self.heap, coordinator);
        if let Some(window) = self.routes.host {
            let owned = place(self, allocator, SyncKind::AllocateOnHost, bytes)?;
            allocator.commit_bare_block(window, &NAME)?;
            return Ok(Staging::new(owned.block.offset, owned));
        }
        match place(self, allocator, SyncKind::AllocateSignals, bytes) {
            Ok(owned) => Ok(Staging::new(allocator.offset_in_control_window(owned.block), owned)),
            Err(Error::Collective(_)) => Err(Error::Collective(format!(
                "the exchanges need more than the {} of staging memory that there is beside a GPU. Free some, or send less at once.",
                Size(control::STAGING_BYTES)
            ))),
            Err(error) => Err(error),
        }
    }

    fn gpu_window(&self, ordinal: u32) -> Option<&'static Segment> {
        self.gpu.on(ordinal).ok()?
    }

    fn allocate_on_gpu(&'static self, coordinator: &mut Coordinator, bytes: usize) -> Result<Staging> {
        let allocator = &mut SymmetricAllocator::new(self.heap, coordinator);
        let owned = place(self, allocator, SyncKind::AllocateOnGpu, bytes)?;
        allocator.commit_bare_block_on_gpu(bytes, &NAME)?;
        Ok(Staging::new(owned.block.offset, owned))
    }
}
