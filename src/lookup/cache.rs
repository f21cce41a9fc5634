//! The lookup cache: each thread's copy of the registry's answers, which is valid until the registry's version changes.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;

use super::region::{Residence, Span};
use crate::base::range::{RangeCache, Vacant};
use crate::heap::registry::{Provenance, Registry};
use crate::sys::pages;
use crate::sys::process::PerThread;

/// What a range of the program's addresses names.
#[derive(Clone, Copy)]
pub struct CacheEntry {
    pub span: Span,
    /// Added, with wrapping, to an address of the program's, this gives the address in `span`. It is 0 unless the program's
    /// address is the host address of mapped data, or has the host mark.
    pub displacement: usize,
    /// A transfer whose remote side ends at or below this address of the program's is in bounds on every PE, and may take the
    /// fast path. It is 0 if every transfer needs the slow path, to be counted, warned of or refused.
    pub remote_end: usize,
    /// As `remote_end`, for the local side.
    pub local_end: usize,
    /// Why it is not symmetric, if it is a device copy.
    pub provenance: Option<Provenance>,
    /// Whether this thread's `nowait` tasks have yet to be told when it is used as the local side.
    pub must_tell_tasks: bool,
    /// Whether `SYMMAP_STRICT` must check that, as the remote side, it can't also mean an earlier buffer that is longer on the peer.
    pub may_be_ambiguous: bool,
    /// Whether it is the host's address of a `declare target` global or of a small map, which a program may well be using on
    /// the host.
    pub is_parameter_block: bool,
    /// Whether it is the host's address of a struct of which only some members are mapped.
    pub has_gaps: bool,
    /// Whether it is in a map that the hook hasn't seen. Its span then has only the bytes that were asked for.
    pub is_untracked: bool,
}

impl Vacant for CacheEntry {
    const VACANT: Self = Self {
        span: Span::local(0, 0, Residence::Host),
        displacement: 0,
        remote_end: 0,
        local_end: 0,
        provenance: None,
        must_tell_tasks: false,
        may_be_ambiguous: false,
        is_parameter_block: false,
        has_gaps: false,
        is_untracked: false,
    };
}

impl CacheEntry {
    /// Whether it is plain memory, in no buffer that symmap knows.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.span.segment.is_none() && self.provenance.is_none()
    }

    /// How many bytes the program's `address` is from the start of the span.
    #[inline(always)]
    pub fn index_of(&self, address: usize) -> usize {
        address.wrapping_add(self.displacement) - self.span.address
    }
}

type Cache = RangeCache<CacheEntry, 128>;

thread_local! {
    /// Null until the thread has something to cache. A thread-local of the cache's size would take stack space from every thread
    /// in the process, and some have only 16 KiB.
    static CACHE: Cell<*const Cache> = const { Cell::new(std::ptr::null()) };
}

/// Gives this thread its cache, in pages of its own, so that communication never calls the C allocator.
#[cold]
fn new_cache() -> Option<*const Cache> {
    unsafe extern "C" fn release(cache: *mut c_void) {
        CACHE.set(std::ptr::null());
        // SAFETY: these are the thread's pages, and no call of its is under way.
        unsafe { libc::munmap(cache, size_of::<Cache>()) };
    }

    /// An empty cache to copy from, so that none is built on the thread's stack.
    struct Blank(Cache);
    // SAFETY: it is only ever copied.
    unsafe impl Sync for Blank {}
    static BLANK: Blank = Blank(Cache::new());

    static PAGES: PerThread = PerThread::new();
    let make = || match pages::map_unreserved(size_of::<Cache>()) {
        None => std::ptr::null_mut(),
        Some(start) => {
            // SAFETY: the pages are new, and large enough.
            unsafe { (start as *mut Cache).copy_from_nonoverlapping(&BLANK.0, 1) };
            start as *mut c_void
        }
    };
    // SAFETY: `release` unmaps what `make` maps.
    CACHE.set(unsafe { PAGES.get_or(make, release) }.cast());
    Some(CACHE.get()).filter(|cache| !cache.is_null())
}

/// This thread's cache, for the duration of one call. After the finalize, and in a forked child, it lets no put take the fast path.
#[derive(Clone, Copy)]
pub struct LookupCache {
    /// The raw pointer also keeps the struct from being sent to another thread.
    cache: *const Cache,
    version: u64,
}

impl LookupCache {
    #[inline(always)]
    pub fn new(registry: &Registry) -> Self {
        Self { cache: CACHE.get(), version: registry.version() }
    }

    /// The cached entry for `address`.
    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<CacheEntry> {
        self.get_with_hint(address, address)
    }

    /// As [`get`](Self::get). It first tries the entry that was last found with the same `hint`.
    #[inline(always)]
    pub fn get_with_hint(&self, address: usize, hint: usize) -> Option<CacheEntry> {
        // SAFETY: the cache lasts as long as this thread.
        unsafe { self.cache.as_ref() }?.find_by(self.version, address, hint).map(|(_, entry)| entry)
    }

    /// Where the CPU finds this PE's `bytes` at `address`, if the cache shows that they pass every check.
    #[inline(always)]
    pub fn local_address(&self, address: usize, bytes: usize) -> Option<usize> {
        let entry = self.get(address)?;
        (address.checked_add(bytes)? <= entry.local_end).then_some(address.wrapping_add(entry.displacement))
    }

    /// Caches `entry` for the addresses in `range`. If there is no memory for a cache, it does nothing.
    pub fn insert(&self, range: Range<usize>, entry: CacheEntry) {
        if let Some(cache) = Some(CACHE.get()).filter(|cache| !cache.is_null()).or_else(new_cache) {
            // SAFETY: as above.
            unsafe { &*cache }.insert(self.version, range, entry);
        }
    }
}
