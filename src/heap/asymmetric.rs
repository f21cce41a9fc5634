//! Asymmetric buffers, which a PE takes from the top of its own window.

use std::num::NonZeroU32;
use std::ops::Range;

use super::allocate::Wanted;
use super::state::Heap;
use super::trace::Event;
use crate::agreement::{HeapBlock, NO_SLOT, block_length};
use crate::base::ids::{DeviceId, Memory};
use crate::base::range::Loft;
use crate::directory::{self, Arena, Holder, Provenance, Record, Share};
use crate::transport::Segment;

impl Heap {
    /// Gives `place` the address of each of `wanted` that there is room for, with what came with it. It involves no other PE,
    /// and works on any thread.
    #[inline(always)]
    pub fn allocate_asymmetric<T>(
        &self,
        (memory, device): (Memory, Option<DeviceId>),
        holder: Holder,
        wanted: impl IntoIterator<Item = (Wanted, T)>,
        mut place: impl FnMut(&Wanted, T),
    ) -> Result<(), Provenance> {
        let window = match memory {
            Memory::Host => self.routes.on_host(),
            Memory::Gpu(ordinal) => self.gpu_window(ordinal).unwrap_or(None),
        };
        let window = window.ok_or(Provenance::NoWindow)?;
        if let Some(device) = device.filter(|_| self.first_device.get().is_none()) {
            self.first_device.get_or_init(|| device);
            directory::forget_look_ups();
        }
        let mut upper = self.upper.lock();
        if !self.is_running() {
            return Err(Provenance::NoAllocator);
        }
        if !upper.loft.fit_under(window.bytes() as u64) {
            return Err(Provenance::NoWindow);
        }
        let mut result = Ok(());
        for (mut wanted, with) in wanted {
            let (bytes, length) = (wanted.extent.bytes as usize, block_length(wanted.extent.bytes, wanted.extent.lead));
            let Some(offset) = self.take_block(&mut upper.loft, window, length) else {
                result = Err(Provenance::NoRoom);
                continue;
            };
            upper.generation += 1;
            wanted.address = window.base() + (offset + wanted.extent.lead) as usize;
            let share = Share {
                block: HeapBlock { offset, length, slot: NO_SLOT },
                least_bytes: 0,
                most_bytes: bytes,
                generation: upper.generation,
                lodgers: 0,
                ticket: None,
                arena: Arena::Asymmetric,
                is_doubtful: false,
            };
            self.trace.instant(|| Event::Allocated((&wanted.record(device, holder, share)).into()));
            directory::insert([wanted.record(device, holder, share)]);
            place(&wanted, with);
        }
        result
    }

    pub fn allocate_one_asymmetric(
        &self,
        place: (Memory, Option<DeviceId>),
        holder: Holder,
        wanted: Wanted,
    ) -> Result<Record, Provenance> {
        let mut address = 0;
        self.allocate_asymmetric(place, holder, [(wanted, ())], |wanted, ()| address = wanted.address)?;
        Ok(directory::record_at(address).expect("the buffer was just allocated"))
    }

    #[inline(always)]
    fn take_block(&self, loft: &mut Loft, window: &Segment, length: u64) -> Option<u64> {
        let offset = loft.allocate(length).or_else(|| {
            self.release_blocks(loft, self.tickets.reclaim(false));
            loft.allocate(length)
        })?;
        let commit = || self.commit(window, offset..offset + length);
        if !commit() && !(loft.empty_all(|free| self.empty(free)), commit()).1 {
            self.empty(offset..offset + length);
            self.release_blocks(loft, Some(offset..offset + length));
            return None;
        }
        Some(offset)
    }

    #[inline(always)]
    pub(super) fn release_blocks(&self, loft: &mut Loft, blocks: impl IntoIterator<Item = Range<u64>>) {
        blocks.into_iter().for_each(|block| loft.release(block, |free| self.empty(free)));
    }

    /// Finishes the free of a buffer that is asymmetric or has a ticket. With no `block`, its memory is not to be used again.
    #[inline(always)]
    pub(super) fn retire(&self, block: Option<HeapBlock>, ticket: Option<NonZeroU32>, is_asymmetric: bool) {
        match ticket {
            None => self.release_blocks(&mut self.upper.lock().loft, block.map(HeapBlock::offsets)),
            Some(ticket) => self.end_ticket(block, ticket, is_asymmetric),
        }
    }
}
