//! Whether a heap can be had. A library that finds out for itself may crash or hang.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procfs_core::process::MMapPath;

use super::sharing::Mappings;
#[cfg(any(feature = "openshmem", feature = "mpi"))]
use crate::error::{Error, Result};

/// The folder in which the library has made the file of `window`, and how many bytes are free there. Often it has none.
pub fn behind(window: &Range<usize>) -> Option<(PathBuf, u64)> {
    let mappings = Mappings::current();
    let map = mappings.holding(window)?;
    let MMapPath::Path(file) = &map.pathname else { return None };
    let folder = file.parent()?;
    // Memory that is in no folder has a name that looks like a path too.
    folder.metadata().ok().filter(|facts| facts.dev() == libc::makedev(map.dev.0 as u32, map.dev.1 as u32))?;
    let (name, mut facts) = (CString::new(folder.as_os_str().as_bytes()).ok()?, MaybeUninit::<libc::statvfs>::zeroed());
    // SAFETY: the call writes one structure, or fails and leaves the zeros.
    let (_, facts) = unsafe { (libc::statvfs(name.as_ptr(), facts.as_mut_ptr()), facts.assume_init()) };
    (facts.f_blocks != 0).then(|| (folder.into(), facts.f_bavail * facts.f_frsize))
}

/// Checks that the system would give this process `bytes` of shared memory, and room to map `heaps` such regions.
#[cfg(any(feature = "openshmem", feature = "mpi"))]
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
                crate::size::Size(length),
                std::io::Error::last_os_error()
            )));
        }
        // SAFETY: this is the mapping that was just made.
        unsafe { libc::munmap(trial, length as usize) };
    }
    Ok(())
}
