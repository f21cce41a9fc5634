//! A private copy of the live buffers, for a forked child.

use std::ffi::c_void;
use std::ops::Range;

use libc::MAP_FAILED;

use super::pages::{is_shared, map_private, move_over};

/// New pages for `range`, with the contents of `blocks` at their offsets.
unsafe fn copy_of(range: &Range<usize>, blocks: &[Range<usize>]) -> *mut c_void {
    let pages = map_private(0, range.len());
    for block in blocks.iter().filter(|_| pages != MAP_FAILED) {
        let copy = pages.cast::<u8>().wrapping_add(block.start - range.start);
        // SAFETY: the caller's blocks lie in the range, and so their copies in the new pages.
        unsafe { std::ptr::copy_nonoverlapping(block.start as *const u8, copy, block.len()) };
    }
    pages
}

fn pages_around(blocks: &[Range<usize>]) -> Option<Range<usize>> {
    let page = crate::sys::process::page_bytes();
    Some(blocks.first()?.start / page * page..blocks.last()?.end.next_multiple_of(page))
}

/// The shared pages around some blocks, for a child that is about to be forked, and a private copy of them.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub start: usize,
    pub bytes: usize,
    copy: *mut c_void,
}

impl Snapshot {
    /// `None` means that nothing is shared. There is a copy only if it `is_small`.
    ///
    /// # Safety
    /// `blocks` are in order, and lie in one window in host memory.
    pub unsafe fn take(blocks: &[Range<usize>], is_small: bool) -> Option<Self> {
        let pages = pages_around(blocks).filter(|pages| is_shared(pages.start))?;
        // SAFETY: as the caller promises.
        let copy = if is_small { unsafe { copy_of(&pages, blocks) } } else { MAP_FAILED };
        Some(Self { start: pages.start, bytes: pages.len(), copy })
    }

    /// Puts the copy in the place of the shared pages. Says whether there was one.
    ///
    /// # Safety
    /// This is the child, and it does so once.
    pub unsafe fn install(self) -> bool {
        // SAFETY: the copy is ours, and the child has no other thread that could be using the pages.
        self.copy != MAP_FAILED && unsafe { move_over(self.copy, self.bytes, self.start) }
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
