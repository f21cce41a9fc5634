//! Patches of the calls by which an OpenSHMEM library, or a library below it, maps the symmetric heap.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::loader::{self, Object};
use crate::sys::pages::sharing;

/// The size that the library was given for its heap. The patches take any allocation this large for the heap.
static HEAP_BYTES: AtomicU64 = AtomicU64::new(u64::MAX);

/// With `None`, the size is unknown, and no allocation is patched.
pub(super) fn note_heap_size(bytes: Option<u64>) {
    HEAP_BYTES.store(bytes.unwrap_or(u64::MAX), Relaxed);
}

fn is_heap_sized(bytes: usize) -> bool {
    bytes as u64 >= HEAP_BYTES.load(Relaxed)
}

/// Where `mapper` would map the heap as private memory, puts a file behind it, which the node's other PEs can map.
pub(super) fn share_heap(mapper: &Object) {
    unsafe extern "C" fn mmap(
        address: *mut c_void,
        bytes: usize,
        access: c_int,
        mut flags: c_int,
        mut file: c_int,
        offset: i64,
    ) -> *mut c_void {
        const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        if flags & (PRIVATE | libc::MAP_HUGETLB) == PRIVATE
            && is_heap_sized(bytes)
            && let Some(heap_file) = sharing::new_heap_file(bytes)
        {
            flags = flags & !PRIVATE | libc::MAP_SHARED;
            file = heap_file;
        }
        // SAFETY: the library gets zeroed pages, as it has asked.
        unsafe { libc::mmap(address, bytes, access, flags, file, offset) }
    }

    // If this fails, the library carries the data between the node's PEs itself.
    let _ = loader::rebind_imports(mapper, c"mmap", mmap as *const () as usize);
}

/// Has the system count the pages of the heap that `mapper` makes only as they are used, unless it doesn't overcommit.
/// Also keeps a System V segment to this user.
///
/// Huge pages stay reserved, because a missing huge page that wasn't reserved is a bus error.
pub(super) fn leave_unreserved(mapper: &Object) {
    extern "C" fn shmget(key: libc::key_t, bytes: usize, mut flags: c_int) -> c_int {
        if is_heap_sized(bytes) {
            // `SharedMappings::keep_to_this_user` would come too late for a process that attaches at once.
            flags &= !0o077;
            if flags & libc::SHM_HUGETLB == 0 {
                flags |= libc::SHM_NORESERVE;
            }
        }
        // SAFETY: the call touches no memory.
        unsafe { libc::shmget(key, bytes, flags) }
    }

    unsafe extern "C" fn mmap(
        address: *mut c_void,
        bytes: usize,
        access: c_int,
        mut flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void {
        if is_heap_sized(bytes) && flags & libc::MAP_HUGETLB == 0 {
            flags |= libc::MAP_NORESERVE;
        }
        // SAFETY: the library gets the mapping that it has asked for.
        unsafe { libc::mmap(address, bytes, access, flags, file, offset) }
    }

    // If these fail, the whole heap is counted.
    let _ = loader::rebind_imports(mapper, c"shmget", shmget as *const () as usize);
    let _ = loader::rebind_imports(mapper, c"mmap", mmap as *const () as usize);
}
