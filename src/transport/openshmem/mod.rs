//! The transport over OpenSHMEM 1.4.

mod active_message;
pub mod library;
mod window;

use std::ffi::{CStr, c_int, c_long};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use shmem_sys as sys;

use super::capacity::{Capacity, OVERHEAD_BYTES, check_mappable};
use super::interface::{Progress, Transport, Window};
use super::library_lock::{LibraryLock, ThreadLevel};
use super::point_to_point::PointToPoint;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::size::{Size, as_setting};
use crate::compat::open_mpi;
use crate::compat::openshmem::{HEAP_VARIABLES, heap_variable};
use crate::settings::{Environment, value};
use crate::sys::pages::page_bytes;
use active_message::ActiveMessages;
pub use library::HeapSize;
use library::capacity_beside;
use window::ShmemWindow;

/// The program's own part of the library's heap, where neither it nor the library names a size.
const DEFAULT_HEAP_BYTES: u64 = 512 << 20;

/// Covers the alignment of our windows, and the library's headers on them.
const SLACK_BYTES: u64 = 2 << 20;

/// The thread level at which calls may overlap.
pub const THREAD_MULTIPLE: c_int = sys::SHMEM_SYS_THREAD_MULTIPLE;

/// `shmem_init_thread` and `shmem_finalize`.
#[derive(Clone, Copy)]
pub struct LifecycleCalls {
    pub start: unsafe extern "C" fn(c_int, *mut c_int) -> c_int,
    pub end: unsafe extern "C" fn(),
}

impl LifecycleCalls {
    /// The functions under their public names, so that a profiler sees the calls.
    pub const PUBLIC: Self = Self { start: sys::shmem_init_thread, end: sys::shmem_finalize };
}

/// The transport over the process's OpenSHMEM library.
pub struct OpenShmem {
    library_lock: LibraryLock,
    my_pe: Pe,
    n_pes: usize,
    /// Whether symmap started the library, and so could enlarge its heap.
    is_ours: bool,
    capacity: Capacity,
    has_ended: AtomicBool,
    /// A word for `progress` to test: the start of the first window. A library may refuse to test a word that is not symmetric.
    idle_word: OnceLock<usize>,
    active_messages: OnceLock<Option<ActiveMessages>>,
}

/// The part of the library's heap that is the program's.
fn own_bytes(environment: &Environment) -> Result<u64> {
    let mut own = None;
    for name in HEAP_VARIABLES {
        own = own.or(environment.parse(name, value::size)?);
    }
    Ok(own.or(open_mpi::default_heap_bytes()).unwrap_or(DEFAULT_HEAP_BYTES))
}

/// The capacity that symmap's heap can have if symmap starts the library now, and no size is set.
pub fn capacity(environment: &Environment) -> Result<Capacity> {
    Ok(capacity_beside(own_bytes(environment)? + OVERHEAD_BYTES + 2 * SLACK_BYTES))
}

/// The size that the library's heap needs, so that the program keeps its own share beside `window_bytes` of ours.
pub fn heap_bytes_for(environment: &Environment, window_bytes: u64) -> Result<u64> {
    let total = (own_bytes(environment)? + window_bytes + SLACK_BYTES).next_multiple_of(SLACK_BYTES);
    // The library would abort, with a message that names none of our settings.
    check_mappable(total, open_mpi::heaps_mapped(), 0).map(|()| total)
}

impl OpenShmem {
    /// Starts the library, at the serialized thread level or at `thread_level` if that is higher. Collective.
    ///
    /// With no `size`, the library's heap has its default size.
    pub fn start(calls: LifecycleCalls, size: Option<HeapSize>, thread_level: Option<c_int>) -> Result<&'static Self> {
        library::before_start(size.map(|size| size.library_bytes))?;
        let level = thread_level.unwrap_or(0).max(sys::SHMEM_SYS_THREAD_SERIALIZED);
        let mut provided = c_int::MAX;
        // SAFETY: the call writes one `int`.
        let status = unsafe { (calls.start)(level, &mut provided) };
        // OSHMPI gives an error for a lower level than was asked for, though it has started.
        if status != 0 && !(provided < level && library::is_started()) {
            return Err(Error::Library(format!(
                "shmem_init_thread failed with code {status}. See the library's message above, and run symmap doctor."
            )));
        }
        let library = Self::new(true, size.map_or(Capacity::FIXED, |size| size.capacity));
        library.library_lock.note_started_by_symmap();
        Ok(library)
    }

    /// Uses a library that the program has started.
    pub fn join() -> &'static Self {
        Self::new(false, Capacity::FIXED)
    }

    fn new(is_ours: bool, capacity: Capacity) -> &'static Self {
        open_mpi::after_start();
        let level = ThreadLevel::of(thread_level(), sys::SHMEM_SYS_THREAD_SERIALIZED, THREAD_MULTIPLE);
        let cure = "Start OpenSHMEM, and any MPI before it, at the serialized thread level.";
        // SAFETY: the library is started.
        let my_pe = Pe(unsafe { sys::shmem_my_pe() } as usize);
        // SAFETY: as above.
        let n_pes = unsafe { sys::shmem_n_pes() } as usize;
        Box::leak(Box::new(Self {
            library_lock: LibraryLock::new(level, cure),
            my_pe,
            n_pes,
            is_ours,
            capacity,
            has_ended: AtomicBool::new(false),
            idle_word: OnceLock::new(),
            active_messages: OnceLock::new(),
        }))
    }

    pub fn is_ours(&self) -> bool {
        self.is_ours
    }

    /// Collective.
    pub fn barrier(&self) -> Result<()> {
        let _inside = self.library_lock.enter()?;
        // SAFETY: the library is started.
        unsafe { sys::shmem_barrier_all() };
        Ok(())
    }

    /// Finalizes the library, which frees the windows. Collective. `is_inside_mpi_end` says that `MPI_Finalize` is under way,
    /// so that the library must not call it again.
    pub fn finalize(&self, calls: LifecycleCalls, is_inside_mpi_end: bool) {
        self.library_lock.close();
        self.has_ended.store(true, Relaxed);
        // SAFETY: the library is started, and no thread of ours enters it again.
        unsafe { ActiveMessages::close() };
        if is_inside_mpi_end {
            open_mpi::leave_mpi_alone();
        }
        // SAFETY: the library is started, and no thread of ours enters it again.
        unsafe { (calls.end)() }
    }
}

/// The thread level of the started library.
pub fn thread_level() -> c_int {
    let mut level = 0;
    // SAFETY: the call writes one `int`.
    unsafe { sys::shmem_query_thread(&mut level) };
    level
}

impl Progress for OpenShmem {
    fn progress(&self) {
        let Some(&word) = self.idle_word.get() else { return };
        let Some(_inside) = self.library_lock.try_enter() else { return };
        // SAFETY: the library is started, and this thread is alone in it.
        unsafe { open_mpi::progress() };
        // SAFETY: as above. The word is only read, and the comparison never holds.
        unsafe { sys::shmem_long_test(word as *mut c_long, sys::SHMEM_SYS_CMP_LT, c_long::MIN) };
    }

    fn serial_for_progress_thread(&self) -> Option<&LibraryLock> {
        Some(&self.library_lock)
    }
}

impl Transport for OpenShmem {
    fn name(&self) -> String {
        let (mut major, mut minor) = (0, 0);
        let mut vendor = [0u8; sys::SHMEM_SYS_MAX_NAME_LEN as usize + 1];
        // SAFETY: the call writes two `int`s.
        unsafe { sys::shmem_info_get_version(&mut major, &mut minor) };
        // SAFETY: the call writes at most `SHMEM_MAX_NAME_LEN` bytes.
        unsafe { sys::shmem_info_get_name(vendor.as_mut_ptr().cast()) };
        let vendor = CStr::from_bytes_until_nul(&vendor).unwrap_or_default().to_string_lossy();
        format!("OpenSHMEM {major}.{minor} ({})", open_mpi::name().unwrap_or(&vendor))
    }

    fn my_pe(&self) -> Pe {
        self.my_pe
    }

    fn n_pes(&self) -> usize {
        self.n_pes
    }

    fn window(&'static self, bytes: usize) -> Result<Box<dyn Window>> {
        let _inside = self.library_lock.enter()?;
        // SAFETY: the library is started, and the caller has made sure that every PE asks for the same.
        let base = unsafe { sys::shmem_align(page_bytes(), bytes) } as usize;
        if base != 0 {
            self.idle_word.get_or_init(|| base);
            // SAFETY: the library is started, and this thread is alone in it.
            let active_messages = *self.active_messages.get_or_init(|| unsafe { ActiveMessages::open(self.my_pe.0) });
            return Ok(Box::new(ShmemWindow {
                library_lock: &self.library_lock,
                my_pe: self.my_pe,
                base,
                active_messages,
            }));
        }
        let why = if self.is_ours { "" } else { " It was started before symmap could enlarge it." };
        Err(Error::Library(format!(
            "OpenSHMEM's heap has no room for {}.{why} Lower SYMMAP_HEAP_SIZE, or add {} to {}.",
            Size(bytes as u64),
            as_setting(bytes as u64 + SLACK_BYTES),
            heap_variable()
        )))
    }

    /// An MPI message must make progress while its peer waits inside OpenSHMEM. Only a library that runs on MPI ensures that.
    #[cfg_attr(not(feature = "mpi"), expect(unused_variables, reason = "there is no MPI"))]
    fn point_to_point(&'static self, needed: bool) -> Result<Option<Arc<dyn PointToPoint>>> {
        #[cfg(feature = "mpi")]
        if needed && library::runs_on_mpi() && super::mpi_library::is_running() {
            let messages =
                super::mpi::point_to_point::MpiPointToPoint::beside(&self.library_lock, self.my_pe, self.n_pes)?;
            return Ok(messages.map(|messages| Arc::new(messages) as _));
        }
        Ok(None)
    }

    fn library_lock(&self) -> &LibraryLock {
        &self.library_lock
    }

    fn capacity(&self) -> Capacity {
        library::AGREED_CAPACITY.get().copied().unwrap_or(self.capacity)
    }

    fn pins(&self) -> bool {
        open_mpi::library().map_or_else(crate::sys::pages::limits::has_pinning_device, |_| open_mpi::may_pin())
    }

    fn may_overcommit(&self) -> bool {
        // UCX writes a file to its end before it uses it, and goes elsewhere if that fails.
        open_mpi::library().is_none()
    }

    fn quiet(&self) -> Result<bool> {
        let _inside = self.library_lock.enter()?;
        // SAFETY: the library is started.
        unsafe { sys::shmem_quiet() };
        Ok(true)
    }

    fn end_job(&self) {
        if !self.has_ended.load(Relaxed) {
            // SAFETY: the library is running.
            unsafe { sys::shmem_global_exit(1) }
        }
    }
}
