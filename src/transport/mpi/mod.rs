//! The transport over MPI-3 one-sided communication.
//!
//! A window is memory that the PEs of a node share and, where the job has several nodes, one MPI window over that memory
//! for all, which stays in one passive-target epoch for its whole life.
//!
//! MPI keeps shared windows in a folder, which in a container is small. So where the PEs can open each other's files
//! through `/proc`, each makes its part as a file in memory, which has no such limit.

#[macro_use]
mod call;
pub mod callbacks;
pub mod messenger;
mod window;

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use mpi::ffi::{self, MPI_Aint, MPI_Comm, MPI_Win};
use mpi::raw::AsRaw;
use mpi::traits::Equivalence;
use parking_lot::Mutex;

use super::interface::{Transport, Window};
use super::messenger::{LAST_TAG, Messenger};
use super::room::{self, BESIDE_BYTES, Bound, FIXED_BYTES, Room};
use super::serial::Serial;
use super::sharing::{self, Mappings};
use super::survey;
use crate::error::{Error, Result};
use crate::ids::Pe;
use crate::process::page_bytes;
use crate::size::Size;
use messenger::MpiMessenger;
use window::MpiWindow;

pub struct Mpi {
    serial: Serial,
    /// Our own duplicate of the program's communicator, and its part on this node.
    all: MPI_Comm,
    node: MPI_Comm,
    my_pe: Pe,
    n_pes: usize,
    /// The PEs of this node, in the order of their ranks in `node`.
    neighbours: Vec<c_int>,
    /// In the order of their creation.
    windows: Mutex<Vec<MPI_Win>>,
    /// Both are known from the first window on, which is MPI's own: its memory model, and whether later ones are files.
    first: OnceLock<(Option<c_int>, bool)>,
}

// SAFETY: handles are opaque, and `serial` lets one thread at a time use them.
unsafe impl Send for Mpi {}
// SAFETY: as above.
unsafe impl Sync for Mpi {}

/// Starts MPI, so that any thread may call it in turn.
pub fn start_library() -> Result<()> {
    let null = std::ptr::null_mut::<c_void>();
    // SAFETY: the caller has seen that MPI isn't started.
    unsafe { ask!(MPI_Init_thread(null.cast(), null.cast(), ffi::RSMPI_THREAD_SERIALIZED)) }.map(drop)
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

/// Whether the two have the same ranks in the same order.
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
    /// Collective on `communicator`.
    ///
    /// # Safety
    /// MPI is running, and `communicator` is null or valid.
    pub unsafe fn new(communicator: MPI_Comm) -> Result<&'static Self> {
        // SAFETY: each call gets the caller's communicator, or one that was made here, and places for its results.
        unsafe {
            if communicator == ffi::RSMPI_COMM_NULL || ask!(MPI_Comm_test_inter(communicator))? != 0 {
                return Err(Error::Argument(
                    "the communicator is MPI_COMM_NULL or an intercommunicator. Call this on the ranks of an \
                     intracommunicator alone."
                        .into(),
                ));
            }
            let all = ask!(MPI_Comm_dup(communicator))?;
            call!(MPI_Comm_set_errhandler(all, ffi::RSMPI_ERRORS_RETURN))?;
            let (rank, size) = (ask!(MPI_Comm_rank(all))?, ask!(MPI_Comm_size(all))?);
            let node = ask!(MPI_Comm_split_type(all, ffi::RSMPI_COMM_TYPE_SHARED, rank, ffi::RSMPI_INFO_NULL))?;
            let mut neighbours = vec![0; ask!(MPI_Comm_size(node))? as usize];
            let (ours, theirs, int) = ((&raw const rank).cast(), neighbours.as_mut_ptr().cast(), ffi::RSMPI_INT32_T);
            call!(MPI_Allgather(ours, 1, int, theirs, 1, int, node))?;
            let any_thread = ask!(MPI_Query_thread())? >= ffi::RSMPI_THREAD_SERIALIZED;
            let serial = Serial::new(any_thread, "Start MPI with MPI_Init_thread and MPI_THREAD_SERIALIZED or more.");
            let (my_pe, n_pes) = (Pe(rank as usize), size as usize);
            let (windows, first) = Default::default();
            Ok(Box::leak(Box::new(Self { serial, all, node, my_pe, n_pes, neighbours, windows, first })))
        }
    }

    /// Whether `communicator` has the same ranks in the same order.
    ///
    /// # Safety
    /// It is valid, and this is not closed.
    pub unsafe fn is_on(&self, communicator: MPI_Comm) -> bool {
        // SAFETY: as the caller promises.
        unsafe { are_alike(self.all, communicator) }
    }

    /// Frees the windows and the communicators. Collective.
    pub fn close(&self) {
        self.serial.close();
        // A failure here loses nothing that the program could still use.
        for mut window in self.windows.lock().drain(..).rev() {
            // SAFETY: the window is ours, and is not used again.
            unsafe { (ffi::MPI_Win_unlock_all(window), ffi::MPI_Win_free(&mut window)) };
        }
        for mut communicator in [self.node, self.all] {
            // SAFETY: as above.
            unsafe { ffi::MPI_Comm_free(&mut communicator) };
        }
    }

    /// Whether `holds` is true on every PE. Collective.
    fn holds_on_all(&self, holds: bool) -> Result<bool> {
        let (ours, mut all) = (c_int::from(holds), 0);
        let (from, to) = ((&raw const ours).cast(), (&raw mut all).cast());
        // SAFETY: both sides are one `int`.
        unsafe { call!(MPI_Allreduce(from, to, 1, ffi::RSMPI_INT32_T, ffi::RSMPI_MIN, self.all)) }.map(|()| all == 1)
    }

    fn has_files(&self) -> bool {
        self.first.get().is_some_and(|&(_, has_files)| has_files)
    }

    /// Makes a file on each PE, and tells where each of this node's is mapped. `None` means that some PE could not.
    fn node_files(&self, bytes: usize) -> Result<Option<Vec<usize>>> {
        let base =
            (bytes as u64 <= survey::process_limit(libc::RLIMIT_FSIZE)).then(|| sharing::map_new_file(bytes)).flatten();
        let mappings = Mappings::current();
        // SAFETY: the window is new.
        let ours = base.map(|base| unsafe { mappings.whereabouts(&(base..base + bytes)) }).unwrap_or_default();
        let (mut all, length, byte) =
            (vec![ours; self.neighbours.len()], size_of_val(&ours) as c_int, u8::equivalent_datatype().as_raw());
        // SAFETY: there is a place for each rank of the node.
        unsafe {
            call!(MPI_Allgather(
                (&raw const ours).cast(),
                length,
                byte,
                all.as_mut_ptr().cast(),
                length,
                byte,
                self.node
            ))
        }?;
        let parts: Option<Vec<_>> = all.iter().map(|&theirs| mappings.reach(theirs, bytes).ok().flatten()).collect();
        let is_whole = self.holds_on_all(parts.is_some())?;
        // Which PEs share a node is for MPI to say, so no other is to find the file.
        sharing::close_heap_file();
        Ok(parts.filter(|_| is_whole))
    }

    /// Where the part of each PE of this node is. A library that can't map a window may hang.
    fn node_memory(&self, bytes: usize) -> Result<Vec<usize>> {
        // A file's pages are counted only as they are used, even by a strict system.
        let is_mappable = (self.has_files() && room::is_commit_strict())
            || room::check_mappable(bytes as u64, self.neighbours.len() as u64, 0).is_ok();
        let parts = if !self.holds_on_all(is_mappable)? {
            None
        } else if self.has_files() {
            self.node_files(bytes)?
        } else {
            let (window, parts) = self.node_window(bytes)?;
            if self.first.get().is_none() {
                let first = (memory_model(window)?, self.node_files(page_bytes())?.is_some());
                self.first.get_or_init(|| first);
            }
            // Every process maps whole pages, so each finds the same padding in a part.
            Some(parts.into_iter().map(|part| part.next_multiple_of(page_bytes())).collect())
        };
        parts.ok_or_else(|| {
            Error::OutOfMemory(format!(
                "MPI can't make a window of {}: the system refuses that much memory. Lower SYMMAP_HEAP_SIZE, or raise the \
                 process's limits (ulimit -v, ulimit -f).",
                Size(bytes as u64)
            ))
        })
    }

    fn open(&self, window: MPI_Win) -> Result<MPI_Win> {
        // SAFETY: the window is new, and no PE ever takes an exclusive lock on it.
        unsafe {
            call!(MPI_Win_set_errhandler(window, ffi::RSMPI_ERRORS_RETURN))?;
            call!(MPI_Win_lock_all(ffi::MPI_MODE_NOCHECK as c_int, window))?;
        }
        self.windows.lock().push(window);
        Ok(window)
    }

    /// Makes the window of this node's PEs, and tells where each one's part is.
    fn node_window(&self, bytes: usize) -> Result<(MPI_Win, Vec<usize>)> {
        let (padded, mut base) = ((bytes + page_bytes()) as MPI_Aint, 0usize);
        // SAFETY: each call gets valid handles, and places for its results.
        unsafe {
            let mut info = ask!(MPI_Info_create())?;
            // Lets each part be near its own PE's memory controller.
            call!(MPI_Info_set(info, c"alloc_shared_noncontig".as_ptr(), c"true".as_ptr()))?;
            let window = ask!(MPI_Win_allocate_shared(padded, 1, info, self.node, (&raw mut base).cast()));
            call!(MPI_Info_free(&mut info))?;
            let window = self.open(window?)?;
            let part =
                |rank| call!(MPI_Win_shared_query(window, rank, &mut 0, &mut 0, (&raw mut base).cast())).map(|()| base);
            Ok((window, (0..self.neighbours.len() as c_int).map(part).collect::<Result<_>>()?))
        }
    }

    fn job_window(&self, base: usize, bytes: usize) -> Result<MPI_Win> {
        // SAFETY: the memory is the node's, which outlasts this window.
        let window =
            unsafe { ask!(MPI_Win_create(base as *mut c_void, bytes as MPI_Aint, 1, ffi::RSMPI_INFO_NULL, self.all)) };
        let window = self.open(window.map_err(|error| {
            Error::Library(format!(
                "{error} This MPI has no one-sided communication between these nodes. With Open MPI on TCP, \
                 launch with --mca osc sm,pt2pt."
            ))
        })?)?;
        // A shared window has the unified model, whose constant has no one name in Rust.
        if Some(memory_model(window)?) != self.first.get().map(|&(model, _)| model) {
            return Err(Error::Unsupported(
                "this MPI keeps separate copies of a window, so kernels wouldn't see puts. Use another MPI, or OpenSHMEM.".into(),
            ));
        }
        Ok(window)
    }
}

fn memory_model(window: MPI_Win) -> Result<Option<c_int>> {
    let mut model = std::ptr::null::<c_int>();
    // SAFETY: this attribute is the address of an `int`.
    let is_known =
        unsafe { ask!(MPI_Win_get_attr(window, ffi::MPI_WIN_MODEL as c_int, (&raw mut model).cast())) }? != 0;
    // SAFETY: as above.
    Ok(is_known.then(|| unsafe { model.read() }))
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
        let _inside = self.serial.enter()?;
        let parts = self.node_memory(bytes)?;
        let base = parts[self.neighbours.partition_point(|&pe| pe < self.my_pe.0 as c_int)];
        let network = (self.neighbours.len() < self.n_pes).then(|| self.job_window(base, bytes)).transpose()?;
        let (serial, neighbours, is_busy) = (&self.serial, &self.neighbours, false.into());
        Ok(Box::new(MpiWindow { serial, neighbours, base, parts, network, is_busy }))
    }

    fn messenger(&'static self, _: bool) -> Result<Option<&'static dyn Messenger>> {
        Ok(Some(MpiMessenger::new(&self.serial, self.all)))
    }

    fn progress(&self) {
        let Some(_inside) = self.serial.try_enter() else { return };
        // No message has this tag, so the call has to look for new ones. On a communicator of one rank, MPICH wouldn't.
        let tag = c_int::from(LAST_TAG) + 1;
        // SAFETY: the communicator is valid.
        unsafe { ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag, self.all, &mut 0, ffi::RSMPI_STATUS_IGNORE) };
    }

    fn room(&self) -> Room {
        let room = survey::room(self.neighbours.len() as u64, BESIDE_BYTES, 0);
        // MPI's own file holds the parts of all.
        let parts = if self.has_files() { 1 } else { self.neighbours.len() as u64 };
        let room = room
            .at_most((survey::process_limit(libc::RLIMIT_FSIZE) / parts).saturating_sub(1 << 20), Bound::ProcessLimit);
        let room = if self.has_files() { room } else { survey::within_commit(room, parts, BESIDE_BYTES) };
        if self.pins() { room.at_most(FIXED_BYTES, Bound::Network) } else { room }
    }

    fn pins(&self) -> bool {
        self.neighbours.len() < self.n_pes && survey::may_pin()
    }

    fn may_overcommit(&self) -> bool {
        !self.has_files()
    }

    fn quiet(&self) -> Result<bool> {
        Ok(false)
    }

    fn end_job(&self) {
        if !super::mpi_library::has_ended() {
            // SAFETY: MPI is running.
            unsafe { ffi::MPI_Abort(world(), 1) };
        }
    }
}
