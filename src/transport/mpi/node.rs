//! The PEs that share memory with this one, and how they get that memory.
//!
//! The first choice is an in-memory file for each PE, which the others open through `/proc`. The second is a shared window
//! of MPI's. MPI keeps those in a folder, which in a container is small, and some of its configurations can't make one. Where
//! neither works, each PE counts as a node of its own.

use std::ffi::c_int;

use mpi::ffi::{self, MPI_Aint, MPI_Comm, MPI_Win};
use mpi::raw::AsRaw;
use mpi::traits::Equivalence;

use super::call::holds_on_all;
use super::window;
use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::sys::locks::Mutex;
use crate::sys::pages::sharing::{self, SharedMemoryHandle};
use crate::sys::pages::{self, SharedMappings, limits, page_bytes};
use crate::transport::capacity;

/// The PEs of this node.
pub struct Node {
    /// The communicator of the whole job.
    all: MPI_Comm,
    /// The communicator of this node.
    communicator: MPI_Comm,
    /// The PEs of this node, in rising order.
    pub neighbours: Vec<c_int>,
    /// This PE's index in `neighbours`.
    position: usize,
    /// Whether the node's memory is symmap's own files, and not shared windows of MPI's.
    has_files: bool,
    /// MPI's shared windows, in the order of their creation.
    windows: Mutex<Vec<MPI_Win>>,
}

/// The memory of one window, on the PEs of a node.
pub struct NodeMemory {
    /// The address of this PE's part.
    pub base: usize,
    /// The address in this process of each neighbour's part, in the order of [`Node::neighbours`].
    pub parts: Vec<usize>,
}

/// # Safety
/// Each of `starts` is that of an unused mapping of `bytes`.
unsafe fn unmap_all(starts: impl IntoIterator<Item = usize>, bytes: usize) {
    for start in starts {
        // SAFETY: as the caller promises. A failure only leaves the addresses taken.
        let _ = unsafe { pages::unmap(&(start..start + bytes)) };
    }
}

impl Node {
    /// Finds the first way to share memory that works on every PE. Collective.
    ///
    /// # Safety
    /// `all` is valid until this is closed, and its errors return.
    pub unsafe fn new(all: MPI_Comm, may_share: bool) -> Result<Self> {
        // SAFETY: as the caller promises.
        let rank = unsafe { ask!(MPI_Comm_rank(all)) }?;
        if holds_on_all(all, may_share)? {
            // SAFETY: as above.
            let shared =
                unsafe { ask!(MPI_Comm_split_type(all, ffi::RSMPI_COMM_TYPE_SHARED, rank, ffi::RSMPI_INFO_NULL)) };
            // SAFETY: the communicator is new.
            let node = unsafe { Self::on(all, shared?, rank) }?;
            if node.has_files || holds_on_all(all, node.shared_window(page_bytes()).is_ok())? {
                return Ok(node);
            }
            node.close();
        }
        // SAFETY: as above.
        unsafe { Self::on(all, ask!(MPI_Comm_split(all, rank, 0))?, rank) }
    }

    /// Makes the node of the PEs in `communicator`, and tries whether they can share files. Collective.
    ///
    /// # Safety
    /// `communicator` is a new part of `all`, in which this PE has `rank`.
    unsafe fn on(all: MPI_Comm, communicator: MPI_Comm, rank: c_int) -> Result<Self> {
        // SAFETY: as the caller promises.
        let mut neighbours = vec![0; unsafe { ask!(MPI_Comm_size(communicator)) }? as usize];
        let ours = (&raw const rank).cast();
        let theirs = neighbours.as_mut_ptr().cast();
        // SAFETY: there is a place for each rank.
        unsafe { call!(MPI_Allgather(ours, 1, ffi::RSMPI_INT32_T, theirs, 1, ffi::RSMPI_INT32_T, communicator)) }?;
        let position = neighbours.partition_point(|&pe| pe < rank);
        let mut node = Self { all, communicator, neighbours, position, has_files: false, windows: Mutex::default() };
        let trial = node.files(page_bytes())?;
        node.has_files = trial.is_some();
        // SAFETY: nothing uses these pages.
        unsafe { unmap_all(trial.into_iter().flatten(), page_bytes()) };
        Ok(node)
    }

    pub fn has_files(&self) -> bool {
        self.has_files
    }

    /// Gives each PE `bytes` of memory that its neighbours share. Collective on the whole job.
    pub fn memory(&self, bytes: usize) -> Result<NodeMemory> {
        // A file's pages are counted only as they are used, even by a system that doesn't overcommit.
        let is_mappable = (self.has_files && limits::is_commit_strict())
            || capacity::check_mappable(bytes as u64, self.neighbours.len() as u64, 0).is_ok();
        // A library that can't map a window may hang.
        let parts = if !holds_on_all(self.all, is_mappable)? {
            None
        } else if self.has_files {
            self.files(bytes)?
        } else {
            // It may fail on one node alone, and the others would then wait for it in their next call.
            let parts = self.shared_window(bytes);
            let works_on_all = holds_on_all(self.all, parts.is_ok())?;
            Some(parts?).filter(|_| works_on_all)
        };
        let out_of_memory = || {
            Error::OutOfMemory(format!(
                "MPI can't make a window of {}: the system refuses that much memory. Lower SYMMAP_HEAP_SIZE, or raise the \
                 process's limits (ulimit -v, ulimit -f).",
                Size(bytes as u64)
            ))
        };
        parts.map(|parts| NodeMemory { base: parts[self.position], parts }).ok_or_else(out_of_memory)
    }

    /// Makes a file on each PE, and gives the address of each neighbour's file in this process. `None` means that some PE could not.
    fn files(&self, bytes: usize) -> Result<Option<Vec<usize>>> {
        let base = sharing::map_new_heap_file(bytes);
        let mappings = SharedMappings::current();
        // SAFETY: the window is new.
        let ours = base
            .map(|base| unsafe { SharedMemoryHandle::export(&mappings, &(base..base + bytes)) })
            .unwrap_or_default();
        let mut all = vec![ours; self.neighbours.len()];
        let length = size_of_val(&ours) as c_int;
        let byte = u8::equivalent_datatype().as_raw();
        let from = (&raw const ours).cast();
        let to = all.as_mut_ptr().cast();
        // SAFETY: there is a place for each rank of the node.
        unsafe { call!(MPI_Allgather(from, length, byte, to, length, byte, self.communicator)) }?;
        let parts: Vec<_> = all.iter().filter_map(|theirs| theirs.import(&mappings, bytes).ok().flatten()).collect();
        let works_on_all = holds_on_all(self.all, parts.len() == all.len())?;
        // Which PEs share a node is for MPI to say, so no other PE may find the file later.
        sharing::close_heap_file();
        if !works_on_all {
            // SAFETY: the mappings are new, and nothing uses them.
            unsafe { unmap_all(parts, bytes) };
            return Ok(None);
        }
        Ok(Some(parts))
    }

    /// Makes a shared window of MPI's, and tells where each PE's part is.
    fn shared_window(&self, bytes: usize) -> Result<Vec<usize>> {
        // The padding lets each part start on a page.
        let padded = (bytes + page_bytes()) as MPI_Aint;
        let mut base = 0usize;
        // SAFETY: each call gets valid handles, and places for its results.
        unsafe {
            let mut info = ask!(MPI_Info_create())?;
            // Lets each part be near its own PE's memory controller.
            call!(MPI_Info_set(info, c"alloc_shared_noncontig".as_ptr(), c"true".as_ptr()))?;
            let created = ask!(MPI_Win_allocate_shared(padded, 1, info, self.communicator, (&raw mut base).cast()));
            call!(MPI_Info_free(&mut info))?;
            let window = created?;
            window::open(window)?;
            self.windows.lock().push(window);
            let part = |rank| {
                call!(MPI_Win_shared_query(window, rank, &mut 0, &mut 0, (&raw mut base).cast()))?;
                // Every process maps whole pages, so each finds the same padding in a part.
                Ok(base.next_multiple_of(page_bytes()))
            };
            (0..self.neighbours.len() as c_int).map(part).collect()
        }
    }

    /// Frees the node's windows and its communicator. Collective.
    pub fn close(&self) {
        for window in self.windows.lock().drain(..).rev() {
            // SAFETY: the window is ours, and is not used again.
            unsafe { window::close(window) };
        }
        // SAFETY: the communicator is ours, and is not used again.
        unsafe { ffi::MPI_Comm_free(&mut { self.communicator }) };
    }
}
