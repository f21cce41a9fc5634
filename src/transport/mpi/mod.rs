//! The transport over MPI-3 one-sided communication.
//!
//! Each of symmap's windows is memory that the PEs of a node share (see [`node`]). Where the job has several nodes, an MPI
//! window over all PEs covers that memory too. It stays in one passive-target epoch for its whole life.
//!
//! Exchanges and collective calls need only messages. So a job still starts where MPI can't make that window, and the error
//! is kept for the first one-sided call between nodes.

#[macro_use]
mod call;
pub mod callbacks;
mod node;
pub mod point_to_point;
pub mod teams;
mod window;

use std::ffi::{CStr, c_void};
use std::sync::{Arc, OnceLock};

use mpi::ffi::{self, MPI_Aint, MPI_Comm, MPI_Win};

use super::capacity::{Capacity, Footprint, OVERHEAD_BYTES, SharedMemoryKind};
use super::interface::{Progress, Transport, Window};
use super::library_lock::LibraryLock;
use super::point_to_point::PointToPoint;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;
use crate::sys::pages::limits;
use call::{check_intracommunicator, holds_on_all, new_serial, probe};
use node::{Node, NodeMemory};
use point_to_point::MpiPointToPoint;
use window::MpiWindow;

/// The transport over the ranks of one communicator.
pub struct Mpi {
    library_lock: LibraryLock,
    /// Our own duplicate of the program's communicator.
    all: MPI_Comm,
    node: Node,
    my_pe: Pe,
    n_pes: usize,
    /// The windows over all PEs, in the order of their creation.
    windows: Mutex<Vec<MPI_Win>>,
    /// Why MPI couldn't make such a window. After one failure, no other is tried.
    window_error: OnceLock<Error>,
}

// SAFETY: handles are opaque, and `library_lock` lets one thread at a time use them.
unsafe impl Send for Mpi {}
// SAFETY: as above.
unsafe impl Sync for Mpi {}

/// Starts MPI at the serialized thread level, or with `thread_multiple` at the multiple one.
pub fn start_library(thread_multiple: bool) -> Result<()> {
    let null = std::ptr::null_mut::<c_void>();
    // SAFETY: these are constants.
    let level = unsafe { if thread_multiple { ffi::RSMPI_THREAD_MULTIPLE } else { ffi::RSMPI_THREAD_SERIALIZED } };
    // SAFETY: the caller has seen that MPI isn't started.
    unsafe { ask!(MPI_Init_thread(null.cast(), null.cast(), level)) }.map(drop)
}

pub fn end_library() {
    // SAFETY: the caller has started MPI, and seen that it hasn't ended.
    unsafe { ffi::MPI_Finalize() };
}

pub fn world() -> MPI_Comm {
    // SAFETY: this is a constant.
    unsafe { ffi::RSMPI_COMM_WORLD }
}

/// How many ranks the launcher has joined together.
pub fn world_size() -> Result<usize> {
    // SAFETY: the caller has seen that MPI is running.
    unsafe { ask!(MPI_Comm_size(world())) }.map(|size| size as usize)
}

/// Whether two communicators have the same ranks in the same order.
///
/// # Safety
/// MPI is running, `first` is valid, and `second` is null or valid.
pub unsafe fn are_alike(first: MPI_Comm, second: MPI_Comm) -> bool {
    // SAFETY: these are constants.
    let is_alike = |answer| unsafe { [ffi::RSMPI_IDENT, ffi::RSMPI_CONGRUENT] }.contains(&answer);
    // SAFETY: as the caller promises.
    unsafe { second != ffi::RSMPI_COMM_NULL && ask!(MPI_Comm_compare(first, second)).is_ok_and(is_alike) }
}

impl Mpi {
    /// Collective on `communicator`. Unless every PE `may_share` memory, each is taken for a node of its own.
    ///
    /// # Safety
    /// MPI is running, and `communicator` is null or valid.
    pub unsafe fn new(communicator: MPI_Comm, may_share: bool) -> Result<&'static Self> {
        // SAFETY: each call gets the caller's communicator, or one that was made here, and places for its results.
        unsafe {
            check_intracommunicator(communicator)?;
            let all = ask!(MPI_Comm_dup(communicator))?;
            call!(MPI_Comm_set_errhandler(all, ffi::RSMPI_ERRORS_RETURN))?;
            let my_pe = Pe(ask!(MPI_Comm_rank(all))? as usize);
            let n_pes = ask!(MPI_Comm_size(all))? as usize;
            let node = Node::new(all, may_share)?;
            let library_lock = new_serial()?;
            Ok(Box::leak(Box::new(Self {
                library_lock,
                all,
                node,
                my_pe,
                n_pes,
                windows: Mutex::default(),
                window_error: OnceLock::new(),
            })))
        }
    }

    /// Whether `communicator` has the same ranks in the same order.
    ///
    /// # Safety
    /// `communicator` is valid, and this transport is not closed.
    pub unsafe fn is_on(&self, communicator: MPI_Comm) -> bool {
        // SAFETY: as the caller promises.
        unsafe { are_alike(self.all, communicator) }
    }

    /// Frees the windows and the communicators. Collective.
    pub fn close(&self) {
        self.library_lock.close();
        // A failure here loses nothing that the program could still use.
        for window in self.windows.lock().drain(..).rev() {
            // SAFETY: the window is ours, and is not used again.
            unsafe { window::close(window) };
        }
        self.node.close();
        // SAFETY: the communicator is ours, and is not used again.
        unsafe { ffi::MPI_Comm_free(&mut { self.all }) };
    }

    /// Makes the window over all PEs, or gives the same error on each. Collective.
    fn job_window(&self, base: usize, bytes: usize) -> Result<MPI_Win> {
        if let Some(error) = self.window_error.get() {
            return Err(error.clone());
        }
        // SAFETY: the memory is the node's, which outlasts this window.
        let created =
            unsafe { ask!(MPI_Win_create(base as *mut c_void, bytes as MPI_Aint, 1, ffi::RSMPI_INFO_NULL, self.all)) };
        let opened = self.open_on_all(created);
        if let Err(error) = &opened {
            self.window_error.get_or_init(|| error.clone());
        }
        opened
    }

    /// Opens the window that this PE has just `created`, if every PE has. Collective.
    fn open_on_all(&self, created: Result<MPI_Win>) -> Result<MPI_Win> {
        // A window that only some PEs have can't be freed, and so is not recorded.
        if !holds_on_all(self.all, created.is_ok())? {
            let cause =
                created.err().map_or_else(|| "MPI_Win_create failed on another PE.".into(), |it| it.to_string());
            return Err(Error::Library(format!(
                "this MPI has no one-sided communication between these nodes: {cause} With Open MPI on TCP, launch with \
                 --mca osc sm,ucx. Exchanges and collective calls work without that."
            )));
        }
        let window = created?;
        self.windows.lock().push(window);
        // SAFETY: the window is new.
        let opened = unsafe { window::open(window).and_then(|()| window::check_unified(window)) };
        let is_open_on_all = holds_on_all(self.all, opened.is_ok())?;
        opened?;
        if is_open_on_all {
            Ok(window)
        } else {
            Err(Error::Library("an MPI window can't be opened on another PE.".into()))
        }
    }
}

impl Progress for Mpi {
    fn progress(&self) {
        probe(&self.library_lock, self.all);
    }

    fn serial_for_progress_thread(&self) -> Option<&LibraryLock> {
        Some(&self.library_lock)
    }
}

impl Transport for Mpi {
    fn name(&self) -> String {
        let mut text = [0u8; ffi::MPI_MAX_LIBRARY_VERSION_STRING as usize + 1];
        // SAFETY: the call writes at most that many bytes, and one `int`.
        unsafe { ffi::MPI_Get_library_version(text.as_mut_ptr().cast(), &mut 0) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let name = text.split([',', '\n']).next().unwrap_or_default();
        format!("MPI ({})", name.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    fn my_pe(&self) -> Pe {
        self.my_pe
    }

    fn n_pes(&self) -> usize {
        self.n_pes
    }

    fn window(&'static self, bytes: usize) -> Result<Box<dyn Window>> {
        let _inside = self.library_lock.enter()?;
        let NodeMemory { base, parts } = self.node.memory(bytes)?;
        let neighbours = &self.node.neighbours;
        let network = (neighbours.len() < self.n_pes).then(|| self.job_window(base, bytes));
        Ok(Box::new(MpiWindow {
            library_lock: &self.library_lock,
            neighbours,
            base,
            parts,
            network,
            is_busy: false.into(),
            operands: Box::default(),
        }))
    }

    fn library_lock(&self) -> &LibraryLock {
        &self.library_lock
    }

    fn point_to_point(&'static self, _: bool) -> Result<Option<Arc<dyn PointToPoint>>> {
        Ok(Some(Arc::new(MpiPointToPoint::new(&self.library_lock, self.all))))
    }

    fn capacity(&self) -> Capacity {
        let pes_on_node = self.node.neighbours.len() as u64;
        Capacity::available(&Footprint {
            backing: if self.node.has_files() { SharedMemoryKind::FilePerPe } else { SharedMemoryKind::FilePerNode },
            is_taken_at_once: self.pins(),
            pes_on_node,
            heaps_mapped: pes_on_node,
            overhead_bytes: OVERHEAD_BYTES,
            upcoming_bytes: 0,
        })
    }

    fn pins(&self) -> bool {
        self.node.neighbours.len() < self.n_pes && limits::has_pinning_device()
    }

    fn may_overcommit(&self) -> bool {
        !self.node.has_files()
    }

    fn quiet(&self) -> Result<bool> {
        Ok(false)
    }

    fn end_job(&self) {
        call::abort();
    }
}
