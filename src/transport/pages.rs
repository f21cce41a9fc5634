//! Making and moving mappings of whole pages.

use std::ffi::c_void;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MREMAP_FIXED, MREMAP_MAYMOVE};

/// New pages at `address` if that is free, or with 0, anywhere.
pub fn map_private(address: usize, bytes: usize) -> *mut c_void {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | if address == 0 { 0 } else { MAP_FIXED_NOREPLACE };
    // SAFETY: no flag lets this replace a mapping.
    unsafe { libc::mmap(address as *mut _, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }
}

/// UCX may replace the C library's `mremap` by one that drops the last argument.
unsafe fn remap(from: usize, from_bytes: usize, bytes: usize, flags: i32, to: usize) -> *mut c_void {
    // SAFETY: the caller is in charge of both ranges.
    unsafe { libc::syscall(libc::SYS_mremap, from, from_bytes, bytes, flags as usize, to) as *mut c_void }
}

/// Maps shared pages a second time. Private ones give `None`.
pub fn second_view(start: usize, bytes: usize) -> Option<*mut c_void> {
    // SAFETY: with an old size of 0, this changes no mapping.
    Some(unsafe { remap(start, 0, bytes, MREMAP_MAYMOVE, 0) }).filter(|&view| view != MAP_FAILED)
}

/// Whether a forked child would share the pages that start at `start` with its parent.
pub fn is_shared(start: usize) -> bool {
    let page = crate::sys::process::page_bytes();
    // SAFETY: this is the view that was just made.
    second_view(start, page).is_some_and(|view| unsafe { libc::munmap(view, page) } == 0)
}

/// Puts the mapping at `from` in the place of what is at `to`. Says whether it could.
///
/// # Safety
/// The caller is in charge of both ranges.
pub unsafe fn move_over(from: *mut c_void, bytes: usize, to: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { remap(from as usize, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED }
}

/// Takes the memory of the pages that `range` touches now, and leaves their contents. Says whether the system had it.
pub fn commit_pages(range: std::ops::Range<usize>) -> bool {
    let start = range.start / crate::sys::process::page_bytes() * crate::sys::process::page_bytes();
    // SAFETY: this advice changes no contents.
    let status = unsafe { libc::madvise(start as *mut _, range.end - start, libc::MADV_POPULATE_WRITE) };
    // Linux before 5.14 has no such call, and no other way to tell.
    status == 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}
