//! Retained mappings: keeps windows mapped while the library that made them finalizes.
//!
//! A `target data` region may enclose the finalize, and a destructor may copy from the device after it. Meanwhile another
//! thread may be in a kernel, or waiting for a signal. So the pages must not be unmapped even for a moment. During the
//! finalize, the library's calls of `munmap`, `shmdt` and `free` come here, and do nothing if they would release a window.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use parking_lot::RwLock;

use crate::sys::{loader, pages};

/// The windows that must stay mapped.
static RETAINED: RwLock<Vec<Range<usize>>> = RwLock::new(Vec::new());

/// Whether a retained window starts in the block at `address`. `bytes` gives the block's length, and is called only if needed.
fn holds_window(address: *const c_void, bytes: impl Fn() -> usize) -> bool {
    if address.is_null() {
        return false;
    }
    let distance_to = |window: &Range<usize>| window.start.checked_sub(address as usize);
    RETAINED.read_recursive().iter().filter_map(distance_to).min().is_some_and(|distance| distance < bytes())
}

unsafe extern "C" fn munmap(address: *mut c_void, bytes: usize) -> c_int {
    if holds_window(address, || bytes) {
        return 0;
    }
    // SAFETY: the arguments are passed on.
    unsafe { libc::munmap(address, bytes) }
}

/// Detaches nothing, since the call has no length by which to tell a window. A library's few other segments cost little.
extern "C" fn shmdt(_: *const c_void) -> c_int {
    0
}

/// MPI takes the window of a rank that is alone on its node from `malloc`.
unsafe extern "C" fn free(address: *mut c_void) {
    // SAFETY: the caller passes a live block of `malloc`.
    if !holds_window(address, || unsafe { libc::malloc_usable_size(address) }) {
        // SAFETY: the argument is passed on.
        unsafe { libc::free(address) }
    }
}

/// Runs `release`, in which a library frees `windows`, but keeps them mapped with their contents. They are whole pages.
pub fn retain_windows(windows: &[Range<usize>], release: impl FnOnce()) {
    if windows.is_empty() {
        return release();
    }
    // A library may unmap by a call that isn't replaced here. A second mapping lets shared pages be put back afterwards.
    let backups: Vec<_> = windows.iter().filter_map(|window| Some((window, pages::map_again(window)?))).collect();
    RETAINED.write().extend_from_slice(windows);

    let replacements = [(c"munmap", munmap as *const ()), (c"shmdt", shmdt as _), (c"free", free as _)];
    loader::diverting(&replacements.map(|(name, function)| (name, function as usize)), release);

    for (window, backup) in backups {
        let was_unmapped = pages::map_if_free(window);
        // SAFETY: the backup is ours, and so are the pages that were just mapped at `window`.
        let is_restored = was_unmapped && unsafe { pages::move_over(&backup, window.start) };
        if !is_restored {
            // SAFETY: the backup is ours, and was never used.
            let _ = unsafe { pages::unmap(&backup) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_window_that_is_unmapped_unseen_is_put_back() {
        const BYTES: usize = 64 << 20;
        // Far from where other threads' mappings go while this one is unmapped.
        const HINT: usize = 0x2000_0000_0000;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the test uses only the mapping that it makes.
        unsafe {
            let address = libc::mmap(HINT as *mut _, BYTES, access, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1, 0);
            let window = address as usize..address as usize + BYTES;
            let word = address.byte_add(70_000).cast::<u64>();
            *word = 7;
            retain_windows(std::slice::from_ref(&window), || assert_eq!(libc::munmap(address, BYTES), 0));
            pages::decommit(window.start..word as usize);
            assert_eq!(*word, 7);
            pages::decommit(window);
            assert_eq!(*word, 0);
        }
    }
}
