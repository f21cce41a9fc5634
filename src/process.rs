//! Facts about this process and its node.

use crate::digest;

/// A number for the calling thread. Unlike `std::thread::current()`, it can be had while the process exits.
#[inline]
pub fn this_thread() -> usize {
    // SAFETY: `pthread_self` has no precondition.
    unsafe { libc::pthread_self() as usize }
}

/// A digest of the host name.
pub fn this_node() -> u64 {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most the length given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    digest::of_text(String::from_utf8_lossy(&name).trim_end_matches('\0'))
}

/// The size of a page, which on AArch64 may be 64 KiB. It is known before the C library's constructor has run.
pub fn page_bytes() -> usize {
    // SAFETY: `getauxval` has no precondition.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}
