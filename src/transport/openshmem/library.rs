//! The OpenSHMEM library in this process: finding it, and what every one needs before it starts.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::open_mpi;
use crate::base::error::Result;
use crate::settings::table::SYMMETRIC_SIZE;
use crate::sys::loader::{self, Object};
use crate::sys::pages::sharing;
use crate::transport::capacity::{Capacity, check_mappable};

/// The names under which a user may give the size of the library's heap. The first that is set counts.
pub(super) const HEAP_VARIABLES: [&str; 3] =
    ["SHMEM_SYMMETRIC_HEAP_SIZE", open_mpi::HEAP_VARIABLE, SYMMETRIC_SIZE.name];

/// The size that the library was told for its heap.
static HEAP_BYTES: AtomicU64 = AtomicU64::new(u64::MAX);

/// What [`take_least_capacity`] has left for symmap's heap.
pub(super) static LEAST_CAPACITY: OnceLock<Capacity> = OnceLock::new();

/// Whether it is an OpenSHMEM. A profiler defines the same names, and calls on to the `p` ones or to the next library.
pub fn is_openshmem(object: &Object) -> bool {
    [c"shmem_init", c"shmem_info_get_version", c"shmem_addr_accessible"]
        .iter()
        .all(|name| object.symbol(name).is_some())
        && !object.imports(c"pshmem_init")
}

/// A profiler comes before the library, or it would see nothing.
pub fn find() -> Option<Object> {
    loader::objects_where(is_openshmem).pop()
}

/// The variable from which the library takes the size of its heap.
pub(super) fn heap_variable() -> &'static str {
    if open_mpi::library().is_some() { open_mpi::HEAP_VARIABLE } else { SYMMETRIC_SIZE.name }
}

/// Whether someone has started it. Before version 1.6 there is no query for that, and Sandia's gives no sign at all.
pub fn is_started() -> bool {
    let Some(library) = find() else { return false };
    let mut answer: c_int = 0;
    if let Some(query) = library.symbol(c"shmem_query_initialized") {
        // SAFETY: this is the function's signature.
        unsafe { std::mem::transmute::<usize, extern "C" fn(&mut c_int)>(query)(&mut answer) };
    } else if let Some(state) = library.symbol(c"OSHMPI_global") {
        // SAFETY: that structure starts with the flag.
        answer = unsafe { (state as *const c_int).read() };
    }
    answer != 0 || open_mpi::is_started()
}

/// Whether its waits make progress for MPI too. Sandia's don't, even where it starts through MPI.
#[cfg(feature = "mpi")]
pub(super) fn runs_on_mpi() -> bool {
    open_mpi::library().is_some() || Object::defining(c"OSHMPI_global").is_some()
}

/// With no `heap_bytes`, the caller is about to report a bad size, which must not stop the library first.
pub(super) fn before_start(heap_bytes: Option<u64>) -> Result<()> {
    extern "C" fn ignore() -> c_int {
        0
    }

    // One that is linked statically is in our own object, whose other imports must stay as they are.
    let Some((library, executable)) = find().or_else(Object::own).zip(Object::executable()) else { return Ok(()) };
    let size = |name| (name, heap_bytes.filter(|_| name == heap_variable()));
    loader::tell_settings(&library, HEAP_VARIABLES.into_iter().map(size))?;
    if Object::own().is_some_and(|own| own.is(&library)) {
        return Ok(());
    }

    // These bound the program's static data. An executable that wasn't linked with the library doesn't export them, and
    // the library then finds those of some other object.
    loader::rebind_imports(&library, c"__data_start", executable.data_start())?;
    loader::rebind_imports(&library, c"_end", executable.extent().end)?;
    // Its exit handler finalizes, and so waits for every PE: also after a failure, in a forked child, and before the
    // program's destructors. symmap's own takes its place.
    for name in [c"on_exit", c"__cxa_atexit"] {
        loader::rebind_imports(&library, name, ignore as *const () as usize)?;
    }
    HEAP_BYTES.store(heap_bytes.unwrap_or(u64::MAX), Relaxed);
    share_heap(&library);
    open_mpi::before_start(heap_bytes.unwrap_or(0), [share_heap, leave_unreserved])
}

/// Has the next start cut the library's heap by as much as this PE's `capacity` exceeds the least that any finds once its MPI
/// has taken its share. Each PE maps its neighbours' heaps, and the library crashes on one that is too large for it. Every PE
/// must call this, or none.
pub fn take_least_capacity(capacity: Option<Capacity>) -> Result<()> {
    let now = |capacity: Capacity| {
        super::capacity_beside(HEAP_BYTES.load(Relaxed) - capacity.bytes).to_word().min(capacity.to_word())
    };
    open_mpi::agree_during_start(
        move || capacity.map_or(u64::MAX, now),
        move |least| {
            let Some((capacity, library)) = capacity.zip(find()) else { return };
            let least = LEAST_CAPACITY.get_or_init(|| Capacity::from_word(least));
            let (bytes, heaps) = (HEAP_BYTES.load(Relaxed) - (capacity.bytes - least.bytes), open_mpi::heaps_mapped());
            HEAP_BYTES.store(bytes, Relaxed);
            let told = loader::tell_settings(&library, [(heap_variable(), Some(bytes))].into_iter());
            if let Err(error) = told.and_then(|()| check_mappable(bytes, heaps, open_mpi::START_BYTES)) {
                crate::diag::report::fatal(&error);
            }
        },
    )
}

/// Has a heap that `mapper` would keep private lie in a file, which the PEs of the node can map.
fn share_heap(mapper: &Object) {
    unsafe extern "C" fn mmap(
        at: *mut c_void,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void {
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let is_heap = flags & (private | libc::MAP_HUGETLB) == private && bytes as u64 >= HEAP_BYTES.load(Relaxed);
        let shared = is_heap.then(|| sharing::new_heap_file(bytes)).flatten();
        let (flags, file) = shared.map_or((flags, file), |file| (flags & !private | libc::MAP_SHARED, file));
        // SAFETY: the library gets zeroed pages, as it has asked.
        unsafe { libc::mmap(at, bytes, access, flags, file, offset) }
    }

    // If this fails, the library carries the data itself.
    let _ = loader::rebind_imports(mapper, c"mmap", mmap as *const () as usize);
}

/// Has the system count the pages of the heap that `mapper` makes only as they are used, which a strict one ignores. A System V
/// segment is also made for this user alone.
fn leave_unreserved(mapper: &Object) {
    fn with(flags: c_int, bytes: usize, [huge, unreserved]: [c_int; 2]) -> c_int {
        // An unreserved huge page that is missing is a bus error.
        if flags & huge == 0 && bytes as u64 >= HEAP_BYTES.load(Relaxed) { flags | unreserved } else { flags }
    }

    extern "C" fn shmget(key: libc::key_t, bytes: usize, flags: c_int) -> c_int {
        // `Mappings::keep_to_this_user` would come too late for a process that attaches at once.
        let flags = if bytes as u64 >= HEAP_BYTES.load(Relaxed) { flags & !0o077 } else { flags };
        // SAFETY: the call touches no memory.
        unsafe { libc::shmget(key, bytes, with(flags, bytes, [libc::SHM_HUGETLB, libc::SHM_NORESERVE])) }
    }

    unsafe extern "C" fn mmap(
        at: *mut c_void,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void {
        // SAFETY: the library gets the mapping that it has asked for.
        unsafe {
            libc::mmap(at, bytes, access, with(flags, bytes, [libc::MAP_HUGETLB, libc::MAP_NORESERVE]), file, offset)
        }
    }

    // If this fails, the whole heap is counted.
    for (name, function) in [(c"shmget", shmget as *const ()), (c"mmap", mmap as *const ())] {
        let _ = loader::rebind_imports(mapper, name, function as usize);
    }
}
