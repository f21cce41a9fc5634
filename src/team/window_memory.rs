//! Blocks in a window of the job, for a team that spans several nodes where the library has no messages.
//!
//! Only the team's members take part, so each allocates its block alone, and they tell each other where. A block starts with a word
//! for each member. A neighbour sets its word when it has dropped the block, and the owner reuses the memory once all have.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::block::{Layout, TeamBlock, WindowPlace};
use super::coordinator::Coordinator;
use super::members::Members;
use super::staging::StagingMemory;
use super::status::ContextStatus;
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;
use crate::transport::Segment;

const WORD_BYTES: usize = size_of::<u64>();

/// The words of a block's head fill whole multiples of this, so that the rest keeps its alignment.
const HEAD_ALIGNMENT: usize = 256;

/// Allocates in this PE's part of a window, with no other PE.
pub trait WindowAllocator: Send + Sync {
    fn allocate(&self, bytes: usize) -> Result<Range<Offset>>;
    fn release(&self, block: Range<Offset>);
}

/// A block that its owner has dropped, and that its neighbours may still be using.
struct RetiredBlock {
    offsets: Range<Offset>,
    neighbours: Vec<Pe>,
}

struct Shared {
    window: &'static Segment,
    status: &'static ContextStatus,
    allocator: Box<dyn WindowAllocator>,
    retired: Mutex<Vec<RetiredBlock>>,
}

#[derive(Clone)]
pub struct WindowMemory(Arc<Shared>);

/// This PE's block.
pub(super) struct OwnBlock {
    memory: WindowMemory,
    offsets: Range<Offset>,
    head_bytes: usize,
    my_pe: Pe,
    /// Each neighbour, and where its block starts. It is empty until the members know each other's blocks.
    neighbours: Vec<(Pe, WindowPlace)>,
}

impl WindowMemory {
    pub fn new(window: &'static Segment, status: &'static ContextStatus, allocator: Box<dyn WindowAllocator>) -> Self {
        Self(Arc::new(Shared { window, status, allocator, retired: Mutex::default() }))
    }

    /// Whether the CPU reaches the blocks of the process that has `rank`.
    pub(super) fn is_direct(&self, rank: Pe) -> bool {
        self.0.window.is_direct(rank)
    }

    /// Forgets the dropped blocks that no neighbour uses any more, and gives them for the allocator's owner to release.
    pub fn take_unused(&self) -> Vec<Range<Offset>> {
        let Shared { window, retired, .. } = &*self.0;
        let is_unused = |block: &mut RetiredBlock| {
            block.neighbours.iter().all(|pe| window.word(block.offsets.start + pe.0 * WORD_BYTES).load(Acquire) != 0)
        };
        retired.lock().extract_if(.., is_unused).map(|block| block.offsets).collect()
    }

    /// Allocates this PE's block of `bytes`, for a team of `members`.
    pub(super) fn allocate(&self, members: &Members, bytes: usize) -> Result<OwnBlock> {
        let Shared { window, allocator, .. } = &*self.0;
        self.take_unused().into_iter().for_each(|block| allocator.release(block));
        let head_bytes = (members.n_pes * WORD_BYTES).next_multiple_of(HEAD_ALIGNMENT);
        let offsets = allocator.allocate(bytes.saturating_add(head_bytes))?;
        for pe in members.all() {
            window.word(offsets.start + pe.0 * WORD_BYTES).store(0, Relaxed);
        }
        Ok(OwnBlock { memory: self.clone(), offsets, head_bytes, my_pe: members.my_pe, neighbours: Vec::new() })
    }
}

impl OwnBlock {
    /// What the other members must be told.
    pub fn offset(&self) -> Offset {
        self.offsets.start
    }

    /// The address of the bytes that were asked for.
    pub fn address(&self) -> usize {
        self.memory.0.window.own_address(self.offsets.start + self.head_bytes)
    }

    /// `offset_of` tells each member's [`offset`](Self::offset). Each of the `neighbours` must name this PE as one of its own.
    pub fn into_block(mut self, members: &Members, offset_of: impl Fn(Pe) -> Offset, neighbours: &[Pe]) -> TeamBlock {
        let place = |pe, skipped: usize| WindowPlace { rank: members.rank_of(pe), offset: offset_of(pe) + skipped };
        self.neighbours = neighbours.iter().map(|&pe| (pe, place(pe, 0))).collect();
        let places = members.all().map(|pe| place(pe, self.head_bytes)).collect();
        TeamBlock::new(Layout::PerMember { window: self.memory.0.window, places }, self)
    }
}

impl Drop for OwnBlock {
    fn drop(&mut self) {
        let Shared { window, status, retired, .. } = &*self.memory.0;
        if !status.is_open() {
            return;
        }
        for (_, WindowPlace { rank, offset }) in &self.neighbours {
            // If this thread may not use the library, the neighbour keeps its block until the finalize.
            let _ = window.post(*rank, *offset + self.my_pe.0 * WORD_BYTES, &[1]);
        }
        let neighbours = self.neighbours.iter().map(|&(pe, _)| pe).collect();
        retired.lock().push(RetiredBlock { offsets: self.offsets.clone(), neighbours });
    }
}

/// Staging memory with a block in the window for each commit.
pub(super) struct WindowStaging {
    pub memory: WindowMemory,
    pub members: Members,
}

impl StagingMemory for WindowStaging {
    fn is_direct(&self, pe: Pe) -> bool {
        self.memory.is_direct(self.members.rank_of(pe))
    }

    fn allocate(&self, coordinator: &mut Coordinator, bytes: usize, neighbours: &[Pe]) -> Result<TeamBlock> {
        let own = coordinator.all_succeed(self.memory.allocate(&self.members, bytes))?;
        let offsets = coordinator.all_gather(own.offset().to_word());
        Ok(own.into_block(&self.members, |pe| Offset::from_word(offsets[pe.0]), neighbours))
    }
}
