//! Keeps buffers usable after the library has taken its window away, and in a forked child.
//!
//! A `target data` region may enclose the finalize, and a destructor may copy from the device after it.

use std::ffi::c_void;
use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MREMAP_FIXED, MREMAP_MAYMOVE};

/// Tells a window whose pages were moved out from a new mapping at its address.
const MARK: u64 = u64::from_ne_bytes(*b"symmap..");

fn map_private(address: usize, bytes: usize, flags: i32) -> *mut c_void {
    let flags = flags | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    // SAFETY: no caller's flag lets this replace a mapping.
    unsafe { libc::mmap(address as *mut _, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }
}

/// UCX may replace the C library's `mremap` by one that drops the last argument.
unsafe fn remap(from: usize, from_bytes: usize, bytes: usize, flags: i32, to: usize) -> *mut c_void {
    // SAFETY: the caller is in charge of both ranges.
    unsafe { libc::syscall(libc::SYS_mremap, from, from_bytes, bytes, flags as usize, to) as *mut c_void }
}

/// New pages for `range`, with the contents of `blocks` at their offsets.
unsafe fn copy_of(range: &Range<usize>, blocks: &[Range<usize>]) -> *mut c_void {
    let pages = map_private(0, range.len(), 0);
    for block in blocks.iter().filter(|_| pages != MAP_FAILED) {
        let copy = pages.cast::<u8>().wrapping_add(block.start - range.start);
        // SAFETY: the caller's blocks lie in the range, and so their copies in the new pages.
        unsafe { std::ptr::copy_nonoverlapping(block.start as *const u8, copy, block.len()) };
    }
    pages
}

fn pages_around(blocks: &[Range<usize>]) -> Option<Range<usize>> {
    let page = crate::process::page_bytes();
    Some(blocks.first()?.start / page * page..blocks.last()?.end.next_multiple_of(page))
}

/// Whether a forked child would share the pages that start at `start` with its parent.
pub fn is_shared(start: usize) -> bool {
    let page = crate::process::page_bytes();
    // SAFETY: with an old size of 0, this only makes a second view of shared pages, and fails on private ones.
    let view = unsafe { remap(start, 0, page, MREMAP_MAYMOVE, 0) };
    // SAFETY: this is the view that was just made.
    view != MAP_FAILED && unsafe { libc::munmap(view, page) } == 0
}

/// The shared pages around some blocks, for a child that is about to be forked, and a private copy of them.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub start: usize,
    pub bytes: usize,
    copy: *mut c_void,
}

impl Snapshot {
    /// `None` means that nothing is shared. There is no copy where the blocks have more than `limit` bytes.
    ///
    /// # Safety
    /// `blocks` are in order, and lie in one window in host memory.
    pub unsafe fn take(blocks: &[Range<usize>], limit: usize) -> Option<Self> {
        let pages = pages_around(blocks).filter(|pages| is_shared(pages.start))?;
        let is_small = blocks.iter().map(Range::len).sum::<usize>() <= limit;
        // SAFETY: as the caller promises.
        let copy = if is_small { unsafe { copy_of(&pages, blocks) } } else { MAP_FAILED };
        Some(Self { start: pages.start, bytes: pages.len(), copy })
    }

    /// Puts the copy in the place of the shared pages. Says whether there was one.
    ///
    /// # Safety
    /// This is the child, and it does so once.
    pub unsafe fn install(self) -> bool {
        let flags = MREMAP_MAYMOVE | MREMAP_FIXED;
        // SAFETY: the copy is ours, and the child has no other thread that could be using the pages.
        self.copy != MAP_FAILED
            && unsafe { remap(self.copy as usize, self.bytes, self.bytes, flags, self.start) } != MAP_FAILED
    }

    /// # Safety
    /// This is the parent, and it does so once.
    pub unsafe fn discard(self) {
        if self.copy != MAP_FAILED {
            // SAFETY: the copy is ours.
            unsafe { libc::munmap(self.copy, self.bytes) };
        }
    }
}

/// Runs `release`, which may unmap a window, and then puts the contents of `blocks` back where they were.
///
/// # Safety
/// `blocks` are in order, and lie in one window in host memory, which no other thread is using.
pub unsafe fn keep_contents(blocks: &[Range<usize>], release: impl FnOnce()) {
    let Some(pages) = pages_around(blocks) else { return release() };
    let (start, bytes) = (pages.start, pages.len());
    let map = |address, flags| map_private(address, bytes, flags);
    // SAFETY: each call below moves or copies only a mapping that this function is in charge of.
    let remap = |from, from_bytes, flags, to| unsafe { remap(from, from_bytes, bytes, flags, to) };

    // With an old size of 0, this makes a second view of shared pages, and fails on private ones.
    let mut spare = remap(start, 0, MREMAP_MAYMOVE, 0);
    let (mark, mut is_moved) = (start as *mut u64, false);
    if spare == MAP_FAILED {
        // This takes private pages away, and leaves the library an empty range to unmap. It needs Linux 5.7.
        spare = remap(start, bytes, MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP, 0);
        is_moved = spare != MAP_FAILED;
    }
    if is_moved {
        // SAFETY: the empty range is still part of the window.
        unsafe { mark.write_volatile(MARK) };
    }
    if spare == MAP_FAILED {
        // SAFETY: as the caller promises.
        spare = unsafe { copy_of(&pages, blocks) };
        if spare == MAP_FAILED {
            return release();
        }
    }

    release();

    // SAFETY: the word is read only where the whole range is mapped.
    let is_left_empty =
        || is_moved && unsafe { libc::msync(mark.cast(), bytes, libc::MS_ASYNC) == 0 && mark.read_volatile() == MARK };
    if map(start, MAP_FIXED_NOREPLACE) as usize == start || is_left_empty() {
        remap(spare as usize, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start);
    } else {
        // SAFETY: the library has left the window mapped, so the spare is not needed.
        unsafe { libc::munmap(spare, bytes) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contents_outlive_shared_and_private_windows() {
        const BYTES: usize = 64 << 20;
        for sharing in [libc::MAP_SHARED, MAP_PRIVATE] {
            // Far from where other threads' mappings go while this one is away.
            let (hint, access) = (0x2000_0000_0000 + sharing as usize * BYTES, libc::PROT_READ | libc::PROT_WRITE);
            // SAFETY: the test uses only the mapping that it makes.
            unsafe {
                let window = libc::mmap(hint as *mut _, BYTES, access, sharing | MAP_ANONYMOUS, -1, 0);
                let words = [window as usize + 256, window as usize + 70_000];
                words.iter().for_each(|&word| *(word as *mut usize) = word);
                keep_contents(&words.map(|word| word..word + 8), || {});
                assert_eq!(words.map(|word| *(word as *const usize)), words);
                keep_contents(&words.map(|word| word..word + 8), || assert_eq!(libc::munmap(window, BYTES), 0));
                assert_eq!(words.map(|word| *(word as *const usize)), words);
            }
        }
    }
}
