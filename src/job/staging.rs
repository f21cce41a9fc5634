//! The memory that the job gives its teams. The world team's staging memory is symmetric blocks of the heap with no buffer in them.
//! Other teams need the job's only between nodes where the library has no messages, and for an exchange that grows.

use std::ops::Range;

use super::state::Job;
use super::{control, sync};
use crate::base::address::Offset;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::range::RangeAllocator;
use crate::base::size::Size;
use crate::heap::SymmetricAllocator;
use crate::heap::registry::{Provenance, Registry};
use crate::heap::symmetric::{ALIGNMENT, BlockRequest, HeapBlock, SyncCall, SyncKind};
use crate::sys::locks::Mutex;
use crate::team::{Coordinator, StagingMemory, TeamBlock, WindowAllocator, WindowMemory};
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

/// Gives the job's teams their memory. Collective.
pub(super) fn provide(job: &'static Job) -> Result<()> {
    let context = &job.world.context;
    job.world.set_staging_memory(Box::new(HeapStaging(job)));
    let memory = if let Some(window) = job.segments.host {
        WindowMemory::new(window, job.status, Box::new(AsymmetricBlocks { job, window }))
    } else {
        let coordinator = &mut *job.world.coordinator();
        let allocator = &mut SymmetricAllocator::new(job.heap, coordinator);
        let placed = place(job, allocator, SyncKind::AllocateStaging, control::TEAM_BYTES as usize);
        // A node that is short of shared memory has no room for this. A split that needs it then fails, and an exchange grows into a file.
        let Ok(owned) = placed else { return Ok(()) };
        let offsets = allocator.offset_in_control_window(owned.block).spanning(control::TEAM_BYTES as usize);
        let blocks = ReservedBlocks { job, free: Mutex::new(RangeAllocator::new(offsets)), _block: owned };
        WindowMemory::new(job.segments.control, job.status, Box::new(blocks))
    };
    context.window_memory.get_or_init(|| memory);
    Ok(())
}

/// Blocks come from the heap's window in host memory, without binding the heap to it. Where every offload device is a GPU, there is
/// no such window, and the arena for signals has room for them.
struct HeapStaging(&'static Job);

impl StagingMemory for HeapStaging {
    fn is_direct(&self, pe: Pe) -> bool {
        self.0.segments.host.unwrap_or(self.0.segments.control).is_direct(pe)
    }

    fn allocate(&self, coordinator: &mut Coordinator, bytes: usize, _: &[Pe]) -> Result<TeamBlock> {
        let Self(job) = self;
        let allocator = &mut SymmetricAllocator::new(job.heap, coordinator);
        if let Some(window) = job.segments.host {
            let owned = place(job, allocator, SyncKind::AllocateOnHost, bytes)?;
            allocator.commit_bare_block(window, &NAME)?;
            return Ok(TeamBlock::symmetric(window, owned.block.offset, owned));
        }
        let owned = place(job, allocator, SyncKind::AllocateStaging, bytes)?;
        let offset = allocator.commit_in_control_window(&NAME)?;
        Ok(TeamBlock::symmetric(job.segments.control, offset, owned))
    }
}

/// Blocks of the asymmetric arena, in the heap's window in host memory.
struct AsymmetricBlocks {
    job: &'static Job,
    window: &'static Segment,
}

impl WindowAllocator for AsymmetricBlocks {
    fn allocate(&self, bytes: usize) -> Result<Range<Offset>> {
        self.job.heap.asymmetric.allocate_bare_block(self.window, bytes).map_err(|cause| {
            let (lack, cure) = match cause {
                Provenance::NoSystemMemory => ("the system has no free shared memory", "run fewer PEs on a node"),
                _ => ("the heap has no room", "raise SYMMAP_HEAP_SIZE"),
            };
            let size = Size(bytes as u64);
            Error::OutOfMemory(format!(
                "{lack} of {size} for a team or an exchange. Free some teams or exchanges, or {cure}."
            ))
        })
    }

    fn release(&self, block: Range<Offset>) {
        self.job.heap.asymmetric.release([block]);
    }
}

/// Parts of one block in the control window, for a job whose heap has no window in host memory.
struct ReservedBlocks {
    job: &'static Job,
    free: Mutex<RangeAllocator<Offset>>,
    _block: OwnedBlock,
}

impl WindowAllocator for ReservedBlocks {
    fn allocate(&self, bytes: usize) -> Result<Range<Offset>> {
        let length = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let block = self.free.lock().allocate(length, ALIGNMENT).map(|start| start..start + length).ok_or_else(|| {
            Error::OutOfMemory(format!(
                "the teams need more than the {} that there is for them beside a GPU. Free some teams or exchanges, or send \
                 less at once.",
                Size(control::TEAM_BYTES)
            ))
        })?;
        if !self.job.heap.backing.commit(self.job.segments.control, block.clone()) {
            self.release(block);
            return Err(Error::OutOfMemory(format!(
                "the system has no {} of shared memory left for a team or an exchange. Run fewer PEs on a node.",
                Size(length as u64)
            )));
        }
        Ok(block)
    }

    fn release(&self, block: Range<Offset>) {
        self.free.lock().release(block).expect("a block is released once");
    }
}
