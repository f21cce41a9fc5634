//! Patches that every OpenSHMEM library gets before it starts.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::open_mpi;
use crate::base::error::Result;
use crate::settings::table::SYMMETRIC_SIZE;
use crate::sys::loader::{self, Object};
use crate::sys::pages::sharing;

/// The variables in which a user may give the size of the library's heap. The first that is set counts.
pub const HEAP_VARIABLES: [&str; 3] = ["SHMEM_SYMMETRIC_HEAP_SIZE", open_mpi::HEAP_VARIABLE, SYMMETRIC_SIZE.name];

/// The size that the library was given for its heap. The patches below take any allocation this large for the heap.
static HEAP_BYTES: AtomicU64 = AtomicU64::new(u64::MAX);

/// The variable from which the loaded library takes the size of its heap.
pub fn heap_variable() -> &'static str {
    if open_mpi::library().is_some() { open_mpi::HEAP_VARIABLE } else { SYMMETRIC_SIZE.name }
}

/// Has `library` find `bytes` as the size of its heap, whatever the environment says. With `None` it finds no size.
pub fn set_heap_size(library: &Object, bytes: Option<u64>) -> Result<()> {
    HEAP_BYTES.store(bytes.unwrap_or(u64::MAX), Relaxed);
    let variables = HEAP_VARIABLES.into_iter().map(|name| (name, bytes.filter(|_| name == heap_variable())));
    loader::tell_settings(library, variables)
}

/// Whether `library` is OSHMPI, and has been started.
pub fn is_oshmpi_started(library: &Object) -> bool {
    // SAFETY: the structure starts with the flag.
    library.symbol(c"OSHMPI_global").is_some_and(|state| unsafe { (state as *const c_int).read() } != 0)
}

/// Patches `library`, which is about to start with a heap of `heap_bytes`, or of its default size.
pub fn before_start(library: &Object, heap_bytes: Option<u64>) -> Result<()> {
    let Some(executable) = Object::executable() else { return Ok(()) };
    set_heap_size(library, heap_bytes)?;
    // A library that is linked statically is in symmap's own object, whose other imports must stay as they are.
    if Object::own().is_some_and(|own| own.is(library)) {
        return Ok(());
    }
    point_at_static_data(library, &executable)?;
    drop_exit_handler(library)?;
    share_heap(library);
    open_mpi::before_start(heap_bytes.unwrap_or(0))
}

/// Gives `library` the two symbols that enclose the program's static data. An executable that wasn't linked with the
/// library doesn't export them, and the library would then find those of some other object.
fn point_at_static_data(library: &Object, executable: &Object) -> Result<()> {
    loader::rebind_imports(library, c"__data_start", executable.data_start())?;
    loader::rebind_imports(library, c"_end", executable.extent().end)?;
    Ok(())
}

/// Keeps `library` from registering an exit handler. That handler finalizes, and so waits for every PE: also after a
/// failure, in a forked child, and before the program's destructors. symmap's own handler takes its place.
fn drop_exit_handler(library: &Object) -> Result<()> {
    extern "C" fn ignore() -> c_int {
        0
    }

    for name in [c"on_exit", c"__cxa_atexit"] {
        loader::rebind_imports(library, name, ignore as *const () as usize)?;
    }
    Ok(())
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
