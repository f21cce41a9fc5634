//! A private copy of blocks in shared memory, for a child that is about to be forked.

use std::ops::Range;

use super::calls::{around, is_shared, map_unreserved, move_over, unmap};

/// The shared pages around some blocks, and a private copy of the blocks that the child puts in their place.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub start: usize,
    pub bytes: usize,
    /// The address of the copy, if one was made.
    copy: Option<usize>,
}

impl Snapshot {
    /// Notes the pages around `blocks`, and with `should_copy` copies the blocks. Gives `None` if the pages are private.
    ///
    /// # Safety
    /// `blocks` are in order, and lie in one mapping.
    pub unsafe fn take(blocks: &[Range<usize>], should_copy: bool) -> Option<Self> {
        let pages = around(&(blocks.first()?.start..blocks.last()?.end));
        if !is_shared(pages.start) {
            return None;
        }
        let copy = if should_copy { map_unreserved(pages.len()) } else { None };
        if let Some(copy) = copy {
            for block in blocks {
                let destination = copy + (block.start - pages.start);
                // SAFETY: the block lies in `pages`, and so its copy lies in the new mapping.
                unsafe { std::ptr::copy_nonoverlapping(block.start as *const u8, destination as *mut u8, block.len()) };
            }
        }
        Some(Self { start: pages.start, bytes: pages.len(), copy })
    }

    /// Replaces the shared pages by the copy. Says whether there was a copy, and it could be moved.
    ///
    /// # Safety
    /// Only the child calls this, and only once.
    pub unsafe fn install(self) -> bool {
        // SAFETY: the copy is ours, and the child has no other thread that could be using the pages.
        self.copy.is_some_and(|copy| unsafe { move_over(&(copy..copy + self.bytes), self.start) })
    }

    /// Frees the copy.
    ///
    /// # Safety
    /// Only the parent calls this, and only once.
    pub unsafe fn discard(self) {
        if let Some(copy) = self.copy {
            // SAFETY: the copy is ours.
            let _ = unsafe { unmap(&(copy..copy + self.bytes)) };
        }
    }
}
