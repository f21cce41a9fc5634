//! The bounds check: whether a range lies within its buffer, at the size that the buffer has on the PE in question.

use std::cell::Cell;
use std::ops::Range;

use super::explain::{self, Overrun};
use crate::base::address::{ByteRange, DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory, Pe};
use crate::device::{self, Device};
use crate::diag::report;
use crate::diag::report::Topic;
use crate::heap::registry::{Arena, Record};
use crate::heap::symmetric::{NO_SLOT, SizeSlot};
use crate::job::{Job, ProcessView};
use crate::openmp;
use crate::transport::{Rows, Segment};

/// Which kind of memory a buffer is in.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u16)] // With seven bytes of padding after it, a copy of a `Region` would stall on loads that overlap.
pub enum Residence {
    Host,
    /// The memory of an offload device that is the CPU. The host can access it, but couldn't if the program ran on a GPU.
    CpuDevice,
    Gpu,
    /// The memory of an offload device that only OpenMP reaches, with the device's number.
    OpenMpDevice(u16),
}

impl Residence {
    /// Where the local buffers of an offload device are.
    pub fn on(device: DeviceId) -> Result<Self> {
        Ok(match openmp::memory_of_local_buffers(device) {
            Some(Memory::Host) => Self::CpuDevice,
            Some(Memory::Gpu(_)) => Self::Gpu,
            None => device::unhooked::examine(device)?.device.into(),
        })
    }

    /// Whether the CPU can access it.
    #[inline(always)]
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Host | Self::CpuDevice)
    }

    /// Where the buffers in a window of the heap are.
    pub fn of(job: &Job, window: &Segment) -> Self {
        match window.memory() {
            Memory::Gpu(_) => Self::Gpu,
            Memory::Host if job.heap.has_device() => Self::CpuDevice,
            Memory::Host => Self::Host,
        }
    }
}

impl From<Device> for Residence {
    fn from(device: Device) -> Self {
        match device {
            Device::Gpu(_) => Self::Gpu,
            Device::OpenMp(DeviceId(number)) => Self::OpenMpDevice(number as u16),
        }
    }
}

/// A whole buffer, with what the bounds check needs to know of it.
#[derive(Clone, Copy)]
pub struct Span {
    /// Where its first byte is. It is a plain integer, as it is a device address for a buffer, and a host address for plain memory.
    pub(super) address: usize,
    /// Its size on this PE.
    pub bytes: usize,
    /// How many bytes are in bounds on any PE, with no further check. It is 0 for an asymmetric buffer or a doubtful pair.
    pub least_bytes: usize,
    /// The window that it is in, if it is symmetric or asymmetric.
    pub segment: Option<&'static Segment>,
    /// Tells it from earlier buffers at the same address. It is 0 outside the heap.
    pub serial: u64,
    /// Where the size table has its size on each PE. It is `NO_SLOT` if all are `bytes`, or else [`ASYMMETRIC`] or [`DOUBTFUL`].
    slot: SizeSlot,
    pub residence: Residence,
}

/// A range that has passed the bounds check, in one buffer on one PE. Its length is the caller's to remember.
#[derive(Clone, Copy)]
pub struct Region {
    /// Where it starts in this PE's copy, which may itself be shorter. It is the pointer that a transfer copies through.
    pub(super) address: usize,
    pub segment: Option<&'static Segment>,
    /// Whose part of the segment it is in. With no segment, it is this PE's, and the number means nothing.
    pub pe: Pe,
    pub residence: Residence,
}

/// An aligned word in a window, on one PE: the target of an atomic or a signal. Only a signal's word may be on a GPU.
#[derive(Clone, Copy)]
pub struct Word {
    pub segment: &'static Segment,
    pub offset: Offset,
    pub pe: Pe,
}

/// Stands in for the slot of an asymmetric buffer, which no other PE has.
const ASYMMETRIC: SizeSlot = NO_SLOT - 1;
/// Stands in for the slot of a buffer in a doubtful pair, whose block may hold another array on other PEs.
const DOUBTFUL: SizeSlot = NO_SLOT - 2;

/// The size of a buffer on another PE, as read from that PE's size table.
#[derive(Clone, Copy)]
struct PeerSize {
    serial: u64,
    pe: Pe,
    bytes: usize,
}

thread_local! {
    /// A direct-mapped cache, since reading a size may cross the network.
    static PEER_SIZES: [Cell<PeerSize>; 32] = const { [const { Cell::new(PeerSize { serial: 0, pe: Pe(0), bytes: 0 }) }; 32] };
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

    pub fn is_same_buffer(&self, other: &Self) -> bool {
        self.address == other.address && self.bytes == other.bytes && self.serial == other.serial
    }

    /// The span of a symmetric or asymmetric buffer.
    ///
    /// # Panics
    /// The buffer is in no window.
    pub fn in_heap(job: &Job, &Record { address, bytes, in_heap, .. }: &Record) -> Self {
        let (entry, segment) = in_heap.zip(job.segments.segment_of(address)).expect("the buffer is in a window");
        let serial = entry.serial;
        let (slot, least_bytes) = match entry.arena {
            Arena::Asymmetric => (ASYMMETRIC, 0),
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

    /// Its first byte, as a key for the registry. For plain memory, the registry has no record there.
    #[inline(always)]
    pub fn device_address(&self) -> DeviceAddress {
        DeviceAddress::new(self.address)
    }

    pub fn is_symmetric(&self) -> bool {
        self.segment.is_some() && self.slot != ASYMMETRIC
    }

    /// Checks `bytes` from `index` against the size that the buffer has on `pe`.
    #[inline(always)]
    pub fn region(&self, job: &Job, index: usize, bytes: usize, pe: Pe) -> Result<Region> {
        let end = index.saturating_add(bytes);
        if end > self.least_bytes {
            let size = if pe == job.my_pe() { self.bytes } else { self.size_on(job, pe)? };
            if end > size {
                let overrun = Overrun { offset: index, bytes, pe, size_on_pe: size, own_size: self.bytes };
                return Err(explain::out_of_bounds(job.heap.registry, self.device_address(), overrun));
            }
        }
        Ok(Region { address: self.address + index, segment: self.segment, pe, residence: self.residence })
    }

    /// As [`region`](Self::region), for this PE's own bytes. It needs no job.
    #[inline(always)]
    pub fn own_region(&self, process: ProcessView, index: usize, bytes: usize) -> Result<Region> {
        if index.saturating_add(bytes) > self.bytes {
            let pe = process.job.map_or_else(|| Pe(report::pe_number()), Job::my_pe);
            let overrun = Overrun { offset: index, bytes, pe, size_on_pe: self.bytes, own_size: self.bytes };
            return Err(explain::out_of_bounds(process.registry, self.device_address(), overrun));
        }
        let pe = process.job.map_or(Pe(0), Job::my_pe);
        Ok(Region { address: self.address + index, segment: self.segment, pe, residence: self.residence })
    }

    /// Checks this PE's bytes at `offsets` from `index`, which may be negative. The region starts at the lowest of them.
    #[inline]
    pub fn around(&self, process: ProcessView, index: usize, offsets: Range<isize>) -> Result<Region> {
        let lowest = index
            .checked_add_signed(offsets.start)
            .ok_or_else(|| explain::before_start(process.registry, self.device_address(), offsets.start))?;
        self.own_region(process, lowest, offsets.start.abs_diff(offsets.end))
    }

    /// The buffer's size on `pe`. It is an error if the buffer has no sure counterpart there.
    #[inline(never)]
    pub fn size_on(self, job: &Job, pe: Pe) -> Result<usize> {
        if self.slot == NO_SLOT || pe == job.my_pe() {
            return Ok(self.bytes);
        }
        if self.slot == ASYMMETRIC {
            return Err(explain::asymmetric(self.address));
        }
        if self.slot == DOUBTFUL {
            return Err(explain::doubtful(job.heap.registry, self.device_address()));
        }
        PEER_SIZES.with(|sizes| {
            let cached = &sizes[(self.slot as usize * 7 + pe.0) % sizes.len()];
            if cached.get().serial != self.serial || cached.get().pe != pe {
                let bytes = job.heap.size_table.size_on(self.slot, pe)?;
                cached.set(PeerSize { serial: self.serial, pe, bytes });
            }
            Ok(cached.get().bytes)
        })
    }
}

impl Region {
    /// The region at `offset` in `pe`'s part of `window`. The caller has made the bounds check, against a reference.
    #[inline(always)]
    pub fn of_reference(window: &'static Segment, offset: Offset, pe: Pe, residence: Residence) -> Self {
        Self { address: (window.base() + offset).get(), segment: Some(window), pe, residence }
    }

    /// Plain host memory, whose length only the caller knows.
    #[inline(always)]
    pub fn on_host(address: usize) -> Self {
        Self { address, segment: None, pe: Pe(0), residence: Residence::Host }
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

    /// Whether it is in a device's memory that the CPU can't access.
    #[inline(always)]
    pub fn is_on_device(self) -> bool {
        !self.residence.is_on_host()
    }

    /// Whether it is on a GPU that symmap has a driver for.
    #[inline(always)]
    pub fn is_on_gpu(self) -> bool {
        self.residence == Residence::Gpu
    }

    /// The device that it is on, unless the CPU can access it.
    #[inline(always)]
    pub fn device(self) -> Result<Option<Device>> {
        match self.residence {
            Residence::Host | Residence::CpuDevice => Ok(None),
            Residence::Gpu => Ok(Some(Device::Gpu(device::ordinal_of(self.address)?))),
            Residence::OpenMpDevice(number) => Ok(Some(Device::OpenMp(DeviceId(number.into())))),
        }
    }

    /// The rest of it, from `offset` on.
    pub fn skipping(self, offset: usize) -> Self {
        Self { address: self.address + offset, ..self }
    }

    /// Checks that it can be the target of a 64-bit atomic.
    #[inline(always)]
    pub fn word(self, job: &Job) -> Result<Word> {
        self.word_of(job, size_of::<u64>())
    }

    /// Checks that it can be the target of an atomic on `bytes`: it must be aligned, and not on a GPU.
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

    /// Checks that it can be a signal that is only set and read. Such a word may be on a GPU, where copies do both.
    #[inline(always)]
    pub fn signal(self) -> Result<Word> {
        let (segment, offset) = self.in_window()?;
        let bytes = size_of::<u64>();
        if offset.is_aligned_to(bytes) {
            Ok(Word { segment, offset, pe: self.pe })
        } else {
            Err(explain::not_a_word(false, bytes))
        }
    }

    /// The address at which a kernel on this PE can load and store the range, if there is one.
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
