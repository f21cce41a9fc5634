//! What an address stands for, read as it would be inside a target region.
//!
//! Each thread caches its answers until a map or unmap, so a repeated transfer takes no lock.

use std::ops::Range;

use super::explain;
use super::span::{Local, Remote, Span};
use crate::error::Result;
use crate::heap::{self, Heap};
use crate::ids::{DeviceId, Memory, Pe};
use crate::offload::{self, mappings};
use crate::range::{RangeCache, Vacant};

/// The buffer behind a range of addresses.
#[derive(Clone, Copy)]
struct Behind {
    span: Span,
    /// The index in the buffer that the range starts at. An allocator that wraps ours may put a header first.
    first_index: usize,
}

impl Behind {
    #[inline(always)]
    fn at(self, offset: usize) -> (Span, usize) {
        (self.span, self.first_index + offset)
    }
}

impl Vacant for Behind {
    const VACANT: Self = Self { span: Span::VACANT, first_index: 0 };
}

type Cache = RangeCache<Behind, 128>;

thread_local! {
    static CACHE: Cache = const { RangeCache::new() };
}

/// The look-ups of one call.
pub struct Resolver {
    pub heap: &'static Heap,
    /// This thread's, which keeps a resolver on its thread.
    cache: *const Cache,
    generation: u64,
}

impl Resolver {
    #[inline(always)]
    pub fn new() -> Result<Self> {
        heap::running().map(Self::of)
    }

    #[inline(always)]
    pub fn new_if_running() -> Option<Self> {
        heap::if_running().map(Self::of)
    }

    #[inline(always)]
    fn of(heap: &'static Heap) -> Self {
        Self { heap, cache: CACHE.with(std::ptr::from_ref), generation: mappings::generation() }
    }

    #[inline(always)]
    fn cache(&self) -> &Cache {
        // SAFETY: the cache has no destructor, so it lasts as long as this thread.
        unsafe { &*self.cache }
    }

    /// As [`find`](Self::find), if this thread knows the answer. Calls with one `key` tend to name one buffer.
    #[inline(always)]
    pub fn cached(&self, address: usize, key: usize) -> Option<(Span, usize)> {
        self.cache().find_by(self.generation, address, key).map(|(range, behind)| behind.at(address - range.start))
    }

    /// The buffer that `address` names, and its index there.
    #[inline(always)]
    pub fn find(&self, address: usize) -> Result<(Span, usize)> {
        let anew = || look_up(self.heap, self.cache(), self.generation, address);
        self.cached(address, address).map_or_else(|| anew().map(|(range, behind)| behind.at(address - range.start)), Ok)
    }

    #[inline(always)]
    pub fn symmetric(&self, address: usize) -> Result<(Span, usize)> {
        let (span, index) = self.find(address)?;
        if span.segment.is_some() { Ok((span, index)) } else { Err(explain::not_symmetric(self.heap, address)) }
    }

    #[inline(always)]
    pub fn remote(&self, address: usize, bytes: usize, pe: Pe) -> Result<Remote> {
        let (span, index) = self.symmetric(address)?;
        span.remote(self.heap, index, bytes, pe)
    }

    #[inline(always)]
    pub fn local(&self, address: usize, bytes: usize) -> Result<Local> {
        let (span, index) = self.find(address)?;
        if index.saturating_add(bytes) > span.bytes && span.segment.is_none() && span.address + index == address {
            return plain_beyond_its_gap(address, bytes);
        }
        span.local(self.heap, index, bytes)
    }
}

/// The device whose view of an address counts first: the heap's, or before it has one, the default.
pub(super) fn device_of(heap: &Heap) -> DeviceId {
    heap.device().or_else(|| offload::default_device().ok()).unwrap_or(DeviceId(0))
}

#[cold]
fn look_up(heap: &Heap, cache: &Cache, generation: u64, address: usize) -> Result<(Range<usize>, Behind)> {
    /// No program has data in the first page, so an address there is a null pointer, perhaps with an index.
    const LOWEST: usize = 4096;
    if address < LOWEST {
        return Err(explain::null());
    }
    let in_window = |address| {
        let segment = heap.segment_of(address)?;
        Some(heap.buffer_at(address).map(|(range, buffer)| (Span::symmetric(segment, range.start, &buffer), range)))
    };
    if let Some(buffer) = in_window(address) {
        let (span, range) = buffer.ok_or_else(|| explain::freed_block(address))?;
        let behind = Behind { span, first_index: 0 };
        // A host buffer may lie in a block, and be mapped in turn. Its address still names the block.
        cache.insert(generation, range.clone(), behind);
        return Ok((range, behind));
    }

    let mappings::Found { mut range, device, mapping, is_stable } = mappings::find(device_of(heap), address);
    let behind = match mapping {
        Some(mapping) => match in_window(mapping.device_address).flatten() {
            Some((span, _)) => Behind { span, first_index: mapping.device_address - span.address },
            None => {
                // The runtime doesn't tell the sizes of the mappings that the hook didn't see.
                let bytes = if mapping.placement.is_tracked() { range.len() } else { isize::MAX as usize };
                let is_on_gpu = offload::memory_of(device).is_ok_and(|memory| memory != Memory::Host);
                Behind { span: Span::private(mapping.device_address, bytes, is_on_gpu), first_index: 0 }
            }
        },
        None => {
            range = range.start.max(LOWEST)..range.end.min(isize::MAX as usize).max(address.saturating_add(1));
            for window in heap.segments().map(|segment| segment.addresses()) {
                range = if window.start > address {
                    range.start..range.end.min(window.start)
                } else {
                    range.start.max(window.end)..range.end
                };
            }
            Behind { span: Span::private(range.start, range.len(), false), first_index: 0 }
        }
    };
    if is_stable && (heap.device().is_some() || offload::runtime_name().is_none()) {
        cache.insert(generation, range.clone(), behind);
    }
    Ok((range, behind))
}

/// Plain host memory is known only up to the next thing that might be mapped.
#[cold]
fn plain_beyond_its_gap(address: usize, bytes: usize) -> Result<Local> {
    let end =
        address.checked_add(bytes).filter(|&end| end <= isize::MAX as usize).ok_or_else(|| explain::overflow(bytes))?;
    if mappings::overlaps(&(address..end)) {
        return Err(explain::partly_mapped(address, bytes));
    }
    Ok(Local::on_host(address))
}
