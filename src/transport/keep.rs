//! Keeps buffers usable after the library has taken its window away.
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

/// Puts private pages in the place of `window`, with the contents of `blocks`. Says whether it could.
///
/// # Safety
/// `blocks` lie in `window`, which is in host memory, and which no other thread is using.
pub unsafe fn make_private(window: &Range<usize>, blocks: &[Range<usize>]) -> bool {
    // SAFETY: as the caller promises.
    let (copy, bytes) = (unsafe { copy_of(window, blocks) }, window.len());
    // SAFETY: as above.
    copy != MAP_FAILED
        && unsafe { remap(copy as usize, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, window.start) } != MAP_FAILED
}

/// Runs `release`, which may unmap a window, and then puts the contents of `blocks` back where they were.
///
/// # Safety
/// `blocks` are in order, and lie in one window in host memory, which no other thread is using.
pub unsafe fn keep_contents(blocks: &[Range<usize>], release: impl FnOnce()) {
    let (Some(first), Some(last)) = (blocks.first(), blocks.last()) else { return release() };
    let page = crate::process::page_bytes();
    let start = first.start / page * page;
    let bytes = last.end.next_multiple_of(page) - start;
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
        spare = unsafe { copy_of(&(start..start + bytes), blocks) };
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
