//! Keeps buffers usable after the library has taken its window away.
//!
//! A `target data` region may enclose the finalize, and a destructor may copy from the device after it.

use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MREMAP_FIXED, MREMAP_MAYMOVE};

/// Tells a window whose pages were moved out from a new mapping at its address.
const MARK: u64 = u64::from_ne_bytes(*b"symmap..");

/// Runs `release`, which may unmap a window, and then puts the contents of `blocks` back where they were.
///
/// # Safety
/// `blocks` are in order, and lie in one window in host memory, which no other thread is using.
pub unsafe fn keep_contents(blocks: &[Range<usize>], release: impl FnOnce()) {
    let (Some(first), Some(last)) = (blocks.first(), blocks.last()) else { return release() };
    // SAFETY: `getauxval` has no precondition.
    let page = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    let start = first.start / page * page;
    let bytes = last.end.next_multiple_of(page) - start;
    let map = |address: usize, flags| {
        let flags = flags | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        // SAFETY: no flag lets this replace a mapping.
        unsafe { libc::mmap(address as *mut _, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }
    };

    // UCX may replace the C library's `mremap` by one that drops the last argument.
    let remap = |from: usize, from_bytes: usize, flags: i32, to: usize| {
        // SAFETY: both calls below move or copy only a mapping that this function is in charge of.
        unsafe { libc::syscall(libc::SYS_mremap, from, from_bytes, bytes, flags as usize, to) as *mut libc::c_void }
    };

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
        spare = map(0, 0);
        if spare == MAP_FAILED {
            return release();
        }
        for block in blocks {
            let copy = spare.cast::<u8>().wrapping_add(block.start - start);
            // SAFETY: the block lies in the window, and its copy at the same offset in the new mapping.
            unsafe { std::ptr::copy_nonoverlapping(block.start as *const u8, copy, block.len()) };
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
