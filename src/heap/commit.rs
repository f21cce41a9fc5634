//! What turns the blocks that a sync round has just placed into usable memory. Every step here is collective, and so fails on
//! all PEs or on none.

use std::fmt::Display;
use std::ops::Range;

use super::allocator::SymmetricAllocator;
use super::registry::{Arena, HeapEntry, Owner};
use super::request::{BufferRequest, MemorySpace};
use super::symmetric::{HeapBlock, Placed, SIGNALS_START};
use crate::base::address::{ByteRange, DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::Memory;
use crate::base::size::Size;
use crate::diag::trace::Event;
use crate::transport::Segment;

impl SymmetricAllocator<'_> {
    /// The blocks that the latest round has placed. They lie side by side.
    #[inline]
    pub fn placed(&self) -> &[Placed] {
        &self.part.arena.placed
    }

    /// Whether any PE will copy data into its blocks.
    pub fn any_copies_in(&self) -> bool {
        self.part.arena.pairing.copies_in
    }

    #[inline]
    fn placed_offsets(&self) -> Range<Offset> {
        let placed = self.placed();
        placed[0].block.offset..placed[placed.len() - 1].block.offsets().end
    }

    /// Makes the blocks usable in `window`, as the buffers of `requests`.
    #[inline]
    pub fn commit_buffers(&mut self, window: &Segment, requests: &[BufferRequest]) -> Result<()> {
        self.raise_watermark(window.end(), requests[0].label)?;
        if window.memory() != Memory::Host {
            return Ok(());
        }
        self.commit_on_host(window, self.placed_offsets(), requests[0].label)
    }

    /// Makes the one block usable in `window`, which is host memory, with no buffer in it. `name` is for errors.
    pub fn commit_bare_block(&mut self, window: &Segment, name: &dyn Display) -> Result<()> {
        self.raise_watermark(window.end(), name)?;
        self.commit_on_host(window, self.placed_offsets(), name)?;
        self.heap.usage.lock().count_block(self.placed()[0].block);
        Ok(())
    }

    /// Where a block of the arena for signals starts in the control window.
    pub fn offset_in_control_window(&self, block: HeapBlock) -> Offset {
        self.heap.signals_offset + (block.offset - SIGNALS_START)
    }

    /// Makes the one block usable in the control window, and gives its offset there.
    pub fn commit_in_control_window(&mut self, name: &dyn Display) -> Result<Offset> {
        let block = self.placed()[0].block;
        let offset = self.offset_in_control_window(block);
        self.commit_on_host(self.heap.segments.control, offset.spanning(block.length), name)?;
        Ok(offset)
    }

    /// Makes the one block usable as signals, and zeroes it. No PE returns, and so sends a signal, before all have. Gives the
    /// address of the block.
    pub fn commit_signals(&mut self, name: &dyn Display) -> Result<DeviceAddress> {
        let window = self.heap.segments.control;
        let block = self.placed()[0].block;
        let offset = self.commit_in_control_window(name)?;
        // SAFETY: the block lies in the control window, and is new, so nobody else uses it.
        unsafe { std::ptr::write_bytes(window.own_address(offset) as *mut u8, 0, block.length) };
        self.coordinator.barrier();
        Ok(window.base() + offset)
    }

    /// Frees the blocks, after a step above has failed.
    pub fn abandon(&mut self) {
        let arena = &mut self.part.arena;
        arena.changes.freed.extend(arena.placed.iter().map(|placed| placed.block));
    }

    /// Gives the first of `requests` their addresses, and enters them in the registry. Says how many. The first block is at `start`.
    #[inline]
    pub fn register(
        &mut self,
        start: DeviceAddress,
        space: MemorySpace,
        owner: Owner,
        requests: &mut [BufferRequest],
    ) -> usize {
        let (arena, device) = match space {
            MemorySpace::Heap(memory) => (Arena::Symmetric, memory.device),
            MemorySpace::Signals => (Arena::Signals, None),
        };
        let first_offset = self.placed()[0].block.offset;
        let mut usage = self.heap.usage.lock();
        self.heap.registry.insert(requests.iter_mut().zip(self.placed()).map(|(request, placed)| {
            request.address = start + (placed.block.offset - first_offset) + placed.lead;
            let entry = HeapEntry {
                block: placed.block,
                least_bytes: placed.least_bytes as usize,
                most_bytes: placed.most_bytes as usize,
                serial: usage.latest_serial + 1,
                nested_blocks: 0,
                handle_slot: None,
                is_doubtful: false,
                arena,
            };
            usage.count_buffer(request.label, &entry);
            let record = request.record(device, owner, entry);
            self.heap.trace.instant(|| Event::Allocated(record.traced()));
            record
        }));
        let count = self.placed().len();
        if let Some(reason) = self.part.arena.pairing.doubt.take() {
            self.heap.registry.doubt(requests[..count].iter().map(|request| request.address), &reason);
        }
        count
    }

    /// Makes sure that the blocks lie below the watermark, in a window that ends at `window_end`.
    #[inline]
    fn raise_watermark(&mut self, window_end: Offset, name: &dyn Display) -> Result<()> {
        let blocks = self.placed_offsets();
        if blocks.end <= self.part.watermark.offset().min(window_end) {
            return Ok(());
        }
        let capacity = self.heap.capacity_in(window_end);
        let limit = Offset::new(capacity.bytes as usize);
        let Err(obstacle) = self.part.watermark.raise(self.coordinator, &self.heap.asymmetric, blocks.end, limit)
        else {
            return Ok(());
        };
        let buffer = if obstacle.offset < limit {
            format!("{name} beside the asymmetric buffers of {}", obstacle.pe)
        } else {
            name.to_string()
        };
        let full = Error::HeapFull {
            buffer,
            bytes: self.placed().iter().map(|placed| placed.most_bytes).sum(),
            largest_free: (blocks.start..obstacle.offset).len() as u64,
            capacity: capacity.bytes,
            needed: blocks.end.get() as u64,
            cure: None,
        };
        Err(self.with_cure(full, capacity.limit))
    }

    #[inline]
    fn commit_on_host(&mut self, window: &Segment, offsets: Range<Offset>, name: &dyn Display) -> Result<()> {
        let backing = self.heap.backing;
        if !backing.may_run_out {
            return Ok(());
        }
        let own_result = backing.commit(window, offsets.clone()).then_some(()).ok_or_else(|| {
            Error::OutOfMemory(format!(
                "can't allocate {name}: the system has no {} of shared memory left. Map less, or run fewer PEs on a node.",
                Size(offsets.len() as u64)
            ))
        });
        let result = self.coordinator.all_succeed(own_result);
        if result.is_err() && self.placed()[0].block.offset < SIGNALS_START {
            backing.decommit(offsets);
        }
        result
    }
}
