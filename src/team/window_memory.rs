//! Blocks in a window of the job that a PE allocates alone: for a team that spans several nodes where the library has no messages,
//! and for [an exchange that grows](super::link_memory).
//!
//! Only the team's members take part, so each allocates its block alone, and they tell each other where. A block starts with a word
//! for each member. A neighbour sets its word when it has dropped the block, and the owner reuses the memory once all have.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::block::{Layout, RemoteAddress, TeamBlock};
use super::coordinator::Coordinator;
use super::members::Members;
use super::staging::StagingMemory;
use super::status::ContextStatus;
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::base::size::WORD_BYTES;
use crate::sys::locks::Mutex;
use crate::transport::Segment;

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
    /// The indices of the words at its start that must be set.
    awaited_words: Vec<usize>,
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
    neighbours: Vec<(Pe, RemoteAddress)>,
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
            block
                .awaited_words
                .iter()
                .all(|index| window.word(block.offsets.start + index * WORD_BYTES).load(Acquire) != 0)
        };
        retired.lock().extract_if(.., is_unused).map(|block| block.offsets).collect()
    }

    /// Allocates a block of `bytes`, whose first `words` are zeros.
    fn allocate_with_head(&self, words: usize, bytes: usize) -> Result<Range<Offset>> {
        let Shared { window, allocator, .. } = &*self.0;
        self.take_unused().into_iter().for_each(|block| allocator.release(block));
        let offsets = allocator.allocate(bytes)?;
        for index in 0..words {
            window.word(offsets.start + index * WORD_BYTES).store(0, Relaxed);
        }
        Ok(offsets)
    }

    /// Allocates this PE's block of `bytes`, for a team of `members`.
    pub(super) fn allocate(&self, members: &Members, bytes: usize) -> Result<OwnBlock> {
        let head_bytes = (members.n_pes * WORD_BYTES).next_multiple_of(HEAD_ALIGNMENT);
        let offsets = self.allocate_with_head(members.n_pes, bytes.saturating_add(head_bytes))?;
        Ok(OwnBlock { memory: self.clone(), offsets, head_bytes, my_pe: members.my_pe, neighbours: Vec::new() })
    }

    /// Allocates a block of `bytes`, whose first word is for [`finish_reading`](Self::finish_reading).
    pub(super) fn allocate_for_one_reader(&self, bytes: usize) -> Result<SingleReaderBlock> {
        Ok(SingleReaderBlock { memory: self.clone(), offsets: self.allocate_with_head(1, bytes)?, is_offered: false })
    }

    pub(super) fn direct_address(&self, rank: Pe, offset: Offset) -> Option<usize> {
        self.0.window.direct_address(rank, offset)
    }

    /// Tells `rank` that this PE is done with a block of its, by the word at `offset`.
    pub(super) fn finish_reading(&self, rank: Pe, offset: Offset) {
        if self.0.status.is_open() {
            // If this thread may not use the library, the owner keeps its block until the finalize.
            let _ = self.0.window.post(rank, offset, &[1]);
        }
    }

    fn retire(&self, offsets: Range<Offset>, awaited_words: Vec<usize>) {
        if self.0.status.is_open() {
            self.0.retired.lock().push(RetiredBlock { offsets, awaited_words });
        }
    }
}

/// A block of this PE's that at most one other PE reads.
pub(super) struct SingleReaderBlock {
    memory: WindowMemory,
    offsets: Range<Offset>,
    is_offered: bool,
}

impl SingleReaderBlock {
    pub fn address(&self) -> usize {
        self.memory.0.window.own_address(self.offsets.start)
    }

    /// Gives what the reader must be told. From now on, the block is reused only after the reader has finished with it.
    pub fn offer(&mut self) -> Offset {
        self.is_offered = true;
        self.offsets.start
    }
}

impl Drop for SingleReaderBlock {
    fn drop(&mut self) {
        self.memory.retire(self.offsets.clone(), if self.is_offered { vec![0] } else { Vec::new() });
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
        let place = |pe, skipped: usize| RemoteAddress { rank: members.rank_of(pe), offset: offset_of(pe) + skipped };
        self.neighbours = neighbours.iter().map(|&pe| (pe, place(pe, 0))).collect();
        let places = members.all().map(|pe| place(pe, self.head_bytes)).collect();
        TeamBlock::new(Layout::PerMember { window: self.memory.0.window, places }, self)
    }
}

impl Drop for OwnBlock {
    fn drop(&mut self) {
        for (_, RemoteAddress { rank, offset }) in &self.neighbours {
            self.memory.finish_reading(*rank, *offset + self.my_pe.0 * WORD_BYTES);
        }
        self.memory.retire(self.offsets.clone(), self.neighbours.iter().map(|&(pe, _)| pe.0).collect());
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
