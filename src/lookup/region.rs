//! The one check: whether a range lies within its buffer, as large as that is on the PE that is meant.

use std::cell::Cell;
use std::ops::Range;

use super::explain;
use crate::base::address::{ByteRange, DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory, Pe};
use crate::diag::report::Topic;
use crate::heap::registry::{Arena, Record};
use crate::heap::symmetric::{NO_SLOT, SizeSlot};
use crate::job::Job;
use crate::openmp;
use crate::transport::{Rows, Segment};

/// Whose memory a buffer is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residence {
    Host,
    /// The CPU reaches it, but would not if the same program ran on a GPU.
    CpuDevice,
    Gpu,
}

impl Residence {
    /// That of the local buffers of an offload device.
    pub fn on(device: DeviceId) -> Self {
        if openmp::memory_of(device).is_ok_and(|memory| memory != Memory::Host) { Self::Gpu } else { Self::CpuDevice }
    }

    /// That of the buffers in a window of the heap.
    pub fn of(job: &Job, window: &Segment) -> Self {
        match window.memory() {
            Memory::Gpu(_) => Self::Gpu,
            Memory::Host if job.heap.has_device() => Self::CpuDevice,
            Memory::Host => Self::Host,
        }
    }
}

/// What the check needs of a buffer's record.
#[derive(Clone, Copy)]
pub struct Span {
    /// Where its first byte is. It is a plain integer, as it is a device address for a buffer, and a host address for plain memory.
    pub address: usize,
    pub bytes: usize,
    /// How much of it exists on every PE that can be meant.
    pub least_bytes: usize,
    /// The window that it is in, if it is symmetric or asymmetric.
    pub segment: Option<&'static Segment>,
    pub serial: u64,
    slot: SizeSlot,
    pub residence: Residence,
}

/// A range that exists in one buffer, on one PE.
#[derive(Clone, Copy)]
pub struct Region {
    /// Where it starts in this PE's copy, which may itself be shorter. It is the pointer that a transfer copies through.
    pub address: usize,
    pub segment: Option<&'static Segment>,
    pub pe: Pe,
    pub residence: Residence,
}

/// A symmetric [`Region`] that is an aligned word. Only a signal's may be on a GPU.
#[derive(Clone, Copy)]
pub struct Word {
    pub segment: &'static Segment,
    pub offset: Offset,
    pub pe: Pe,
}

/// In place of the slot of a buffer that no other PE has.
const ALONE: SizeSlot = NO_SLOT - 1;
/// In place of the slot of a buffer whose block may hold another array on other PEs.
const DOUBTFUL: SizeSlot = NO_SLOT - 2;

/// The serial of a buffer, a PE, and the size that has come from there over the network.
type PeerSize = ((u64, Pe), usize);

thread_local! {
    static PEER_SIZES: [Cell<PeerSize>; 32] = const { [const { Cell::new(((0, Pe(0)), 0)) }; 32] };
}

impl std::fmt::Debug for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes at {:#x}", self.bytes, self.address)
    }
}

impl Span {
    /// A buffer that only this PE has.
    #[inline(always)]
    pub const fn local(address: usize, bytes: usize, residence: Residence) -> Self {
        Self { address, bytes, least_bytes: bytes, segment: None, serial: 0, slot: NO_SLOT, residence }
    }

    /// A buffer on a device that only this PE has.
    pub fn on_device(addresses: Range<DeviceAddress>, residence: Residence) -> Self {
        Self::local(addresses.start.get(), addresses.len(), residence)
    }

    /// Plain host memory of a known length.
    pub fn on_host(address: usize, bytes: usize) -> Self {
        Self::local(address, bytes, Residence::Host)
    }

    /// Whether the two are the same buffer.
    pub fn is_same_buffer(&self, other: &Self) -> bool {
        (self.address, self.bytes, self.serial) == (other.address, other.bytes, other.serial)
    }

    /// # Panics
    /// The buffer is in no window.
    pub fn in_heap(job: &Job, &Record { address, bytes, in_heap, .. }: &Record) -> Self {
        let (entry, segment) = in_heap.zip(job.routes.segment_of(address)).expect("the buffer is in a window");
        let serial = entry.serial;
        let (slot, least_bytes) = match entry.arena {
            Arena::Asymmetric => (ALONE, 0),
            _ if entry.is_doubtful => (DOUBTFUL, 0),
            _ => (entry.block.slot, entry.least_bytes),
        };
        let residence = match entry.arena {
            Arena::Signals => Residence::Host,
            _ => Residence::of(job, segment),
        };
        Self { address: address.get(), bytes, least_bytes, segment: Some(segment), serial, slot, residence }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// Its first byte, to ask the registry by. For plain host memory, the registry has no record there.
    #[inline(always)]
    pub fn device_address(&self) -> DeviceAddress {
        DeviceAddress::new(self.address)
    }

    pub fn is_symmetric(&self) -> bool {
        self.segment.is_some() && self.slot != ALONE
    }

    /// Checks `bytes` from `index` against the size that the buffer has on `pe`.
    #[inline(always)]
    pub fn region(&self, job: &Job, index: usize, bytes: usize, pe: Pe) -> Result<Region> {
        let end = index.saturating_add(bytes);
        if end > self.least_bytes {
            let size = if pe == job.my_pe() { self.bytes } else { self.size_on(job, pe)? };
            if end > size {
                return Err(explain::out_of_bounds(
                    job.heap.registry,
                    self.device_address(),
                    index,
                    bytes,
                    (size, pe),
                    self.bytes,
                ));
            }
        }
        Ok(Region { address: self.address + index, segment: self.segment, pe, residence: self.residence })
    }

    /// Checks this PE's bytes that `reach` from `index`, perhaps backwards.
    pub fn around(&self, job: &Job, index: usize, offsets: Range<isize>) -> Result<Region> {
        let lowest = index
            .checked_add_signed(offsets.start)
            .ok_or_else(|| explain::before_start(job.heap.registry, self.device_address(), offsets.start))?;
        self.region(job, lowest, offsets.start.abs_diff(offsets.end), job.my_pe())
    }

    #[inline(never)]
    pub fn size_on(self, job: &Job, pe: Pe) -> Result<usize> {
        if self.slot == NO_SLOT || pe == job.my_pe() {
            return Ok(self.bytes);
        }
        if self.slot == ALONE {
            return Err(explain::asymmetric(self.address));
        }
        if self.slot == DOUBTFUL {
            return Err(explain::doubtful(job.heap.registry, self.device_address()));
        }
        PEER_SIZES.with(|entry| {
            let place = &entry[(self.slot as usize * 7 + pe.0) % entry.len()];
            if place.get().0 != (self.serial, pe) {
                place.set(((self.serial, pe), job.heap.size_table.size_on(self.slot, pe)?));
            }
            Ok(place.get().1)
        })
    }
}

impl Region {
    /// Plain host memory, whose length only the caller knows.
    #[inline(always)]
    pub fn on_host(job: &Job, address: usize) -> Self {
        Self { address, segment: None, pe: job.my_pe(), residence: Residence::Host }
    }

    /// Its window, and its offset there.
    #[inline(always)]
    pub fn in_window(self) -> Result<(&'static Segment, Offset)> {
        self.segment
            .map(|segment| (segment, segment.offset_of(self.device_address())))
            .ok_or_else(|| explain::outside_the_heap(self.address))
    }

    /// Where it starts in this PE's memory.
    #[inline(always)]
    pub fn address(self) -> usize {
        self.address
    }

    /// Its first byte, for a region that is known to be in a window or on a device.
    #[inline(always)]
    pub fn device_address(self) -> DeviceAddress {
        DeviceAddress::new(self.address)
    }

    /// Whether the CPU can't reach it.
    #[inline(always)]
    pub fn is_on_gpu(self) -> bool {
        self.residence == Residence::Gpu
    }

    #[inline(always)]
    pub fn word(self, job: &Job) -> Result<Word> {
        self.word_of(job, size_of::<u64>())
    }

    #[inline(always)]
    pub fn word_of(self, job: &Job, bytes: usize) -> Result<Word> {
        let (segment, offset) = self.in_window()?;
        if job.settings.strict && self.residence == Residence::CpuDevice {
            explain::warn_as_if_on_gpu(
                job.heap.registry,
                Topic::AtomicOnDeviceCopy,
                self.device_address(),
                &explain::not_a_word(true, bytes),
            );
        }
        let is_on_gpu = self.residence == Residence::Gpu;
        let is_word = offset.is_aligned_to(bytes) && !is_on_gpu;
        if is_word { Ok(Word { segment, offset, pe: self.pe }) } else { Err(explain::not_a_word(is_on_gpu, bytes)) }
    }

    /// A word that is only stored to and read. On a GPU, a copy does that.
    #[inline(always)]
    pub fn signal(self) -> Result<Word> {
        let ((segment, offset), bytes) = (self.in_window()?, size_of::<u64>());
        if offset.is_aligned_to(bytes) {
            Ok(Word { segment, offset, pe: self.pe })
        } else {
            Err(explain::not_a_word(false, bytes))
        }
    }

    /// Where a kernel on this PE finds the range, if it can reach it.
    pub fn peer_address(self) -> Result<Option<usize>> {
        self.in_window().map(|(segment, offset)| segment.peer_address(self.pe, offset))
    }
}

/// How many bytes a strided transfer spans on each side, from the start of its first row to the end of its last.
pub struct Extents {
    pub remote_bytes: usize,
    pub local_bytes: usize,
}

impl Extents {
    /// Both are 0 if there is nothing to move. Rows that overlap, or that span more than a `usize` can count, are an error.
    #[inline(always)]
    pub fn of(rows: Rows) -> Result<Self> {
        if rows.count == 0 || rows.bytes == 0 {
            return Ok(Self { remote_bytes: 0, local_bytes: 0 });
        }
        let extent = |pitch: usize| (rows.count - 1).checked_mul(pitch)?.checked_add(rows.bytes);
        let (Some(remote_bytes), Some(local_bytes)) = (extent(rows.remote_pitch), extent(rows.local_pitch)) else {
            return Err(rows_overflow(rows));
        };
        if rows.count > 1 && rows.bytes > rows.remote_pitch.min(rows.local_pitch) {
            return Err(rows_overlap(rows));
        }
        Ok(Self { remote_bytes, local_bytes })
    }
}

#[cold]
fn rows_overlap(Rows { bytes, remote_pitch, local_pitch, .. }: Rows) -> Error {
    let pitch = remote_pitch.min(local_pitch);
    Error::Argument(format!("rows of {bytes} bytes overlap at a pitch of {pitch} bytes. A pitch is at least a row."))
}

#[cold]
fn rows_overflow(Rows { count, remote_pitch, local_pitch, .. }: Rows) -> Error {
    Error::Overflow(format!("a transfer of {count} rows, {} bytes apart,", remote_pitch.max(local_pitch)))
}
