//! The heap's state, and all that a PE does with it alone. What needs the other PEs is a
//! [`SymmetricAllocator`](super::SymmetricAllocator)'s.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::asymmetric::{AsymmetricArena, Reclaim};
use super::backing::Backing;
use super::registry::{Owner, Provenance, Registry};
use super::request::{BufferRequest, DeviceMemory};
use super::size_table::SizeTable;
use super::symmetric::SymmetricArena;
use super::usage::Usage;
use super::watermark::Watermark;
use crate::base::address::{ByteRange, DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::base::range::MIN_DECOMMIT_BYTES;
use crate::diag::label::Label;
use crate::diag::trace::{Event, Trace};
use crate::openmp;
use crate::sys::locks::{Mutex, SpinMutex};
use crate::sys::pages;
use crate::transport::capacity::{Capacity, Limit};
use crate::transport::{Segment, Segments};

/// What a heap is made from.
pub struct HeapParts {
    pub registry: &'static Registry,
    pub backing: Backing,
    pub capacity: Capacity,
    pub arena: SymmetricArena,
    pub size_table: SizeTable,
    /// Where the arena for signals starts in the control window.
    pub signals_offset: Offset,
    pub reclaim: Reclaim,
    pub trace: &'static Trace,
}

pub struct Heap {
    pub segments: &'static Segments,
    pub registry: &'static Registry,
    pub capacity: Capacity,
    pub size_table: SizeTable,
    pub asymmetric: AsymmetricArena,
    pub backing: Backing,
    pub(super) signals_offset: Offset,
    /// Only the one thread that has the team's coordinator waits for this lock, and others hold it only briefly.
    pub(super) symmetric: SpinMutex<SymmetricPart>,
    pub(super) usage: Mutex<Usage>,
    pub(super) trace: &'static Trace,
    /// The one offload device whose buffers are symmetric.
    device: OnceLock<DeviceId>,
    /// Whether any buffer, symmetric or not, has been an offload device's.
    has_device: AtomicBool,
}

/// The state that is the same on every PE.
pub(super) struct SymmetricPart {
    pub arena: SymmetricArena,
    pub watermark: Watermark,
}

impl Heap {
    pub fn new(parts: HeapParts) -> Self {
        let HeapParts { registry, backing, capacity, arena, size_table, signals_offset, reclaim, trace } = parts;
        let watermark = Watermark::new(capacity.bytes as usize);
        Self {
            segments: backing.segments,
            registry,
            capacity,
            size_table,
            asymmetric: AsymmetricArena::new(
                watermark.offset(),
                Offset::new(capacity.bytes as usize),
                backing,
                reclaim,
            ),
            backing,
            signals_offset,
            symmetric: SpinMutex::new(SymmetricPart { arena, watermark }),
            usage: Mutex::default(),
            trace,
            device: OnceLock::new(),
            has_device: AtomicBool::new(false),
        }
    }

    /// The window that symmetric buffers are in, from the first of them on.
    #[inline(always)]
    pub fn window(&self) -> Option<&'static Segment> {
        self.segments.heap.get().copied()
    }

    /// Puts the symmetric buffers in `window` for good, and makes them those of `device`.
    pub fn bind(&self, window: &'static Segment, device: Option<DeviceId>) {
        let is_new_window = self.segments.heap.set(window).is_ok();
        let is_new_device = device.is_some_and(|device| self.device.set(device).is_ok());
        if is_new_device {
            self.has_device.store(true, Relaxed);
        }
        if is_new_window || is_new_device {
            self.registry.invalidate_lookups();
        }
    }

    /// Checks that the symmetric buffer `label` can be in the `wanted` memory, which it can't once the heap is bound elsewhere.
    pub fn check_memory(&self, wanted: DeviceMemory, label: &Label) -> Result<()> {
        let (bound, asked) = match (self.device().zip(wanted.device), self.window()) {
            (Some((bound, asked)), _) if bound != asked => (bound.to_string(), asked.to_string()),
            (_, Some(window)) if window.memory() != wanted.memory => {
                (window.memory().to_string(), wanted.memory.to_string())
            }
            _ => return Ok(()),
        };
        Err(Error::Offload(format!(
            "{label} is for {asked}, but the symmetric heap is on {bound}. A PE has symmetric buffers on one device: \
             use the others between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end()."
        )))
    }

    /// Where a buffer goes when its caller names no device.
    pub fn default_memory(&self) -> Result<DeviceMemory> {
        match self.window() {
            Some(window) => Ok(DeviceMemory::plain(window.memory())),
            None if openmp::device_count() > 0 && openmp::why_unhookable(openmp::default_device()?).is_none() => {
                DeviceMemory::of(openmp::default_device()?)
            }
            None => Ok(DeviceMemory::plain(Memory::Host)),
        }
    }

    /// The offload device whose buffers are symmetric.
    pub fn device(&self) -> Option<DeviceId> {
        self.device.get().copied()
    }

    /// Whether any of its buffers has been an offload device's.
    #[inline]
    pub fn has_device(&self) -> bool {
        self.has_device.load(Relaxed)
    }

    /// The size that it may reach, and what limits that. Its window may be smaller than its [`capacity`](Self::capacity).
    pub fn usable_capacity(&self) -> Capacity {
        self.capacity_in(self.window().map_or(Offset::MAX, Segment::end))
    }

    pub(super) fn capacity_in(&self, window_end: Offset) -> Capacity {
        let window_bytes = window_end.get() as u64;
        if window_bytes >= self.capacity.bytes {
            self.capacity
        } else {
            Capacity { bytes: window_bytes, limit: Limit::FixedSize }
        }
    }

    pub fn usage(&self) -> Usage {
        self.usage.lock().clone()
    }

    /// The serial number of the latest symmetric buffer. Every one up to it is in the registry, or has been freed.
    pub fn latest_serial(&self) -> u64 {
        self.usage.lock().latest_serial
    }

    /// Whether nothing was ever allocated in it.
    pub fn is_unused(&self) -> bool {
        let Usage { latest_serial, high_water, .. } = self.usage();
        latest_serial == 0 && high_water == Offset::ZERO && self.asymmetric.high_water() == 0
    }

    /// The addresses of the live blocks in `window`, in order.
    pub fn blocks_in(&self, window: &Segment) -> Vec<Range<DeviceAddress>> {
        let tables = self.registry.read();
        tables.in_windows().map(|(block, _)| block).filter(|block| window.addresses().contains(&block.start)).collect()
    }

    /// Allocates an asymmetric buffer in `window` for each of `requests` that there is room for, and passes the request to `placed`,
    /// with what came with it. The error says why some got none.
    #[inline(always)]
    pub fn allocate_asymmetric<T>(
        &self,
        window: &Segment,
        device: Option<DeviceId>,
        owner: Owner,
        requests: impl IntoIterator<Item = (BufferRequest, T)>,
        mut placed: impl FnMut(&BufferRequest, T),
    ) -> std::result::Result<(), Provenance> {
        if device.is_some() && !self.has_device() {
            self.has_device.store(true, Relaxed);
            self.registry.invalidate_lookups();
        }
        let mut arena = self.asymmetric.begin(window)?;
        let mut result = Ok(());
        for (mut request, with) in requests {
            let entry = match arena.allocate(&mut request) {
                Ok(entry) => entry,
                Err(reason) => {
                    result = Err(reason);
                    continue;
                }
            };
            self.trace.instant(|| Event::Allocated(request.record(device, owner, entry).traced()));
            self.registry.insert([request.record(device, owner, entry)]);
            placed(&request, with);
        }
        result
    }

    /// Decommits the free ranges below the watermark. The last of them goes on to the lowest asymmetric block.
    pub(super) fn decommit_symmetric(&self, SymmetricPart { arena, watermark }: &SymmetricPart) {
        self.asymmetric.with_lowest_block(|lowest_block| {
            let end = lowest_block.max(watermark.offset());
            for free in arena.free_ranges(MIN_DECOMMIT_BYTES).filter(|free| free.start < watermark.offset()) {
                self.backing.decommit(free.start..free.end.min(end));
            }
        });
    }

    /// Decommits all host memory but that of the live buffers. The arenas must be closed.
    pub fn decommit_around_buffers(&self) {
        let Some(window) = self.segments.on_host() else { return };
        let Range { mut start, end } = window.addresses();
        for block in self.blocks_in(window).into_iter().chain(std::iter::once(end..end)) {
            // SAFETY: this is the gap before a live block, and no more blocks are given out.
            unsafe { pages::decommit((start..block.start).get()) };
            start = block.end;
        }
    }
}
