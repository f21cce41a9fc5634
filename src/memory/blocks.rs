//! The table of live blocks: allocating and freeing by kind, and finding the block that holds an address.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::allocator::Allocator;
use super::kind::Kind;
use super::{pins, unified};
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::base::range::IndexedMap;
use crate::base::size::Size;
use crate::job::PROCESS;
use crate::sys::locks::RwLock;

/// Blocks by their addresses, each with the allocator that must free it.
type Blocks = RwLock<IndexedMap<Allocator>>;

/// The blocks of the built-in kinds, except those of the unified heap, which keeps its own record.
static BUILT_IN: Blocks = RwLock::new(IndexedMap::new());
/// The blocks of custom kinds. A custom allocator may carve them out of a block of a built-in kind, so they are kept
/// apart, and are searched first.
static CUSTOM: Blocks = RwLock::new(IndexedMap::new());
/// Whether [`CUSTOM`] has ever had an entry. Until then, a look-up needn't take its lock.
static HAS_CUSTOM: AtomicBool = AtomicBool::new(false);

/// Allocates a block, and gives its address. A block of 0 bytes has a unique address too.
#[inline(always)]
pub fn allocate(bytes: usize, kind: Kind, device: Option<u32>) -> Result<usize> {
    // With this limit, no rounding further down can wrap.
    if bytes > isize::MAX as usize {
        return Err(too_large(bytes));
    }
    let from = |allocator: Result<Allocator>| allocate_from(allocator?, bytes.max(1));
    match kind {
        Kind::Unified => unified::allocate(bytes.max(1), device),
        Kind::Host => from(Ok(Allocator::Malloc)),
        Kind::Pinned => from(Allocator::pinned(device)),
        Kind::Device => from(Allocator::device(device)),
        Kind::Managed => from(Allocator::managed(device)),
        Kind::Custom(kind) => from(Allocator::custom(kind, device)),
    }
    .map_err(|error| Error::while_doing(error, format_args!("can't allocate {} of {kind} memory", Size(bytes as u64))))
}

#[cold]
fn too_large(bytes: usize) -> Error {
    Error::Overflow(format!("a block of {bytes} bytes"))
}

#[inline(never)]
fn allocate_from(allocator: Allocator, bytes: usize) -> Result<usize> {
    let start = allocator.allocate(bytes)?;
    record(start..start.saturating_add(bytes), allocator)?;
    Ok(start)
}

/// Adds a block to the table of its kind.
fn record(block: Range<usize>, allocator: Allocator) -> Result<()> {
    if let Allocator::Custom { .. } = allocator {
        HAS_CUSTOM.store(true, Relaxed);
        if unified::contains(block.start) {
            unified::note_referenced();
        }
        if CUSTOM.write().insert(block.clone(), allocator) {
            return Ok(());
        }
        // The block isn't given back to its allocator, since that might free the live block that it overlaps.
        return Err(Error::Argument(format!(
            "its allocator gave {:#x}, which overlaps a live block of a custom kind. Hand each byte out once.",
            block.start
        )));
    }
    if allocator.kind() == Kind::Pinned
        && let Err(error) = pins::add_block(&block)
    {
        // SAFETY: the block is new, and nobody has seen it.
        let _ = unsafe { allocator.free(&block) };
        return Err(error);
    }
    let mut blocks = BUILT_IN.write();
    while !blocks.insert(block.clone(), allocator) {
        // The program has freed the overlapping block itself, as with C's `free`, and the allocator has reused its place.
        let (stale, ()) = blocks.ranges().last_overlapping(block.clone()).expect("only an overlap is refused");
        blocks.remove(stale.start);
    }
    Ok(())
}

/// The live block that holds `address`, and its allocator. That is `None` for a block of the unified heap.
#[inline]
fn find(address: usize) -> Option<(Range<usize>, Option<Allocator>)> {
    let search = |blocks: &Blocks| blocks.read().find(address).map(|(block, &allocator)| (block, Some(allocator)));
    let custom = if HAS_CUSTOM.load(Relaxed) { search(&CUSTOM) } else { None };
    custom.or_else(|| unified::block_at(address).map(|block| (block, None))).or_else(|| search(&BUILT_IN))
}

/// The kind of the live block that holds `address`.
#[inline]
pub fn kind_of(address: usize) -> Option<Kind> {
    find(address).map(|(_, allocator)| allocator.map_or(Kind::Unified, Allocator::kind))
}

/// The addresses of the live block that holds `address`.
#[inline]
pub fn block_at(address: usize) -> Option<Range<usize>> {
    find(address).map(|(block, _)| block)
}

/// Frees the block that starts at `address`. Gives `false` if the address is in no block, and not in the unified heap.
///
/// # Safety
/// If a block starts at `address`, it is the caller's, and is no longer used.
#[inline(always)]
pub unsafe fn free(address: usize) -> Result<bool> {
    // While no other table can refer to a block of the unified heap, freeing one needs no check.
    if !unified::may_be_referenced() && !PROCESS.registry.has_exchanges_on_blocks() && unified::free(address) {
        return Ok(true);
    }
    // SAFETY: as the caller promises.
    unsafe { free_with_checks(address) }
}

/// Does what [`free`] does, after checking that nothing else still uses the block.
#[inline(never)]
unsafe fn free_with_checks(address: usize) -> Result<bool> {
    let already_freed = || Error::Freed(format!("can't free {address:#x}: no block is live there. Free a block once."));
    let cannot_free = |error| Error::while_doing(error, format_args!("can't free {address:#x}"));
    // A block that the OpenMP runtime holds may be of any kind, or in the symmetric heap, so this check comes first.
    if PROCESS.registry.read().held_by_runtime(DeviceAddress::new(address)).is_some() {
        return Err(cannot_free(Error::Argument(
            "the OpenMP runtime holds it. End its mapping, or give it to omp_target_free.".into(),
        )));
    }
    let Some((block, allocator)) = find(address) else {
        return if unified::contains(address) { Err(already_freed()) } else { Ok(false) };
    };
    let kind = allocator.map_or(Kind::Unified, Allocator::kind);
    if block.start != address {
        return Err(cannot_free(Error::Argument(format!(
            "it is inside the {kind} block at {:#x}. Free it by the address that its allocation returned.",
            block.start
        ))));
    }
    let is_carved_up = || HAS_CUSTOM.load(Relaxed) && CUSTOM.read().ranges().last_overlapping(block.clone()).is_some();
    if !matches!(kind, Kind::Custom(_)) && is_carved_up() {
        return Err(cannot_free(Error::Argument(format!(
            "the {kind} block is in use: blocks of a custom kind lie in it. Free those first, and each once."
        ))));
    }
    let addresses = DeviceAddress::range(block.clone());
    PROCESS.registry.check_block_is_idle(addresses.clone()).map_err(cannot_free)?;
    pins::retire(&block, kind == Kind::Pinned).map_err(cannot_free)?;
    PROCESS.registry.release_block(addresses);
    let blocks = match kind {
        Kind::Unified => return unified::free(address).then_some(true).ok_or_else(already_freed),
        Kind::Custom(_) => &CUSTOM,
        _ => &BUILT_IN,
    };
    // The entry goes first, since another thread may be given the address as soon as it is free.
    let (block, allocator) = blocks.write().remove(address).ok_or_else(already_freed)?;
    // SAFETY: the block came from this allocator, and the caller has given it up.
    if let Err(error) = unsafe { allocator.free(&block) } {
        record(block, allocator)?;
        return Err(cannot_free(error));
    }
    Ok(true)
}
