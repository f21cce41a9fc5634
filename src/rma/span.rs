//! Checked ranges within one buffer.

use std::cell::Cell;

use super::explain;
use crate::error::{Error, Result};
use crate::heap::{Buffer, Heap, NO_SLOT, Slot};
use crate::ids::{Memory, Pe};
use crate::range::Vacant;
use crate::transport::{Rows, Segment};

/// A buffer on this PE.
#[derive(Clone, Copy)]
pub struct Span {
    /// Where its first byte is: a device address, unless it is plain host memory.
    pub(super) address: usize,
    pub(super) bytes: usize,
    /// How much of it exists on every PE.
    pub(super) least_bytes: usize,
    /// The window that it is in, if it is symmetric.
    pub(super) segment: Option<&'static Segment>,
    slot: Slot,
    pub(super) is_on_gpu: bool,
}

impl Vacant for Span {
    const VACANT: Self = Self::private(0, 0, false);
}

/// A range that exists on a PE.
#[derive(Clone, Copy)]
pub struct Remote {
    pub(super) segment: &'static Segment,
    pub(super) offset: usize,
    pub(super) pe: Pe,
}

/// A [`Remote`] that is an aligned 64-bit word in host memory.
#[derive(Clone, Copy)]
pub struct Word(pub(super) Remote);

/// This PE's side of a transfer.
#[derive(Clone, Copy)]
pub struct Local {
    pub(super) address: usize,
    pub(super) is_on_gpu: bool,
}

impl Local {
    #[inline(always)]
    pub fn on_host(address: usize) -> Self {
        Self { address, is_on_gpu: false }
    }
}

impl Remote {
    #[inline(always)]
    pub fn word(self) -> Result<Word> {
        if self.offset.is_multiple_of(size_of::<u64>()) && self.segment.memory() == Memory::Host {
            Ok(Word(self))
        } else {
            Err(explain::not_a_word(self))
        }
    }

    /// Where a kernel on this PE finds the range, if it can reach it.
    pub fn peer_address(self) -> Option<usize> {
        self.segment.peer_address(self.pe, self.offset)
    }
}

/// The generation, slot and PE of a size that came over the network, and that size.
type KnownSize = ((u64, Slot, Pe), usize);

thread_local! {
    static KNOWN_SIZES: [Cell<KnownSize>; 32] = const { [const { Cell::new(((0, 0, Pe(0)), 0)) }; 32] };
}

impl Span {
    pub(super) const fn private(address: usize, bytes: usize, is_on_gpu: bool) -> Self {
        Self { address, bytes, least_bytes: 0, segment: None, slot: NO_SLOT, is_on_gpu }
    }

    pub(super) fn symmetric(segment: &'static Segment, address: usize, buffer: &Buffer) -> Self {
        let Buffer { bytes, least_bytes, slot, .. } = *buffer;
        Self { address, bytes, least_bytes, segment: Some(segment), slot, is_on_gpu: segment.memory() != Memory::Host }
    }

    /// The live symmetric buffer that holds the device address `address`.
    pub fn of_buffer(heap: &Heap, address: usize) -> Option<Self> {
        let (addresses, buffer) = heap.buffer_at(address)?;
        Some(Self::symmetric(heap.segment_of(address)?, addresses.start, &buffer))
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn memory(&self) -> Memory {
        self.segment.map_or(Memory::Host, Segment::memory)
    }

    /// Checks `bytes` from `index` against the size that the buffer has on `pe`.
    #[inline(always)]
    pub fn remote(&self, heap: &Heap, index: usize, bytes: usize, pe: Pe) -> Result<Remote> {
        let end = index.saturating_add(bytes);
        match self.segment {
            Some(segment) if end <= self.least_bytes || end <= self.size_on(heap, pe)? => {
                Ok(Remote { segment, offset: self.address + index - segment.base(), pe })
            }
            _ => Err(explain::out_of_bounds(heap, *self, index, bytes, pe)),
        }
    }

    /// Checks `bytes` from `index` against the size that the buffer has here.
    #[inline(always)]
    pub fn local(&self, heap: &Heap, index: usize, bytes: usize) -> Result<Local> {
        if index.saturating_add(bytes) <= self.bytes {
            Ok(Local { address: self.address + index, is_on_gpu: self.is_on_gpu })
        } else {
            Err(explain::out_of_bounds(heap, *self, index, bytes, heap.my_pe))
        }
    }

    /// The size of a symmetric buffer on `pe`.
    #[inline(never)]
    pub fn size_on(self, heap: &Heap, pe: Pe) -> Result<usize> {
        if self.slot == NO_SLOT || pe == heap.my_pe {
            return Ok(self.bytes);
        }
        let key = (heap.slot_generation(), self.slot, pe);
        KNOWN_SIZES.with(|known| {
            let place = &known[(self.slot as usize * 7 + pe.0) % known.len()];
            if place.get().0 != key {
                place.set((key, heap.size_in_slot(self.slot, pe)?));
            }
            Ok(place.get().1)
        })
    }
}

/// How far `rows` reach on the remote and on the local side. Both are 0 where there is nothing to move.
#[inline(always)]
pub fn extents(rows: Rows) -> Result<(usize, usize)> {
    if rows.count == 0 || rows.bytes == 0 {
        return Ok((0, 0));
    }
    let extent = |pitch: usize| (rows.count - 1).checked_mul(pitch)?.checked_add(rows.bytes);
    match extent(rows.remote_pitch).zip(extent(rows.local_pitch)) {
        Some(extents) if rows.count == 1 || rows.bytes <= rows.remote_pitch.min(rows.local_pitch) => Ok(extents),
        extents => Err(bad_rows(rows, extents.is_some())),
    }
}

#[cold]
fn bad_rows(Rows { count, bytes, remote_pitch, local_pitch }: Rows, fits: bool) -> Error {
    if fits {
        let pitch = remote_pitch.min(local_pitch);
        Error::Argument(format!(
            "rows of {bytes} bytes overlap at a pitch of {pitch} bytes. A pitch is at least a row."
        ))
    } else {
        Error::Overflow(format!("a transfer of {count} rows, {} bytes apart,", remote_pitch.max(local_pitch)))
    }
}
