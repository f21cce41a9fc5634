//! From an address to its buffer, read as it would be inside a target region.
//!
//! Each thread remembers the directory's answers for one generation, so a repeated transfer takes no lock.

use super::explain;
use super::memo::{Known, Memo};
use super::region::{Region, Residence, Span};
use crate::directory::{self, Meaning, Provenance, What};
use crate::error::Result;
use crate::heap::{self, Heap};
use crate::ids::{DeviceId, Memory, Pe};
use crate::openmp;
use crate::placement::tasks;
use crate::range::Vacant;
use crate::report::{self, Topic};

/// No program has data below this address, so one there is a null pointer, perhaps with an index.
const LOWEST: usize = 4096;

/// The look-ups of one call.
pub struct Resolver {
    pub heap: &'static Heap,
    memo: Memo,
}

impl Resolver {
    #[inline(always)]
    pub fn new() -> Result<Self> {
        Ok(Self { memo: Memo::new(), heap: heap::running()? })
    }

    #[inline(always)]
    pub fn find(&self, address: usize) -> Result<Known> {
        self.memo.recall(address, address).map_or_else(|| self.look_up(address, 1, false), Ok)
    }

    /// The symmetric buffer that `address` names.
    #[inline(always)]
    pub fn symmetric(&self, address: usize) -> Result<Known> {
        let known = self.find(address)?;
        if known.span.is_symmetric() { Ok(known) } else { Err(explain::refusal(address, known.provenance)) }
    }

    #[inline(always)]
    pub fn remote(&self, address: usize, bytes: usize, pe: Pe) -> Result<Region> {
        let known = self.symmetric(address)?;
        if known.may_be_ambiguous {
            self.warn_if_ambiguous(address, bytes, pe, known.span.address)?;
        }
        known.span.region(self.heap, known.index_of(address), bytes, pe)
    }

    #[inline(always)]
    pub fn local(&self, address: usize, bytes: usize) -> Result<Region> {
        let recalled = self.memo.recall(address, address).filter(|known| !known.is_unannounced);
        let known = recalled.map_or_else(|| self.look_up(address, bytes, true), Ok)?;
        let (span, index) = (known.span, known.index_of(address));
        if span.segment.is_none() && known.provenance.is_none() && index.saturating_add(bytes) > span.bytes {
            return self.plain_beyond_its_gap(address, bytes);
        }
        span.region(self.heap, index, bytes, self.heap.my_pe)
    }

    /// The directory's answer, on the device whose view counts first: the heap's, or before it has one, the default.
    pub fn meaning(&self, address: usize, bytes: usize) -> Meaning {
        let device = self.heap.viewing_device().or_else(|| openmp::default_device().ok()).unwrap_or(DeviceId(0));
        directory::meaning(device, address, bytes)
    }

    #[cold]
    fn look_up(&self, address: usize, bytes: usize, is_local_side: bool) -> Result<Known> {
        if address < LOWEST {
            return Err(explain::null());
        }
        let (heap, mut known) = (self.heap, Known::VACANT);
        let Meaning { mut range, address: start, what, is_stable } = self.meaning(address, bytes);
        known.shift = start.wrapping_sub(range.start);
        match what {
            What::InHeap(record) => {
                known.span = Span::in_heap(heap, &record);
                known.provenance = record.is_asymmetric().then_some(Provenance::Asymmetric);
                if known.shift != 0 && is_local_side {
                    tasks::note_communication(range.clone(), record.label);
                }
                known.is_unannounced = known.shift != 0 && !is_local_side && tasks::are_outstanding();
                let is_watchful =
                    known.shift != 0 && heap.settings.strict && !report::has_warned(Topic::AmbiguousAddress);
                known.may_be_ambiguous = is_watchful && directory::read().reaching(range.start).next().is_some();
            }
            _ if [address, address.wrapping_add(known.shift)]
                .into_iter()
                .any(|at| heap.routes.segment_of(at).is_some()) =>
            {
                return Err(explain::freed_block(address));
            }
            What::Local(provenance, device) => {
                let is_on_gpu = openmp::memory_of(device).is_ok_and(|memory| memory != Memory::Host);
                let residence = if is_on_gpu { Residence::Gpu } else { Residence::CpuDevice };
                (known.span, known.provenance) = (Span::private(start, range.len(), residence), Some(provenance));
            }
            What::Plain => {
                range = range.start.max(LOWEST)..range.end.min(isize::MAX as usize).max(address.saturating_add(1));
                for window in heap.routes.segments().map(|segment| segment.addresses()) {
                    range = if window.start > address {
                        range.start..range.end.min(window.start)
                    } else {
                        range.start.max(window.end)..range.end
                    };
                }
                known.span = Span::private(range.start, range.len(), Residence::Host);
            }
        }
        let Span { address: first, bytes, least_bytes, residence, .. } = known.span;
        let is_watched = heap.settings.stats || (heap.settings.strict && residence == Residence::CpuDevice);
        let end_after = |bytes: usize, is_quick: bool| {
            if is_quick && !is_watched { first.wrapping_add(bytes).wrapping_sub(known.shift) } else { 0 }
        };
        let remote_end = end_after(least_bytes, known.span.is_symmetric() && !known.may_be_ambiguous);
        let known = Known {
            remote_end,
            local_end: end_after(bytes, residence != Residence::Gpu && !known.is_unannounced),
            ..known
        };
        // Until the heap has a device, the answer depends on the default one, which may change at any time.
        if is_stable && (heap.viewing_device().is_some() || openmp::runtime().is_none()) {
            self.memo.remember(range, known);
        }
        Ok(known)
    }

    /// Plain host memory is known only up to the next thing that might be mapped.
    #[cold]
    fn plain_beyond_its_gap(&self, address: usize, bytes: usize) -> Result<Region> {
        let end = address
            .checked_add(bytes)
            .filter(|&end| end <= isize::MAX as usize)
            .ok_or_else(|| explain::overflow(bytes))?;
        if directory::read().overlaps(&(address..end)) {
            return Err(explain::partly_mapped(address, bytes));
        }
        Ok(Region::on_host(self.heap, address))
    }

    /// Warns if the host range would also fit in the copy that `pe` has of an earlier buffer than the one at `taken`.
    #[cold]
    fn warn_if_ambiguous(&self, address: usize, bytes: usize, pe: Pe, taken: usize) -> Result<()> {
        let (earlier, taken) = {
            let tables = directory::read();
            (
                tables.reaching(address).copied().collect::<Vec<_>>(),
                tables.in_window(taken).map(|(_, record)| record.label),
            )
        };
        for record in earlier {
            let offset = address - record.host;
            if let Some(taken) = taken
                && offset.saturating_add(bytes) <= Span::in_heap(self.heap, &record).size_on(self.heap, pe)?
            {
                report::warn_once(
                    Topic::AmbiguousAddress,
                    format_args!(
                        "a remote address lies in {taken}, and is taken to mean that. But it is also {offset} bytes from \
                         the start of {}, which is that long on {pe}. Use symmap_at(buffer, offset), which can only mean \
                         one.",
                        record.label
                    ),
                );
                directory::forget_look_ups();
            }
        }
        Ok(())
    }
}
