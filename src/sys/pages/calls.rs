//! The system calls that map, unmap, commit and protect pages.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;

use libc::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_NONE};

use crate::base::error::{Error, Result};
use crate::base::size::Size;

pub(super) const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// The descriptor argument of a mapping that has no file.
const NO_FILE: RawFd = -1;

/// The size of a page, which on AArch64 may be 64 KiB. This works even before the C library's constructor has run.
pub fn page_bytes() -> usize {
    // SAFETY: `getauxval` has no precondition.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Rounds `address` down to the start of its page.
fn page_start(address: usize) -> usize {
    address / page_bytes() * page_bytes()
}

/// Widens `range` to whole pages. It must end below the last page of the address space.
pub fn around(range: &Range<usize>) -> Range<usize> {
    page_start(range.start)..range.end.next_multiple_of(page_bytes())
}

/// Calls `mmap` without `MAP_FIXED`, so that no existing mapping can be replaced.
pub(super) fn new_mapping(
    hint: usize,
    bytes: usize,
    access: c_int,
    flags: c_int,
    file: RawFd,
    offset: u64,
) -> io::Result<usize> {
    assert!(flags & libc::MAP_FIXED == 0);
    // SAFETY: without `MAP_FIXED`, nothing that exists is replaced.
    match unsafe { libc::mmap(hint as *mut c_void, bytes, access, flags, file, offset as i64) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start as usize),
    }
}

/// Maps new private pages: at `hint` if that range is free, and otherwise anywhere.
pub fn map(bytes: usize, hint: usize) -> Result<usize> {
    new_mapping(hint, bytes, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, NO_FILE, 0).map_err(|cause| {
        let size = Size(bytes as u64);
        Error::OutOfMemory(format!("the system gives no {size} of pages: {cause}. Ask for less, or raise `ulimit -v`."))
    })
}

/// Maps new private pages that the system counts only once they are used. This never calls the C allocator.
pub fn map_unreserved(bytes: usize) -> Option<usize> {
    new_mapping(0, bytes, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, NO_FILE, 0).ok()
}

/// Maps new private pages at exactly `range`, unless some of it is mapped already. Says whether it did.
pub fn map_if_free(range: &Range<usize>) -> bool {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    new_mapping(range.start, range.len(), READ_WRITE, flags, NO_FILE, 0).is_ok_and(|start| start == range.start)
}

/// # Safety
/// The caller has mapped `range`, and no longer uses it.
pub unsafe fn unmap(range: &Range<usize>) -> Result<()> {
    // SAFETY: as the caller promises.
    match unsafe { libc::munmap(range.start as *mut c_void, range.len()) } {
        0 => Ok(()),
        _ => Err(Error::Library(format!("munmap failed: {}.", io::Error::last_os_error()))),
    }
}

/// Makes a mapping and removes it at once, to learn whether and where the system would make it.
fn trial_mapping(hint: usize, bytes: usize, access: c_int, flags: c_int) -> io::Result<usize> {
    let start = new_mapping(hint, bytes, access, flags | MAP_ANONYMOUS, NO_FILE, 0)?;
    // SAFETY: the mapping was just made, and is never used.
    let _ = unsafe { unmap(&(start..start + bytes)) };
    Ok(start)
}

/// Checks that this process could reserve `bytes` of addresses.
#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "there is no transport"))]
pub fn try_addresses(bytes: u64) -> io::Result<()> {
    trial_mapping(0, bytes as usize, PROT_NONE, MAP_PRIVATE).map(drop)
}

/// Checks that the system would give this process `bytes` of shared memory.
#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "there is no transport"))]
pub fn try_shared_memory(bytes: u64) -> io::Result<()> {
    trial_mapping(0, bytes as usize, READ_WRITE, MAP_SHARED).map(drop)
}

/// Whether a mapping of `bytes` would fit at exactly `address`.
#[cfg_attr(not(feature = "openshmem"), allow(dead_code, reason = "only Open MPI's OpenSHMEM needs a fixed address"))]
pub fn is_free(address: usize, bytes: usize) -> bool {
    trial_mapping(address, bytes.max(1), PROT_NONE, MAP_PRIVATE | MAP_NORESERVE).is_ok_and(|start| start == address)
}

/// Whether every page that `range` touches is mapped in this process.
pub fn is_mapped(range: Range<usize>) -> bool {
    let start = page_start(range.start);
    // SAFETY: with this flag, the call only checks the range.
    unsafe { libc::msync(start as *mut _, range.end - start, libc::MS_ASYNC) == 0 }
}

/// Makes the `mremap` system call. UCX may replace the C library's function by one that drops the last argument.
///
/// # Safety
/// The caller owns the pages that this moves or replaces.
unsafe fn remap(from: usize, old_bytes: usize, new_bytes: usize, flags: c_int, to: usize) -> Option<usize> {
    // SAFETY: as the caller promises.
    let start = unsafe { libc::syscall(libc::SYS_mremap, from, old_bytes, new_bytes, flags as usize, to) };
    (start != -1).then_some(start as usize)
}

/// Maps the shared pages of `range` a second time, and gives the new range. Private pages give `None`.
pub fn map_again(range: &Range<usize>) -> Option<Range<usize>> {
    // SAFETY: with an old size of 0, this changes no existing mapping.
    let start = unsafe { remap(range.start, 0, range.len(), libc::MREMAP_MAYMOVE, 0) }?;
    Some(start..start + range.len())
}

/// Whether the page at `start` is shared memory, which a forked child would share with its parent.
pub fn is_shared(start: usize) -> bool {
    let Some(second) = map_again(&(start..start + page_bytes())) else { return false };
    // SAFETY: the mapping was just made, and is never used.
    unsafe { unmap(&second) }.is_ok()
}

/// Moves the mapping `from` to the address `to`, replacing what is there. Says whether it could.
///
/// # Safety
/// The caller owns both ranges.
pub unsafe fn move_over(from: &Range<usize>, to: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { remap(from.start, from.len(), from.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to) }.is_some()
}

/// Backs the pages that `range` touches with memory now, and leaves their contents. Says whether the system had enough.
pub fn commit(range: Range<usize>) -> bool {
    let start = page_start(range.start);
    // SAFETY: this advice changes no contents.
    let status = unsafe { libc::madvise(start as *mut _, range.end - start, libc::MADV_POPULATE_WRITE) };
    // Linux before 5.14 lacks this advice, and has no other way to tell.
    status == 0 || io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// Gives the memory of the whole pages in `range` back to the system. They stay mapped, and read as zeros.
///
/// # Safety
/// `range` is mapped, and holds nothing that is still used.
pub unsafe fn decommit(range: Range<usize>) {
    let start = range.start.next_multiple_of(page_bytes());
    let bytes = page_start(range.end).saturating_sub(start);
    // `MADV_REMOVE` frees shared pages, and `MADV_DONTNEED` private ones.
    for advice in [libc::MADV_REMOVE, libc::MADV_DONTNEED] {
        // SAFETY: as the caller promises.
        unsafe { libc::madvise(start as *mut _, bytes, advice) };
    }
}

/// Makes every later access to `pages` a segmentation fault.
///
/// # Safety
/// This process has no more use for the pages.
pub unsafe fn forbid_access(pages: Range<usize>) {
    // SAFETY: as the caller promises.
    unsafe { libc::mprotect(pages.start as *mut _, pages.len(), PROT_NONE) };
}
