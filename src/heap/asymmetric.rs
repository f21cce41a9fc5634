//! The asymmetric arena: the top of a PE's window, from which it takes blocks with no other PE, and on any thread.

use std::ops::Range;

use super::backing::Backing;
use super::registry::{Arena, HeapEntry, Provenance};
use super::request::BufferRequest;
use super::symmetric::{HeapBlock, NO_SLOT, block_length};
use super::usage::BufferCounts;
use crate::base::address::Offset;
use crate::base::range::TopDownAllocator;
use crate::sys::locks::{Mutex, MutexGuard};
use crate::transport::Segment;

/// The serial numbers of asymmetric buffers count from here, so that none equals a symmetric buffer's.
const FIRST_SERIAL: u64 = 1 << 63;

/// Gives the blocks whose reuse was put off because a peer might be using them, and that no peer uses any more.
pub type Reclaim = Box<dyn Fn() -> Vec<Range<Offset>> + Send + Sync>;

pub struct AsymmetricArena {
    backing: Backing,
    reclaim: Reclaim,
    /// Whoever holds this lock may then take the registry's.
    state: Mutex<State>,
}

struct State {
    blocks: TopDownAllocator,
    latest_serial: u64,
    is_closed: bool,
    buffers: BufferCounts,
}

/// The arena, locked for the allocations of one construct.
pub(super) struct Allocating<'a> {
    arena: &'a AsymmetricArena,
    window: &'a Segment,
    state: MutexGuard<'a, State>,
}

impl AsymmetricArena {
    /// An arena from `floor` up to `ceiling`.
    pub(super) fn new(floor: Offset, ceiling: Offset, backing: Backing, reclaim: Reclaim) -> Self {
        let mut blocks = TopDownAllocator::new(ceiling);
        blocks.move_floor(floor);
        Self {
            backing,
            reclaim,
            state: Mutex::new(State {
                blocks,
                latest_serial: FIRST_SERIAL,
                is_closed: false,
                buffers: BufferCounts::default(),
            }),
        }
    }

    /// Locks the arena, to allocate in `window`. The error says why the buffers must be local instead.
    #[inline(always)]
    pub(super) fn begin<'a>(&'a self, window: &'a Segment) -> Result<Allocating<'a>, Provenance> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Provenance::Finalized);
        }
        if !state.blocks.fit_under(window.end()) {
            return Err(Provenance::NoWindow);
        }
        Ok(Allocating { arena: self, window, state })
    }

    /// Allocates a block of `window` that holds no buffer. The error says why there is none.
    pub fn allocate_bare_block(&self, window: &Segment, bytes: usize) -> Result<Range<Offset>, Provenance> {
        let length = block_length(bytes as u64, 0);
        self.begin(window)?.take_block(length).map(|offset| offset..offset + length)
    }

    /// Frees blocks.
    #[inline(always)]
    pub fn release(&self, blocks: impl IntoIterator<Item = Range<Offset>>) {
        self.release_locked(&mut self.state.lock(), blocks);
    }

    #[inline(always)]
    fn release_locked(&self, state: &mut State, blocks: impl IntoIterator<Item = Range<Offset>>) {
        for block in blocks {
            state.blocks.release(block, |free| self.backing.decommit(free));
        }
    }

    /// Raises the floor towards `wanted`, as far as the live blocks let it. Gives the floor.
    pub(super) fn raise_floor(&self, wanted: Offset) -> Offset {
        self.release((self.reclaim)());
        let blocks = &mut self.state.lock().blocks;
        blocks.move_floor(wanted.max(blocks.floor()));
        blocks.floor()
    }

    /// Moves the floor to an offset that no block lies below.
    pub(super) fn set_floor(&self, offset: Offset) {
        self.state.lock().blocks.move_floor(offset);
    }

    /// Calls `work` with the offset of the lowest block. No block is allocated meanwhile.
    pub fn with_lowest_block(&self, work: impl FnOnce(Offset)) {
        let state = self.state.lock();
        work(state.blocks.lowest_block());
    }

    /// The greatest distance from the top of the window that a block has reached.
    pub fn high_water(&self) -> usize {
        self.state.lock().blocks.high_water
    }

    pub fn buffers(&self) -> BufferCounts {
        self.state.lock().buffers.clone()
    }

    /// Waits for the allocations that are under way, and refuses all later ones.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
    }
}

impl Allocating<'_> {
    /// Gives `request` its address, and tells its place in the heap.
    #[inline(always)]
    pub(super) fn allocate(&mut self, request: &mut BufferRequest) -> Result<HeapEntry, Provenance> {
        let length = block_length(request.block.bytes, request.block.lead);
        let offset = self.take_block(length)?;
        self.state.latest_serial += 1;
        self.state.buffers.count(request.label, request.block.bytes as usize);
        request.address = self.window.base() + offset + request.block.lead;
        Ok(HeapEntry {
            block: HeapBlock { offset, length, slot: NO_SLOT },
            least_bytes: 0,
            most_bytes: request.block.bytes as usize,
            serial: self.state.latest_serial,
            nested_blocks: 0,
            handle_slot: None,
            arena: Arena::Asymmetric,
            is_doubtful: false,
        })
    }

    #[inline(always)]
    fn take_block(&mut self, length: usize) -> Result<Offset, Provenance> {
        let mut offset = self.state.blocks.allocate(length);
        if offset.is_none() {
            self.arena.release_locked(&mut self.state, (self.arena.reclaim)());
            offset = self.state.blocks.allocate(length);
        }
        let offset = offset.ok_or(Provenance::NoRoom)?;
        let block = offset..offset + length;
        if !self.arena.backing.commit(self.window, block.clone()) {
            self.commit_again(block)?;
        }
        Ok(offset)
    }

    /// Makes room for a new block whose memory could not be committed, and tries once more. If that fails too, it frees the block.
    #[cold]
    fn commit_again(&mut self, block: Range<Offset>) -> Result<(), Provenance> {
        let backing = self.arena.backing;
        self.state.blocks.decommit_free_ranges(|free| backing.decommit(free));
        if backing.commit(self.window, block.clone()) {
            return Ok(());
        }
        backing.decommit(block.clone());
        self.arena.release_locked(&mut self.state, [block]);
        Err(Provenance::NoSystemMemory)
    }
}
