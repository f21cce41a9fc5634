//! The live blocks of all kinds.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::kind::Kind;
use super::source::Source;
use super::{pins, unified};
use crate::base::error::{Error, Result};
use crate::base::range::IndexedMap;
use crate::base::size::Size;
use crate::directory;
use crate::sys::locks::RwLock;

type Blocks = RwLock<IndexedMap<Source>>;

/// The unified heap knows its blocks itself.
static BUILT_IN: Blocks = RwLock::new(IndexedMap::new());
/// A custom allocator may carve up a block of a built-in kind. So its blocks are kept apart, and come first.
static CUSTOM: Blocks = RwLock::new(IndexedMap::new());
static HAS_CUSTOM: AtomicBool = AtomicBool::new(false);

/// Takes a block. One of 0 bytes has an address of its own too.
#[inline(always)]
pub fn allocate(bytes: usize, kind: Kind, device: Option<u32>) -> Result<usize> {
    // With this bound, no rounding further down can wrap.
    if bytes > isize::MAX as usize {
        return Err(too_large(bytes));
    }
    let from = |source: Result<Source>| allocate_from(source?, bytes.max(1));
    match kind {
        Kind::Unified => unified::allocate(bytes.max(1), device),
        Kind::Host => from(Ok(Source::Malloc)),
        Kind::Pinned => from(Source::pinned(device)),
        Kind::Device => from(Source::device(device)),
        Kind::Managed => from(Source::managed(device)),
        Kind::Custom(kind) => from(Source::custom(kind, device)),
    }
    .map_err(|error| Error::while_doing(error, format_args!("can't allocate {} of {kind} memory", Size(bytes as u64))))
}

#[cold]
fn too_large(bytes: usize) -> Error {
    Error::Overflow(format!("a block of {bytes} bytes"))
}

#[inline(never)]
fn allocate_from(source: Source, bytes: usize) -> Result<usize> {
    let start = source.allocate(bytes)?;
    enter(start..start.saturating_add(bytes), source).map(|()| start)
}

fn enter(block: Range<usize>, source: Source) -> Result<()> {
    if let Source::Custom(..) = source {
        HAS_CUSTOM.store(true, Relaxed);
        if unified::contains(block.start) {
            unified::note_lent();
        }
        // A refused block isn't given back: that might free the live one.
        return CUSTOM.write().insert(block.clone(), source).then_some(()).ok_or_else(|| {
            Error::Argument(format!(
                "its allocator gave {:#x}, which overlaps a live block of a custom kind. Hand each byte out once.",
                block.start
            ))
        });
    }
    if source.kind() == Kind::Pinned {
        // SAFETY: the block is new, and nobody has seen it.
        pins::add_block(&block).inspect_err(|_| drop(unsafe { source.free(&block) }))?;
    }
    let mut blocks = BUILT_IN.write();
    while !blocks.insert(block.clone(), source) {
        // The program has freed that one behind our back, as with `free`, and its allocator has reused the place.
        let (stale, ()) = blocks.ranges().last_overlapping(block.clone()).expect("only an overlap is refused");
        blocks.remove(stale.start);
    }
    Ok(())
}

/// The live block that holds `address`. One of the unified heap has no source.
#[inline]
fn find(address: usize) -> Option<(Range<usize>, Option<Source>)> {
    let search = |blocks: &Blocks| blocks.read().find(address).map(|(block, &source)| (block, Some(source)));
    let custom = if HAS_CUSTOM.load(Relaxed) { search(&CUSTOM) } else { None };
    custom.or_else(|| unified::block_at(address).map(|block| (block, None))).or_else(|| search(&BUILT_IN))
}

#[inline]
pub fn kind_of(address: usize) -> Option<Kind> {
    find(address).map(|(_, source)| source.map_or(Kind::Unified, Source::kind))
}

/// Where the live block that holds `address` starts.
pub fn start_of(address: usize) -> Option<usize> {
    find(address).map(|(block, _)| block.start)
}

/// Frees the block that starts at `address`. Gives `false` if the address is in no memory of the registry's.
///
/// # Safety
/// If it is such a block, it is the caller's, and is no longer used.
#[inline(always)]
pub unsafe fn free(address: usize) -> Result<bool> {
    if !unified::is_lent() && !directory::has_used_blocks() && unified::free(address) {
        return Ok(true);
    }
    // SAFETY: as the caller promises.
    unsafe { free_with_checks(address) }
}

#[inline(never)]
unsafe fn free_with_checks(address: usize) -> Result<bool> {
    let already_freed = || Error::Freed(format!("can't free {address:#x}: no block is live there. Free a block once."));
    let refusal = |error| Error::while_doing(error, format_args!("can't free {address:#x}"));
    // The runtime's blocks may be of any kind, or of the symmetric heap.
    if directory::read().held_by_runtime(address).is_some() {
        return Err(refusal(Error::Argument(
            "the OpenMP runtime holds it. End its mapping, or give it to omp_target_free.".into(),
        )));
    }
    let Some((block, source)) = find(address) else {
        return if unified::contains(address) { Err(already_freed()) } else { Ok(false) };
    };
    let kind = source.map_or(Kind::Unified, Source::kind);
    if block.start != address {
        return Err(refusal(Error::Argument(format!(
            "it is inside the {kind} block at {:#x}. Free it by the address that its allocation returned.",
            block.start
        ))));
    }
    let is_carved_up = || HAS_CUSTOM.load(Relaxed) && CUSTOM.read().ranges().last_overlapping(block.clone()).is_some();
    if !matches!(kind, Kind::Custom(_)) && is_carved_up() {
        return Err(refusal(Error::Argument(format!(
            "the {kind} block is in use: blocks of a custom kind lie in it. Free those first, and each once."
        ))));
    }
    directory::check_block_is_idle(address).map_err(refusal)?;
    pins::retire(&block, kind == Kind::Pinned).map_err(refusal)?;
    directory::release_block(address);
    let blocks = match kind {
        Kind::Unified => return unified::free(address).then_some(true).ok_or_else(already_freed),
        Kind::Custom(_) => &CUSTOM,
        _ => &BUILT_IN,
    };
    // The entry goes first, since another thread may be given the address as soon as it is free.
    let (block, source) = blocks.write().remove(address).ok_or_else(already_freed)?;
    // SAFETY: the block came from this source, and the caller has given it up.
    if let Err(error) = unsafe { source.free(&block) } {
        enter(block, source)?;
        return Err(refusal(error));
    }
    Ok(true)
}
