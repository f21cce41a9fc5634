//! MPI as teams use it where there is no job: messages on a duplicate of the program's communicator, and nothing else.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use mpi::ffi::{self, MPI_Comm};

pub use super::call::abort;
use super::call::{check_intracommunicator, new_serial, probe};
use super::point_to_point::MpiPointToPoint;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;
use crate::sys::process::this_thread;
use crate::transport::interface::Progress;
use crate::transport::library_lock::LibraryLock;
use crate::transport::wait::Waiter;

/// What all of a process's teams on communicators share.
pub struct TeamLibrary {
    pub library_lock: LibraryLock,
    pub world_rank: Pe,
    pub world_size: usize,
    /// The process that MPI runs in. A forked child of it must not call MPI.
    process: u32,
    /// MPI's main thread, once that has made a team.
    main_thread: OnceLock<usize>,
    /// The communicators that are no longer used, and that a thread which may not call MPI has had to leave.
    unused: Mutex<Vec<MPI_Comm>>,
}

// SAFETY: handles are opaque, and `library_lock` lets one thread at a time use them.
unsafe impl Send for TeamLibrary {}
// SAFETY: as above.
unsafe impl Sync for TeamLibrary {}

/// A duplicate of one of the program's communicators.
pub struct Duplicate {
    /// Dropping it frees the duplicate.
    pub messages: MpiPointToPoint,
    pub my_pe: Pe,
    pub n_pes: usize,
}

struct OwnedCommunicator {
    library: &'static TeamLibrary,
    communicator: MPI_Comm,
}

// SAFETY: as for the library.
unsafe impl Send for OwnedCommunicator {}
// SAFETY: as for the library.
unsafe impl Sync for OwnedCommunicator {}

impl Drop for OwnedCommunicator {
    fn drop(&mut self) {
        if std::process::id() == self.library.process {
            self.library.unused.lock().push(self.communicator);
            // Another thread stays out, as the main thread may be in MPI on the program's behalf.
            if this_thread() == self.library.main_thread()
                && let Some(_inside) = self.library.library_lock.try_enter()
            {
                self.library.free_unused();
            }
        }
    }
}

impl TeamLibrary {
    /// MPI must be running.
    pub fn new() -> Result<Self> {
        // SAFETY: MPI is running.
        let world_rank = Pe(unsafe { ask!(MPI_Comm_rank(ffi::RSMPI_COMM_WORLD)) }? as usize);
        // SAFETY: as above.
        let world_size = unsafe { ask!(MPI_Comm_size(ffi::RSMPI_COMM_WORLD)) }? as usize;
        Ok(Self {
            library_lock: new_serial()?,
            world_rank,
            world_size,
            process: std::process::id(),
            main_thread: OnceLock::new(),
            unused: Mutex::default(),
        })
    }

    /// MPI's main thread, or 0 if that has made no team yet.
    pub fn main_thread(&self) -> usize {
        self.main_thread.get().copied().unwrap_or(0)
    }

    /// The caller holds `library_lock`.
    fn free_unused(&self) {
        // A free runs the callbacks of the program's attributes, which may drop further teams.
        let unused = std::mem::take(&mut *self.unused.lock());
        for mut communicator in unused {
            // The standard calls this collective, but expects it to be local, as it is in Open MPI and MPICH.
            // SAFETY: the communicator is ours, and is not used again.
            unsafe { ffi::MPI_Comm_free(&mut communicator) };
        }
    }

    /// Collective on `communicator`. Other threads' teams go on meanwhile.
    ///
    /// # Safety
    /// `communicator` is null or valid.
    pub unsafe fn duplicate(&'static self, communicator: MPI_Comm, waiter: &Waiter) -> Result<Duplicate> {
        // MPI may write the new handle at any time until the request is complete.
        let mut duplicate = MaybeUninit::uninit();
        let inside = self.library_lock.enter()?;
        self.free_unused();
        // SAFETY: MPI is running.
        if unsafe { ask!(MPI_Is_thread_main()) }? != 0 {
            self.main_thread.get_or_init(this_thread);
        }
        // SAFETY: as the caller promises.
        unsafe { check_intracommunicator(communicator) }?;
        // SAFETY: the communicator is valid, and the handle stays where it is until the wait has ended.
        let mut request = unsafe { ask!(MPI_Comm_idup(communicator, duplicate.as_mut_ptr())) }?;
        drop(inside);
        let mut test = || {
            let _inside = self.library_lock.enter()?;
            let mut is_done = 0;
            // SAFETY: the request is valid.
            unsafe { call!(MPI_Test(&mut request, &mut is_done, ffi::RSMPI_STATUS_IGNORE)) }.map(|()| is_done != 0)
        };
        waiter.until(|| None, || Some(test()).filter(|is_done| *is_done != Ok(false)))?;

        // SAFETY: the request is complete.
        let communicator = unsafe { duplicate.assume_init() };
        let messages = MpiPointToPoint::new(&self.library_lock, communicator)
            .owning(OwnedCommunicator { library: self, communicator });
        let _inside = self.library_lock.enter()?;
        // SAFETY: each call gets the new communicator.
        unsafe {
            call!(MPI_Comm_set_errhandler(communicator, ffi::RSMPI_ERRORS_RETURN))?;
            let my_pe = Pe(ask!(MPI_Comm_rank(communicator))? as usize);
            Ok(Duplicate { messages, my_pe, n_pes: ask!(MPI_Comm_size(communicator))? as usize })
        }
    }
}

impl Progress for TeamLibrary {
    fn progress(&self) {
        // A probe takes no message, so the program's own are safe from it.
        // SAFETY: this is a constant.
        probe(&self.library_lock, unsafe { ffi::RSMPI_COMM_WORLD });
    }

    fn serial_for_progress_thread(&self) -> Option<&LibraryLock> {
        Some(&self.library_lock)
    }
}
