//! The PEs that share memory with this one, and how they get that memory.
//!
//! MPI keeps shared windows in a folder, which in a container is small, and some of its configurations have none. So where the
//! PEs can open each other's files through `/proc`, each makes its part as a file in memory. MPI's shared window is the second
//! choice. Where neither works, each PE is a node of its own.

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
use crate::sys::pages::{SharedMappings, limits, page_bytes};
use crate::transport::capacity;

pub struct Node {
    /// All PEs, and those of this node.
    all: MPI_Comm,
    communicator: MPI_Comm,
    /// The PEs of this node in rising order, and this one's position among them.
    pub neighbours: Vec<c_int>,
    position: usize,
    /// Whether its memory is files of symmap's, and not windows of MPI's.
    has_files: bool,
    /// MPI's shared windows, in the order of their creation.
    windows: Mutex<Vec<MPI_Win>>,
}

impl Node {
    /// Finds the first way that works on every PE. Collective.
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

    /// # Safety
    /// `communicator` is a new part of `all`, in which this PE has `rank`.
    unsafe fn on(all: MPI_Comm, communicator: MPI_Comm, rank: c_int) -> Result<Self> {
        // SAFETY: as the caller promises.
        let mut neighbours = vec![0; unsafe { ask!(MPI_Comm_size(communicator)) }? as usize];
        let (ours, theirs) = ((&raw const rank).cast(), neighbours.as_mut_ptr().cast());
        // SAFETY: there is a place for each rank.
        unsafe { call!(MPI_Allgather(ours, 1, ffi::RSMPI_INT32_T, theirs, 1, ffi::RSMPI_INT32_T, communicator)) }?;
        let position = neighbours.partition_point(|&pe| pe < rank);
        let mut node = Self { all, communicator, neighbours, position, has_files: false, windows: Mutex::default() };
        node.has_files = node.files(page_bytes())?.is_some();
        Ok(node)
    }

    pub fn has_files(&self) -> bool {
        self.has_files
    }

    /// Gives each PE `bytes`. Tells where this one's part is, and where each neighbour's. Collective on all PEs.
    pub fn memory(&self, bytes: usize) -> Result<(usize, Vec<usize>)> {
        // A file's pages are counted only as they are used, even by a strict system.
        let is_mappable = (self.has_files && limits::is_commit_strict())
            || capacity::check_mappable(bytes as u64, self.neighbours.len() as u64, 0).is_ok();
        // A library that can't map a window may hang.
        let parts = if !holds_on_all(self.all, is_mappable)? {
            None
        } else if self.has_files {
            self.files(bytes)?
        } else {
            Some(self.shared_window(bytes)?)
        };
        let refusal = || {
            Error::OutOfMemory(format!(
                "MPI can't make a window of {}: the system refuses that much memory. Lower SYMMAP_HEAP_SIZE, or raise the \
                 process's limits (ulimit -v, ulimit -f).",
                Size(bytes as u64)
            ))
        };
        parts.map(|parts| (parts[self.position], parts)).ok_or_else(refusal)
    }

    /// Makes a file on each PE, and tells where each of this node's is mapped. `None` means that some PE could not.
    fn files(&self, bytes: usize) -> Result<Option<Vec<usize>>> {
        let base = (bytes as u64 <= limits::soft_limit(libc::RLIMIT_FSIZE))
            .then(|| sharing::map_new_heap_file(bytes))
            .flatten();
        let mappings = SharedMappings::current();
        // SAFETY: the window is new.
        let ours = base
            .map(|base| unsafe { SharedMemoryHandle::export(&mappings, &(base..base + bytes)) })
            .unwrap_or_default();
        let mut all = vec![ours; self.neighbours.len()];
        let (length, byte) = (size_of_val(&ours) as c_int, u8::equivalent_datatype().as_raw());
        let (from, to) = ((&raw const ours).cast(), all.as_mut_ptr().cast());
        // SAFETY: there is a place for each rank of the node.
        unsafe { call!(MPI_Allgather(from, length, byte, to, length, byte, self.communicator)) }?;
        let parts: Option<Vec<_>> = all.iter().map(|theirs| theirs.import(&mappings, bytes).ok().flatten()).collect();
        let is_whole = holds_on_all(self.all, parts.is_some())?;
        // Which PEs share a node is for MPI to say, so no other is to find the file.
        sharing::close_heap_file();
        Ok(parts.filter(|_| is_whole))
    }

    /// Makes a shared window of MPI's, and tells where each PE's part is.
    fn shared_window(&self, bytes: usize) -> Result<Vec<usize>> {
        let (padded, mut base) = ((bytes + page_bytes()) as MPI_Aint, 0usize);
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

    /// Frees its windows and its communicator. Collective.
    pub fn close(&self) {
        // SAFETY: the windows are ours, and are not used again.
        self.windows.lock().drain(..).rev().for_each(|window| unsafe { window::close(window) });
        // SAFETY: the same holds for the communicator.
        unsafe { ffi::MPI_Comm_free(&mut { self.communicator }) };
    }
}
