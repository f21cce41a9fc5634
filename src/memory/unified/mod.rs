//! The unified heap: one for the process, over managed memory or over pages of its own. It never shrinks.

mod arena;
mod class;
mod tract;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::device::Device;
use super::{cuda, hsa};
use crate::base::error::Result;
use crate::offload::placement::{Frame, with_frame};
use crate::sys::locks::{Mutex, SpinMutex};
use crate::sys::pages;
use arena::Arena;

const LEAST_GROWTH: usize = 1 << 30;

/// It is held for nanoseconds, and never while the heap waits for pages. A lock that can sleep needs a second
/// atomic instruction to unlock, which would be a third of the cost of a call.
static ARENA: SpinMutex<Arena> = SpinMutex::new(Arena::new());
/// Held by the one thread that is getting more pages. It holds the end of the last ones.
static GROWTH: Mutex<Option<usize>> = Mutex::new(None);
/// No address outside these two is the heap's.
static LOWEST: AtomicUsize = AtomicUsize::new(usize::MAX);
static HIGHEST: AtomicUsize = AtomicUsize::new(0);
/// The device numbers below this one are known to exist.
static KNOWN_DEVICES: AtomicU32 = AtomicU32::new(0);
static IS_LENT: AtomicBool = AtomicBool::new(false);

/// Takes a block of 1 to `isize::MAX` bytes.
#[inline(always)]
pub fn allocate(bytes: usize, device: Option<u32>) -> Result<usize> {
    if with_frame(|frame| matches!(frame, Some(Frame::Allocator(_)))) {
        note_lent();
    }
    if device.is_none_or(|number| number < KNOWN_DEVICES.load(Relaxed))
        && let Some(address) = ARENA.lock().allocate(bytes)
    {
        return Ok(address);
    }
    allocate_slowly(bytes, device)
}

#[cold]
fn allocate_slowly(bytes: usize, number: Option<u32>) -> Result<usize> {
    let device = Device::named(number)?;
    KNOWN_DEVICES.fetch_max(number.map_or(0, |number| number + 1), Relaxed);
    let mut last_end = GROWTH.lock();
    // Another thread may have grown the heap while this one waited.
    if let Some(address) = ARENA.lock().allocate(bytes) {
        return Ok(address);
    }
    let growth = arena::footprint(bytes).max(LEAST_GROWTH).next_multiple_of(crate::sys::pages::page_bytes());
    let start = match device.context() {
        Some(gpu) => cuda::allocate_managed(gpu, growth)?,
        None => map_pages(growth, *last_end)?,
    };
    *last_end = Some(start + growth);
    LOWEST.fetch_min(start, Relaxed);
    HIGHEST.fetch_max(start + growth - 1, Relaxed);
    let mut arena = ARENA.lock();
    arena.grow(start..start + growth, device.context().is_none());
    Ok(arena.allocate(bytes).expect("the new pages hold the block"))
}

fn map_pages(bytes: usize, last_end: Option<usize>) -> Result<usize> {
    // The kernel hands addresses out downwards from the libraries, so what follows its own choice is always taken.
    // Halfway down, there is room to grow.
    let first_wish = &raw const GROWTH as usize / 2 / LEAST_GROWTH * LEAST_GROWTH;
    let start = pages::map(bytes, last_end.unwrap_or(first_wish))?;
    let range = start..start + bytes;
    // SAFETY: the pages are new, and nobody has seen them.
    hsa::set_coarse_grained(&range).inspect_err(|_| drop(unsafe { pages::unmap(&range) }))?;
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
pub fn note_lent() {
    IS_LENT.store(true, Relaxed);
}

/// Whether that has ever happened. Until then, a free needs no look at those tables.
#[inline(always)]
pub fn is_lent() -> bool {
    IS_LENT.load(Relaxed)
}
