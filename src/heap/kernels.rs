//! What kernels need to communicate: a chart of the symmetric buffers, and signals.

use std::ops::Range;

use super::allocate::Place;
use super::board::Board;
use super::chart::{Chart, Row, Way};
use super::state::{Charted, Heap, Kernels};
use crate::agreement::NO_SLOT;
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::device::{Location, Scratch};
use crate::diag::label::Label;
use crate::directory::{self, Arena, Holder, Record};
use crate::transport::{Completion, Direction, Rows, Segment, Transfer};

/// What a kernel needs to communicate: C's `symmap_peers`. It is plain data, for this PE's kernels alone.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Peers {
    /// The chart's address, the board's, the latest buffer's generation, this PE, and the number of PEs.
    opaque: [u64; 8],
}

impl Heap {
    /// Charts the symmetric buffers that are new. It involves no other PE.
    pub fn peers(&self) -> Result<Peers> {
        let kernels = self.kernels_for(Place::usual(self)?)?;
        let charted = &mut *kernels.charted.lock();
        let generation = self.usage.lock().generations;
        if generation > charted.generation {
            let is_new = |record: &Record| {
                let new = charted.generation + 1..=generation;
                record.share.is_some_and(|share| share.arena == Arena::Symmetric && new.contains(&share.generation))
            };
            let records: Vec<_> = directory::read().in_heap().map(|(_, record)| *record).filter(is_new).collect();
            self.chart(charted, &records, false)?;
            charted.generation = generation;
        }
        let (chart, board) = (charted.chart.address as u64, std::ptr::from_ref(kernels.board) as u64);
        Ok(Peers { opaque: [chart, board, generation, self.my_pe.0 as u64, self.n_pes as u64, 0, 0, 0] })
    }

    /// Allocates zeroed words that every [`Peers`] holds for. Collective: an error as `bytes` reaches every PE.
    pub fn allocate_device_signals(&self, bytes: Result<usize>, label: &'static Label) -> Result<Record> {
        let place = bytes.clone().and_then(|_| Place::usual(self));
        let record = self.allocate_one(place.clone(), Holder::Program, bytes.unwrap_or(0), label)?;
        let prepare = || {
            self.zero(record.device_range())?;
            self.chart(&mut self.kernels_for(place?)?.charted.lock(), &[record], true)
        };
        // No PE returns, and so sends a signal, before all have zeroed theirs.
        let everywhere = self.all_succeed(prepare(), label);
        everywhere.map(|()| record).inspect_err(|_| drop(super::allocate::free(record.handle, Holder::Program)))
    }

    /// Fills a buffer of this PE's with zeros, in whatever window it is.
    pub fn zero(&self, addresses: Range<usize>) -> Result<()> {
        const STEP: usize = 1 << 20;
        let window = self.routes.segment_of(addresses.start).expect("the buffer is in a window");
        let zeros = vec![0u8; addresses.len().min(STEP)];
        addresses.clone().step_by(STEP).try_for_each(|start| {
            let (offset, rows) = (start - window.base(), Rows::one(STEP.min(addresses.end - start)));
            let (direction, local, completion) = (Direction::Put, zeros.as_ptr() as usize, Completion::Blocking);
            // SAFETY: the rows lie in the buffer, and in `zeros`.
            unsafe { window.transfer(Transfer { direction, pe: self.my_pe, offset, local, rows, completion }) }
        })
    }

    fn kernels_for(&self, place: Place) -> Result<&Kernels> {
        let Place::Heap(memory, _) = place else { unreachable!("kernels don't reach the host's signals") };
        let kernels = match self.kernels.get() {
            Some(kernels) => kernels,
            None => {
                let charted = Charted { chart: Chart::new(memory, self.n_pes)?, generation: 0, refusal: None }.into();
                let (board, (has_untold, culprit)) = (Board::new(memory)?, Default::default());
                if let Memory::Gpu(ordinal) = memory {
                    // The host's signals pass through such a block. To get the first, the driver may wait for a kernel.
                    Scratch::new(ordinal, Location::Pinned, size_of::<u64>())?;
                }
                self.kernels.get_or_init(|| Kernels { memory, board, charted, has_untold, culprit })
            }
        };
        if kernels.memory == memory {
            return Ok(kernels);
        }
        Err(Error::Offload(format!(
            "symmap_get_peers() was first called with {} as the default device, and now it would be for {memory}. Call \
             omp_set_default_device() before it, or make the maps first.",
            kernels.memory
        )))
    }

    fn way_to(&self, window: &Segment, pe: Pe) -> Option<Way> {
        let shift = window.peer_address(pe, 0)?.wrapping_sub(window.base());
        let has_atomics = match window.memory() {
            #[cfg(feature = "cuda")]
            Memory::Gpu(ordinal) => self.has_gpu_atomics(ordinal, pe),
            _ => true,
        };
        Some(Way { shift, has_atomics })
    }

    fn chart(&self, Charted { chart, .. }: &mut Charted, records: &[Record], is_for_all: bool) -> Result<()> {
        let Some(window) = self.bound() else { return Ok(()) };
        if chart.ways[self.my_pe.0].is_none() {
            chart.begin((0..self.n_pes).map(|pe| self.way_to(window, Pe(pe))).collect())?;
        }
        let near: Vec<_> = (0..self.n_pes).filter(|&pe| chart.ways[pe].is_some()).map(Pe).collect();
        let row = |&Record { address, bytes, share, .. }: &Record| {
            let share = share.expect("the buffer is symmetric");
            let size_on = |&pe| match share.block.slot {
                _ if share.is_doubtful && pe != self.my_pe => Ok(0),
                NO_SLOT => Ok(bytes as u64),
                slot => self.size_in_slot(slot, pe).map(|size| size as u64),
            };
            let end = window.base() + (share.block.offset + share.block.length) as usize;
            let sizes = near.iter().map(size_on).collect::<Result<_>>()?;
            Ok(Row { address, end, generation: share.generation, is_for_all, sizes })
        };
        chart.add(records.iter().map(row).collect::<Result<_>>()?)
    }

    /// Tells kernels that a symmetric buffer is gone.
    #[inline(always)]
    pub(super) fn strike_from_chart(&self, address: usize, generation: u64) {
        if let Some(kernels) = self.kernels.get().filter(|_| self.is_running()) {
            // A GPU that fails here runs no further kernel.
            let _ = kernels.charted.lock().chart.strike(address, generation);
        }
    }

    /// Puts every PE out of the kernels' reach, for the finalize.
    pub(super) fn close_chart(&self) {
        // As above.
        self.kernels.get().map(|kernels| kernels.charted.lock().chart.close());
    }
}
