//! The frontier between the symmetric part of the window and the asymmetric one, and the pages behind both.
//!
//! The agreement places blocks as if it had the whole window. The frontier is the same on every PE, and moves only in
//! meetings, in large steps. So most allocations lie below it and cost no message more.

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::mailboxes::Mailboxes;
use super::state::Heap;
use crate::agreement::{ALIGNMENT, Agreement, SIGNALS_START};
use crate::base::error::{Error, Result};
use crate::base::ids::Memory;
use crate::base::range::{KEPT_BYTES, SHORTEST_IDLE};
use crate::base::size::Size;
use crate::sys::pages;
use crate::transport::Segment;
use crate::transport::capacity::Limit;

/// The symmetric part never has less, so that asymmetric buffers leave room for exchanges.
pub(super) fn step(capacity: u64) -> u64 {
    (capacity / 16).clamp(1, 32 << 20).next_multiple_of(ALIGNMENT)
}

impl Heap {
    /// Makes sure that every PE has the blocks just placed in `window`, of which the first is `name`'s. Collective.
    #[inline]
    pub(super) fn claim(
        &self,
        agreement: &mut Agreement<Mailboxes>,
        window: &Segment,
        name: &dyn Display,
    ) -> Result<()> {
        let blocks = self.claim_offsets(agreement, window.bytes() as u64, name)?;
        if window.memory() == Memory::Host { self.commit_everywhere(agreement, window, blocks, name) } else { Ok(()) }
    }

    /// As [`claim`](Self::claim), for a window of so many `bytes`, but it takes no memory. Gives the blocks' offsets.
    #[inline]
    pub(super) fn claim_offsets(
        &self,
        agreement: &mut Agreement<Mailboxes>,
        bytes: u64,
        name: &dyn Display,
    ) -> Result<Range<u64>> {
        let (first, last) = (agreement.placed[0].block, agreement.placed[agreement.placed.len() - 1].block);
        let blocks = first.offset..last.offset + last.length;
        if blocks.end > self.frontier.load(Relaxed).min(bytes) {
            self.advance(agreement, self.room.bytes.min(bytes), blocks.clone(), name)?;
        }
        Ok(blocks)
    }

    #[cold]
    fn advance(
        &self,
        agreement: &mut Agreement<Mailboxes>,
        capacity: u64,
        blocks: Range<u64>,
        name: &dyn Display,
    ) -> Result<()> {
        self.reclaim(false);
        let loft_floor = {
            let loft = &mut self.upper.lock().loft;
            loft.move_floor(blocks.end.next_multiple_of(step(self.room.bytes)).min(capacity).max(loft.floor()));
            loft.floor()
        };
        let [floors] = agreement.group.spreads([loft_floor.min(capacity)])?;
        let fits = floors.low.0 >= blocks.end;
        self.move_frontier(if fits { floors.low.0 } else { self.frontier.load(Relaxed) });
        if fits {
            return Ok(());
        }
        let beside = match floors.low {
            (floor, pe) if floor < capacity => format!(" beside the asymmetric buffers of {pe}"),
            _ => String::new(),
        };
        let full = Error::HeapFull {
            buffer: format!("{name}{beside}"),
            bytes: agreement.placed.iter().map(|placed| placed.most_bytes).sum(),
            largest_free: floors.low.0.saturating_sub(blocks.start),
            capacity,
            needed: blocks.end,
            cure: None,
        };
        Err(self.with_cure(agreement, full, self.bound_of(capacity)))
    }

    /// What keeps a window of so many `bytes` from being larger.
    pub fn bound_of(&self, bytes: u64) -> Limit {
        if bytes >= self.room.bytes { self.room.limit } else { Limit::FixedSize }
    }

    fn move_frontier(&self, offset: u64) {
        self.upper.lock().loft.move_floor(offset);
        self.frontier.store(offset, Relaxed);
    }

    /// Completes an error of the agreement's, which knows neither the asymmetric buffers nor what limits the heap. Collective.
    #[cold]
    pub(super) fn with_cure(&self, agreement: &mut Agreement<Mailboxes>, mut error: Error, bound: Limit) -> Error {
        if let Error::HeapFull { needed, cure, .. } = &mut error {
            let mut most = [self.upper.lock().loft.high_water];
            if let Err(error) = agreement.group.max(&mut most) {
                return error;
            }
            (*needed, *cure) = (needed.saturating_add(most[0]), Some(bound.cure()));
        }
        error
    }

    /// After a meeting that has released blocks: returns their pages, and their part of the window, if they are many. Says
    /// whether it has returned pages.
    #[inline]
    pub(super) fn tidy(&self, agreement: &mut Agreement<Mailboxes>) -> bool {
        let (frontier, capacity, step) = (self.frontier.load(Relaxed), self.room.bytes, step(self.room.bytes));
        let needed = || (capacity - agreement.heap().free_before(capacity) + 1).next_multiple_of(step);
        let wanted = if frontier > step { needed() } else { frontier };
        let recedes = wanted + step < frontier;
        // A small block may have kept a large piece of a GPU's memory, which would then lie in neither part.
        let is_due = agreement.idle.take_due() || (recedes && frontier - wanted > KEPT_BYTES);
        if is_due {
            self.empty_symmetric_part(agreement);
        }
        if recedes {
            self.move_frontier(wanted);
        }
        is_due
    }

    /// The last free range goes on to the lowest asymmetric block.
    pub(super) fn empty_symmetric_part(&self, agreement: &Agreement<Mailboxes>) {
        let (frontier, upper) = (self.frontier.load(Relaxed), self.upper.lock());
        let end = upper.loft.lowest_block().max(frontier);
        let free = agreement.heap().free_ranges(SHORTEST_IDLE).filter(|free| free.start < frontier);
        free.for_each(|free| self.empty(free.start..free.end.min(end)));
    }

    /// Gives the pages at these free offsets back to the system, unless a device may have them by their physical addresses.
    pub(super) fn empty(&self, offsets: Range<u64>) {
        if let Some(segment) = self.routes.gpu.get() {
            // SAFETY: the offsets are free, and stay so until this returns.
            unsafe { segment.window().vacate(offsets.start as usize..offsets.end as usize) };
        }
        if let Some(window) = self.routes.host.filter(|_| !self.is_pinned && !self.is_beside_gpu()) {
            // SAFETY: the offsets are free, and stay so until this returns.
            unsafe { pages::decommit(addresses(window, offsets)) };
        }
    }

    /// Takes the memory now: on a GPU, and where a first touch could find no page and end in a bus error. Says whether all is well.
    #[inline]
    pub(super) fn commit(&self, window: &Segment, offsets: Range<u64>) -> bool {
        match window.memory() {
            Memory::Host => !self.is_tight || pages::commit(addresses(window, offsets)),
            Memory::Gpu(_) => window.window().back(offsets.start as usize..offsets.end as usize).is_ok(),
        }
    }

    /// Collective.
    #[inline]
    pub(super) fn commit_everywhere(
        &self,
        agreement: &mut Agreement<Mailboxes>,
        window: &Segment,
        offsets: Range<u64>,
        name: &dyn Display,
    ) -> Result<()> {
        if !self.is_tight {
            return Ok(());
        }
        let refusal = || {
            Error::OutOfMemory(format!(
                "can't allocate {name}: the system has no {} of shared memory left. Map less, or run fewer PEs on a node.",
                Size(offsets.end - offsets.start)
            ))
        };
        let committed = self.commit(window, offsets.clone()).then_some(()).ok_or_else(refusal);
        agreement.group.all_succeed(committed).inspect_err(|_| {
            if agreement.placed[0].block.offset < SIGNALS_START {
                self.empty(offsets.clone());
            }
        })
    }
}

fn addresses(window: &Segment, offsets: Range<u64>) -> Range<usize> {
    window.base() + offsets.start as usize..window.base() + offsets.end as usize
}
