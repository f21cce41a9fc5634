//! Keeps windows in place when their library ends.
//!
//! A `target data` region may enclose the finalize, and a destructor may copy from the device after it. Meanwhile another
//! thread may be in a kernel, or waiting for a signal. So the pages must not be away even for a moment: the library's
//! calls that would unmap them are answered here, and do nothing.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use parking_lot::RwLock;

use super::pages::{map_private, move_over, second_view};
use crate::sys::loader;
use crate::sys::process::page_bytes;

static KEPT: RwLock<Vec<Range<usize>>> = RwLock::new(Vec::new());

/// Whether a window starts in the block at `address`, whose length is `bytes()`.
fn holds_window(address: *const c_void, bytes: impl Fn() -> usize) -> bool {
    let after = |window: &Range<usize>| window.start.checked_sub(address as usize);
    !address.is_null()
        && KEPT.read_recursive().iter().filter_map(after).min().is_some_and(|distance| distance < bytes())
}

unsafe extern "C" fn munmap(address: *mut c_void, bytes: usize) -> c_int {
    // SAFETY: the arguments are passed on.
    if holds_window(address, || bytes) { 0 } else { unsafe { libc::munmap(address, bytes) } }
}

/// The call gives no length. The few other segments that a library has cost little, so they stay too.
extern "C" fn shmdt(_: *const c_void) -> c_int {
    0
}

/// An MPI takes the window of a rank that is alone on its node from `malloc`.
unsafe extern "C" fn free(address: *mut c_void) {
    // SAFETY: the block is a live one of `malloc`.
    if !holds_window(address, || unsafe { libc::malloc_usable_size(address) }) {
        // SAFETY: the argument is passed on.
        unsafe { libc::free(address) }
    }
}

/// Runs `release`, in which a library gives `windows` up, so that they stay as they are. They are whole pages.
pub fn keep_windows(windows: &[Range<usize>], release: impl FnOnce()) {
    if windows.is_empty() {
        return release();
    }
    // For a library that unmaps by some other call. Shared pages can then at least be put back.
    let views: Vec<_> =
        windows.iter().filter_map(|window| Some((window, second_view(window.start, window.len())?))).collect();
    KEPT.write().extend_from_slice(windows);
    let replacements = [(c"munmap", munmap as *const ()), (c"shmdt", shmdt as _), (c"free", free as _)];
    loader::diverting(&replacements.map(|(name, function)| (name, function as usize)), release);
    for (window, view) in views {
        let is_gone = map_private(window.start, window.len()) as usize == window.start;
        // SAFETY: the view is ours, and so are the pages that were just mapped.
        if !(is_gone && unsafe { move_over(view, window.len(), window.start) }) {
            // SAFETY: the view is ours.
            unsafe { libc::munmap(view, window.len()) };
        }
    }
}

/// Gives the memory of the whole pages in `range` back to the system. They stay mapped, and read as zeros.
///
/// # Safety
/// `range` lies in a window that is mapped, and holds nothing that is still used.
pub unsafe fn empty_pages(range: Range<usize>) {
    let start = range.start.next_multiple_of(page_bytes());
    let bytes = (range.end / page_bytes() * page_bytes()).saturating_sub(start);
    // The first is for shared pages, and the second for private ones.
    for advice in [libc::MADV_REMOVE, libc::MADV_DONTNEED] {
        // SAFETY: as the caller promises.
        unsafe { libc::madvise(start as *mut _, bytes, advice) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_window_that_is_unmapped_unseen_is_put_back() {
        const BYTES: usize = 64 << 20;
        // Far from where other threads' mappings go while this one is away.
        let (hint, access) = (0x2000_0000_0000usize, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the test uses only the mapping that it makes.
        unsafe {
            let window = libc::mmap(hint as *mut _, BYTES, access, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1, 0);
            let (start, word) = (window as usize, window.byte_add(70_000).cast::<u64>());
            *word = 7;
            let windows = std::array::from_fn::<_, 1, _>(|_| start..start + BYTES);
            keep_windows(&windows, || assert_eq!(libc::munmap(window, BYTES), 0));
            empty_pages(start..word as usize);
            assert_eq!(*word, 7);
            empty_pages(start..start + BYTES);
            assert_eq!(*word, 0);
        }
    }
}
