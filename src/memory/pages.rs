//! Whole pages from the kernel, and its locks on them.

use std::ffi::c_void;
use std::io;
use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::sys::process::page_bytes;

/// The pages that `range` has bytes on. It must end below the last page of the address space.
pub fn around(range: &Range<usize>) -> Range<usize> {
    let page = page_bytes();
    range.start / page * page..range.end.next_multiple_of(page)
}

/// Maps new pages, at `wish` if there is room.
pub fn map(bytes: usize, wish: usize) -> Result<usize> {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: without `MAP_FIXED`, nothing that exists is replaced.
    match unsafe { libc::mmap(wish as *mut c_void, bytes, protection, flags, -1, 0) } {
        libc::MAP_FAILED => {
            let cause = io::Error::last_os_error();
            Err(Error::OutOfMemory(format!(
                "the system gives no {} of pages: {cause}. Ask for less, or raise `ulimit -v`.",
                Size(bytes as u64)
            )))
        }
        address => Ok(address as usize),
    }
}

/// # Safety
/// `range` came from [`map`], and is no longer used.
pub unsafe fn unmap(range: &Range<usize>) -> Result<()> {
    // SAFETY: as the caller promises.
    match unsafe { libc::munmap(range.start as *mut c_void, range.len()) } {
        0 => Ok(()),
        _ => Err(Error::Library(format!("munmap failed: {}.", io::Error::last_os_error()))),
    }
}

/// Locks all of `pages`, none of which is locked yet, or none.
pub fn lock(pages: &Range<usize>) -> Result<()> {
    // SAFETY: the kernel checks the range, and leaves its bytes alone.
    if unsafe { libc::mlock(pages.start as *const c_void, pages.len()) } == 0 {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    // The kernel marks pages as locked before it finds that it can't fault them in.
    unlock(pages);
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the kernel writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    let limit =
        if limit.rlim_cur == libc::RLIM_INFINITY { "unlimited".into() } else { Size(limit.rlim_cur).to_string() };
    Err(Error::OutOfMemory(format!(
        "mlock failed: {cause}. RLIMIT_MEMLOCK is {limit}: raise it with `ulimit -l`, or pin less."
    )))
}

/// This fails only for pages that the program has unmapped, and those are not locked any more.
pub fn unlock(pages: &Range<usize>) {
    // SAFETY: the kernel checks the range, and leaves its bytes alone.
    unsafe { libc::munlock(pages.start as *const c_void, pages.len()) };
}

/// Whether any of `pages` is locked. `msync` refuses to invalidate such a page, and does nothing to others.
fn any_locked(pages: &Range<usize>) -> Result<bool> {
    // SAFETY: the kernel checks the range, and leaves its bytes alone.
    if unsafe { libc::msync(pages.start as *mut c_void, pages.len(), libc::MS_ASYNC | libc::MS_INVALIDATE) } == 0 {
        return Ok(false);
    }
    match io::Error::last_os_error().raw_os_error() {
        Some(libc::EBUSY) => Ok(true),
        _ => Err(Error::Argument("not all of it is memory of this process. Check the address and the size.".into())),
    }
}

/// The whole runs of locked pages that reach into `pages`, in order.
pub fn locked_runs(pages: &Range<usize>) -> Result<Vec<Range<usize>>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    if pages.is_empty() || !any_locked(pages)? {
        return Ok(runs);
    }
    // Each line is an area that is locked as a whole or not at all.
    let areas = std::fs::read("/proc/self/maps").map_err(|cause| {
        Error::Library(format!("someone else has locked a part of it, and /proc/self/maps can't tell which: {cause}."))
    })?;
    let parse = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    for area in String::from_utf8_lossy(&areas).lines().filter_map(parse) {
        let part = crate::base::range::intersection(&area, pages);
        if !part.is_empty() && any_locked(&part)? {
            match runs.last_mut() {
                Some(run) if run.end >= area.start => run.end = area.end,
                _ => runs.push(area),
            }
        }
    }
    Ok(runs)
}
