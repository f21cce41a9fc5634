//! The OpenSHMEM library in this process: finding it, and preparing its start.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::base::error::Result;
use crate::compat::open_mpi::{self, StartReduction};
use crate::compat::openshmem as patches;
use crate::diag::report;
use crate::sys::loader::{self, Object};
use crate::transport::capacity::{Capacity, Footprint, SharedMemoryKind, check_mappable};

/// The capacity on which the PEs agreed while the library started, if they did.
pub(super) static AGREED_CAPACITY: OnceLock<Capacity> = OnceLock::new();

/// Whether `object` is an OpenSHMEM library. A profiler defines the same functions, but imports the `pshmem_` ones.
pub fn is_openshmem(object: &Object) -> bool {
    [c"shmem_init", c"shmem_info_get_version", c"shmem_addr_accessible"]
        .iter()
        .all(|name| object.symbol(name).is_some())
        && !object.imports(c"pshmem_init")
}

/// The OpenSHMEM library. It is the last candidate, since a profiler that looks like one must be loaded before it.
pub fn find() -> Option<Object> {
    loader::objects_where(is_openshmem).pop()
}

/// Whether the library has been started. Before OpenSHMEM 1.6 there is no query for that, and Sandia's gives no sign at all.
pub fn is_started() -> bool {
    let Some(library) = find() else { return false };
    let Some(query) = library.symbol(c"shmem_query_initialized") else {
        return patches::is_oshmpi_started(&library) || open_mpi::is_started();
    };
    // SAFETY: this is the function's signature.
    let query = unsafe { std::mem::transmute::<usize, extern "C" fn(&mut c_int)>(query) };
    let mut answer = 0;
    query(&mut answer);
    answer != 0 || open_mpi::is_started()
}

/// Whether the library's waits make progress for MPI too. Sandia's don't, even where it starts through MPI.
#[cfg(feature = "mpi")]
pub(super) fn runs_on_mpi() -> bool {
    open_mpi::library().is_some() || Object::defining(c"OSHMPI_global").is_some()
}

/// Prepares the library's start. `heap_bytes` is `None` where the user's size is bad: the library then starts with its
/// default, so that the PEs can report the error together.
pub(super) fn before_start(heap_bytes: Option<u64>) -> Result<()> {
    match find().or_else(Object::own) {
        Some(library) => patches::before_start(&library, heap_bytes),
        None => Ok(()),
    }
}

/// The size with which the library's heap is started.
#[derive(Clone, Copy)]
pub struct HeapSize {
    pub library_bytes: u64,
    /// The capacity of symmap's heap.
    pub capacity: Capacity,
}

impl HeapSize {
    /// What the library's heap holds besides symmap's heap, where that is in host memory.
    fn overhead_bytes(self) -> u64 {
        self.library_bytes - self.capacity.bytes
    }
}

/// The capacity of symmap's heap inside a library's heap that holds `overhead_bytes` more.
pub(super) fn capacity_beside(overhead_bytes: u64) -> Capacity {
    Capacity::available(&Footprint {
        backing: SharedMemoryKind::SymmetricHeap,
        is_taken_at_once: !open_mpi::commits_heap_lazily(),
        pes_on_node: open_mpi::pes_on_node(),
        heaps_mapped: open_mpi::heaps_mapped(),
        overhead_bytes,
        upcoming_bytes: open_mpi::START_BYTES,
    })
}

/// Has the PEs agree on the least capacity during the next start, and shrinks the library's heap to match. Under Open MPI
/// each PE maps its neighbours' heaps, and the library crashes on one that is too large for it.
///
/// Every PE must call this, or none. A PE whose heap must keep its size passes `None`.
pub fn agree_on_capacity(size: Option<HeapSize>) -> Result<()> {
    // The limits are read again, because MPI has started by then and taken some of the addresses.
    let contribute = move || {
        let Some(size) = size else { return u64::MAX };
        capacity_beside(size.overhead_bytes()).to_word().min(size.capacity.to_word())
    };
    let apply = move |least| {
        if let Some(size) = size
            && let Err(error) = shrink_heap(size, Capacity::from_word(least))
        {
            report::fatal(&error);
        }
    };
    open_mpi::reduce_during_start(StartReduction { contribute: Box::new(contribute), apply: Box::new(apply) })
}

fn shrink_heap(size: HeapSize, agreed: Capacity) -> Result<()> {
    let Some(library) = find() else { return Ok(()) };
    let bytes = size.overhead_bytes() + AGREED_CAPACITY.get_or_init(|| agreed).bytes;
    patches::set_heap_size(&library, Some(bytes))?;
    check_mappable(bytes, open_mpi::heaps_mapped(), open_mpi::START_BYTES)
}
