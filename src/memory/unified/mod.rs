//! The unified heap: the allocator of the unified kind. A process has one.
//!
//! It takes managed memory from the GPUs' driver, or without a GPU, pages from the kernel. It never gives either back.

mod arena;
mod class;
mod extent;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::processor::Processor;
use crate::base::error::Result;
use crate::device::hsa;
use crate::device::{Gpu, Location};
use crate::offload::placement::{Frame, with_frame};
use crate::sys::locks::{Mutex, SpinMutex};
use crate::sys::pages;
use arena::Arena;

/// The heap grows by at least this much at a time.
const LEAST_GROWTH: usize = 1 << 30;

/// The heap's bookkeeping. A spin lock suits it: it is held for nanoseconds, and never while the heap waits for pages.
/// A lock that can sleep needs a second atomic instruction to unlock, which would be a third of the cost of a call.
static ARENA: SpinMutex<Arena> = SpinMutex::new(Arena::new());
/// The end of the pages that the heap got last. Its lock lets only one thread at a time grow the heap.
static GROWTH: Mutex<Option<usize>> = Mutex::new(None);
/// The heap's lowest and highest address. Most other addresses are ruled out by these, with no lock.
static LOWEST: AtomicUsize = AtomicUsize::new(usize::MAX);
static HIGHEST: AtomicUsize = AtomicUsize::new(0);
/// Device numbers below this are known to exist, so an allocation needn't check them again.
static KNOWN_DEVICES: AtomicU32 = AtomicU32::new(0);
/// See [`note_referenced`].
static MAY_BE_REFERENCED: AtomicBool = AtomicBool::new(false);

/// Allocates a block of 1 to `isize::MAX` bytes.
#[inline(always)]
pub fn allocate(bytes: usize, device: Option<u32>) -> Result<usize> {
    // Inside a device's allocator, the block may be on its way to the OpenMP runtime.
    if with_frame(|frame| matches!(frame, Some(Frame::Allocator(_)))) {
        note_referenced();
    }
    if device.is_none_or(|number| number < KNOWN_DEVICES.load(Relaxed))
        && let Some(address) = ARENA.lock().allocate(bytes)
    {
        return Ok(address);
    }
    allocate_slowly(bytes, device)
}

/// Checks the device number, grows the heap if it is full, and allocates.
#[cold]
fn allocate_slowly(bytes: usize, number: Option<u32>) -> Result<usize> {
    let gpu = Processor::of_argument(number)?.gpu_for_shared_memory();
    KNOWN_DEVICES.fetch_max(number.map_or(0, |number| number + 1), Relaxed);
    let mut last_end = GROWTH.lock();
    // Another thread may have grown the heap while this one waited.
    if let Some(address) = ARENA.lock().allocate(bytes) {
        return Ok(address);
    }
    let growth = arena::footprint(bytes).max(LEAST_GROWTH).next_multiple_of(crate::sys::pages::page_bytes());
    let start = match gpu {
        Some(ordinal) => Gpu::get(ordinal)?.allocate(Location::Managed, growth)?,
        None => map_pages(growth, *last_end)?,
    };
    *last_end = Some(start + growth);
    LOWEST.fetch_min(start, Relaxed);
    HIGHEST.fetch_max(start + growth - 1, Relaxed);
    let mut arena = ARENA.lock();
    arena.grow(start..start + growth, gpu.is_none());
    Ok(arena.allocate(bytes).expect("the new pages hold the block"))
}

/// Gets pages from the kernel: at `last_end` if possible, so that a block can span the old pages and the new.
fn map_pages(bytes: usize, last_end: Option<usize>) -> Result<usize> {
    // The kernel hands addresses out downwards from the libraries, so the addresses above its own choice are always taken.
    // Halfway down from this library's data, the heap has room to grow upwards.
    let first_wish = &raw const GROWTH as usize / 2 / LEAST_GROWTH * LEAST_GROWTH;
    let start = pages::map(bytes, last_end.unwrap_or(first_wish))?;
    let range = start..start + bytes;
    if let Err(error) = hsa::set_coarse_grained(&range) {
        // SAFETY: the pages are new, and nobody has seen them.
        let _ = unsafe { pages::unmap(&range) };
        return Err(error);
    }
    Ok(start)
}

#[inline(always)]
fn may_contain(address: usize) -> bool {
    LOWEST.load(Relaxed) <= address && address <= HIGHEST.load(Relaxed)
}

/// Whether `address` is in the heap's pages, in a block or not.
pub fn contains(address: usize) -> bool {
    may_contain(address) && ARENA.lock().contains(address)
}

/// The live block that holds `address`, with its size as it was rounded up.
#[inline]
pub fn block_at(address: usize) -> Option<Range<usize>> {
    if may_contain(address) { ARENA.lock().block_at(address) } else { None }
}

/// Frees the live block that starts at `address`. Says whether there was one.
#[inline(always)]
pub fn free(address: usize) -> bool {
    may_contain(address) && ARENA.lock().free(address)
}

/// Notes that another table refers to memory of the heap: a pin, a block of a custom kind, or the OpenMP runtime.
pub fn note_referenced() {
    MAY_BE_REFERENCED.store(true, Relaxed);
}

/// Whether [`note_referenced`] has ever been called. Until then, freeing a block needs no look at the other tables.
#[inline(always)]
pub fn may_be_referenced() -> bool {
    MAY_BE_REFERENCED.load(Relaxed)
}
