//! The two buffers into which a PE packs for one neighbour, in even and in odd steps.
//!
//! At first they are those in the [`LinkBlock`], which hold one array. For a start with more arrays than they hold, the sender
//! allocates larger ones alone, and says so in that step's stamp. The neighbour may then still be reading the old ones, which
//! [their memory](crate::team::OwnLinkMemory) allows for.

use std::sync::Arc;

use super::link_block::{BufferLayout, BufferRelocation, LINE_PAIR, LinkBlock};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device::{Gpu, PageLock};
use crate::team::{OwnLinkMemory, PeerLinkMemory, Team};

/// Where the parts of the two buffers start. Those of an inter-node neighbour are offsets in its window.
#[derive(Clone, Copy)]
pub struct BufferPair {
    offsets: [usize; 2],
    data: [usize; 2],
}

impl BufferPair {
    fn at(starts: [usize; 2], layout: BufferLayout, arrays: usize) -> Self {
        Self { offsets: starts, data: starts.map(|start| start + layout.data_offset(arrays)) }
    }

    fn in_block(block_start: usize, block: LinkBlock) -> Self {
        Self::at([0, 1].map(|step| block_start + block.buffer(step)), block.buffer, 1)
    }

    fn distance(layout: BufferLayout, arrays: usize) -> usize {
        layout.bytes(arrays).next_multiple_of(LINE_PAIR)
    }

    fn side_by_side(start: usize, layout: BufferLayout, arrays: usize) -> Self {
        Self::at([start, start + Self::distance(layout, arrays)], layout, arrays)
    }

    /// Where the word for the array with this `index` is in `step`.
    #[inline(always)]
    pub fn offset_word(&self, step: u64, index: usize) -> usize {
        self.offsets[step as usize % 2] + index * size_of::<u64>()
    }

    /// Where the exports of `step` start, if that has so many `arrays`.
    pub fn exports(&self, step: u64, arrays: usize) -> usize {
        self.offset_word(step, arrays)
    }

    /// Where the packed data of `step` starts.
    #[inline(always)]
    pub fn data(&self, step: u64) -> usize {
        self.data[step as usize % 2]
    }
}

/// Memory that the buffers have moved to, or will.
struct MovedBuffers {
    /// It comes first, and so is dropped first.
    lock: Option<PageLock>,
    has_tried_lock: bool,
    memory: OwnLinkMemory,
}

/// This PE's buffers.
pub struct SendBuffers {
    pub pair: BufferPair,
    team: Arc<Team>,
    reader: Pe,
    block_address: usize,
    block: LinkBlock,
    /// How many arrays the next step has room for.
    capacity: usize,
    /// The memory of `pair`, once that has moved.
    current: Option<MovedBuffers>,
    /// The memory that the next step moves to.
    next: Option<MovedBuffers>,
}

impl SendBuffers {
    pub fn new(team: Arc<Team>, reader: Pe, block_address: usize, block: LinkBlock) -> Self {
        let pair = BufferPair::in_block(block_address, block);
        Self { pair, team, reader, block_address, block, capacity: 1, current: None, next: None }
    }

    pub fn team(&self) -> &Arc<Team> {
        &self.team
    }

    /// As [`Link::reserve`](super::link::Link::reserve).
    pub fn reserve(&mut self, arrays: usize) -> Result<()> {
        if self.block.buffer.bytes(arrays) > self.block.buffer.bytes(self.capacity) {
            let bytes = 2 * BufferPair::distance(self.block.buffer, arrays);
            self.next = Some(MovedBuffers {
                lock: None,
                has_tried_lock: false,
                memory: OwnLinkMemory::allocate(&self.team, self.reader, bytes)?,
            });
            self.capacity = arrays;
        }
        Ok(())
    }

    /// Lets `gpu` write the buffers of the next step, if they are outside the block, and the driver allows it.
    pub fn page_lock(&mut self, gpu: Gpu) {
        if let Some(moved) = self.next.as_mut().or(self.current.as_mut()).filter(|moved| !moved.has_tried_lock) {
            moved.lock = PageLock::new(gpu, moved.memory.addresses());
            moved.has_tried_lock = true;
        }
    }

    /// The page lock of the next step's buffers, if they have one. That of the block is `in_block`.
    pub fn lock<'a>(&'a self, in_block: &'a PageLock) -> Option<&'a PageLock> {
        self.next.as_ref().or(self.current.as_ref()).map_or(Some(in_block), |moved| moved.lock.as_ref())
    }

    /// Moves to the memory that has been reserved since the last step, if there is any, and says whether there was.
    #[inline(always)]
    pub fn begin_step(&mut self, step: u64) -> bool {
        let moves = self.next.is_some();
        if moves {
            self.move_to_next(step);
        }
        moves
    }

    #[cold]
    fn move_to_next(&mut self, step: u64) {
        let memory = &mut self.current.insert(self.next.take().expect("the caller has seen it")).memory;
        self.pair = BufferPair::side_by_side(memory.address(), self.block.buffer, self.capacity);
        let notice = BufferRelocation { arrays: self.capacity as u64, memory: memory.offer() };
        // SAFETY: the place is in this PE's block. The neighbour has finished the step before the last, which used it too.
        unsafe { ((self.block_address + self.block.move_of(step)) as *mut BufferRelocation).write(notice) };
    }
}

/// The neighbour's buffers.
pub struct PeerBuffers {
    pub pair: BufferPair,
    team: Arc<Team>,
    owner: Pe,
    layout: BufferLayout,
    /// The memory of `pair`, once that has moved.
    memory: Option<PeerLinkMemory>,
}

impl PeerBuffers {
    pub fn new(team: Arc<Team>, owner: Pe, block_start: usize, block: LinkBlock) -> Self {
        Self { pair: BufferPair::in_block(block_start, block), team, owner, layout: block.buffer, memory: None }
    }

    /// Follows the buffers to their new place, and gives up the old one. Call it once for each move.
    #[cold]
    pub fn follow(&mut self, BufferRelocation { arrays, memory }: BufferRelocation) -> Result<()> {
        let memory = self.memory.insert(PeerLinkMemory::open(&self.team, self.owner, memory)?);
        self.pair = BufferPair::side_by_side(memory.start(), self.layout, arrays as usize);
        Ok(())
    }
}
