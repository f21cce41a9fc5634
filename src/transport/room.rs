//! Whether a heap can be had. A library that finds out for itself may crash or hang.

use crate::error::{Error, Result};
use crate::size::Size;

/// Checks that the system would give this process `bytes` of shared memory, and room to map `heaps` such regions.
pub fn check_mappable(bytes: u64, heaps: u64) -> Result<()> {
    let memory = (bytes, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED);
    for (length, access, flags) in [memory, (bytes.saturating_mul(heaps), libc::PROT_NONE, libc::MAP_PRIVATE)] {
        // SAFETY: this makes a new mapping, which is never touched.
        let trial =
            unsafe { libc::mmap(std::ptr::null_mut(), length as usize, access, flags | libc::MAP_ANONYMOUS, -1, 0) };
        if trial == libc::MAP_FAILED {
            return Err(Error::OutOfMemory(format!(
                "the system refuses {} of shared memory for the heap: {}. Lower SYMMAP_HEAP_SIZE, or raise the \
                 process's limit (ulimit -v).",
                Size(length),
                std::io::Error::last_os_error()
            )));
        }
        // SAFETY: this is the mapping that was just made.
        unsafe { libc::munmap(trial, length as usize) };
    }
    Ok(())
}
