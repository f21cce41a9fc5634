//! Locking pages in memory, and finding the pages that are locked already.

use std::ffi::c_void;
use std::io;
use std::ops::Range;

use super::{limits, mappings};
use crate::base::error::{Error, Result};
use crate::base::range::intersection;
use crate::base::size::Size;

/// Locks all of `pages`, or on failure none. None of them may be locked yet.
pub fn lock(pages: &Range<usize>) -> Result<()> {
    // SAFETY: the kernel checks the range, and leaves its bytes alone.
    if unsafe { libc::mlock(pages.start as *const c_void, pages.len()) } == 0 {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    // The kernel marks pages as locked before it finds that it can't fault them in.
    unlock(pages);
    let limit = match limits::soft_limit(libc::RLIMIT_MEMLOCK) {
        libc::RLIM_INFINITY => "unlimited".into(),
        bytes => Size(bytes).to_string(),
    };
    Err(Error::OutOfMemory(format!(
        "mlock failed: {cause}. RLIMIT_MEMLOCK is {limit}: raise it with `ulimit -l`, or pin less."
    )))
}

/// Unlocks `pages`. The call fails only for pages that the program has unmapped, which are no longer locked anyway.
pub fn unlock(pages: &Range<usize>) {
    // SAFETY: the kernel checks the range, and leaves its bytes alone.
    unsafe { libc::munlock(pages.start as *const c_void, pages.len()) };
}

/// Whether any of `pages` is locked. `msync` refuses to invalidate a locked page, and does nothing to others.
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

/// The runs of locked pages that overlap `pages`, in order. A run may extend beyond `pages`.
pub fn locked_runs(pages: &Range<usize>) -> Result<Vec<Range<usize>>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    if pages.is_empty() || !any_locked(pages)? {
        return Ok(runs);
    }
    // The kernel splits mappings so that each is locked as a whole or not at all.
    let areas = mappings::all_ranges().map_err(|cause| {
        Error::Library(format!("someone else has locked a part of it, and /proc/self/maps can't tell which: {cause}."))
    })?;
    for area in areas {
        let part = intersection(&area, pages);
        if !part.is_empty() && any_locked(&part)? {
            match runs.last_mut() {
                Some(run) if run.end >= area.start => run.end = area.end,
                _ => runs.push(area),
            }
        }
    }
    Ok(runs)
}
