//! Point-to-point messages over MPI, on a communicator that symmap alone uses.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use mpi::ffi::{self, MPI_Comm, MPI_Request};

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::transport::library_lock::LibraryLock;
use crate::transport::point_to_point::{Envelope, MessageRequest, PointToPoint};

pub struct MpiPointToPoint {
    library_lock: &'static LibraryLock,
    communicator: MPI_Comm,
    /// Whatever must live as long as the communicator is in use.
    _owner: Option<Box<dyn Send + Sync>>,
}

// SAFETY: the handle is opaque, and `library_lock` lets one thread at a time use it.
unsafe impl Send for MpiPointToPoint {}
// SAFETY: as above.
unsafe impl Sync for MpiPointToPoint {}

/// Takes the place of a request that has failed. MPI frees such a one, and a test of the null request that it leaves would succeed.
const FAILED: usize = usize::MAX;

/// Views `request` as an `MPI_Request`, which is an `int` or a pointer, and so fits.
fn handle(request: &mut MessageRequest) -> *mut MPI_Request {
    const { assert!(size_of::<MPI_Request>() <= size_of::<MessageRequest>()) };
    std::ptr::from_mut(request).cast()
}

impl MpiPointToPoint {
    pub(super) fn new(library_lock: &'static LibraryLock, communicator: MPI_Comm) -> Self {
        Self { library_lock, communicator, _owner: None }
    }

    /// Has `owner` dropped together with this.
    pub(super) fn owning(self, owner: impl Send + Sync + 'static) -> Self {
        Self { _owner: Some(Box::new(owner)), ..self }
    }

    /// Sets up messages beside an OpenSHMEM that runs on MPI, and whose lock is `library_lock`. Gives `None` if MPI's ranks are
    /// not the PEs. Collective.
    #[cfg(feature = "openshmem")]
    pub fn beside(library_lock: &'static LibraryLock, my_pe: Pe, n_pes: usize) -> Result<Option<Self>> {
        let _inside = library_lock.enter()?;
        // OpenSHMEM reports the level that was asked of it, even where the program has started MPI at a lower one before.
        library_lock.note_level_below(super::call::thread_level()?);
        // SAFETY: MPI is running, and each call gets a valid communicator and places for its results.
        unsafe {
            if ask!(MPI_Comm_size(ffi::RSMPI_COMM_WORLD))? as usize != n_pes {
                return Ok(None);
            }
            let own = ask!(MPI_Comm_split(ffi::RSMPI_COMM_WORLD, 0, my_pe.0 as c_int))?;
            call!(MPI_Comm_set_errhandler(own, ffi::RSMPI_ERRORS_RETURN)).map(|()| Some(Self::new(library_lock, own)))
        }
    }
}

impl PointToPoint for MpiPointToPoint {
    fn check_thread(&self) -> Result<()> {
        self.library_lock.enter().map(drop)
    }

    unsafe fn begin(&self, Envelope { is_send, pe: Pe(pe), tag, addresses }: Envelope) -> Result<MessageRequest> {
        let _inside = self.library_lock.enter()?;
        let data = addresses.start as *mut c_void;
        let count = addresses.len() as c_int;
        let rank = pe as c_int;
        let mut request = MessageRequest(0);
        let place = handle(&mut request);
        // SAFETY: the caller vouches for the memory.
        unsafe {
            if is_send {
                call!(MPI_Isend(data, count, ffi::RSMPI_UINT8_T, rank, tag.into(), self.communicator, place))
            } else {
                call!(MPI_Irecv(data, count, ffi::RSMPI_UINT8_T, rank, tag.into(), self.communicator, place))
            }
        }
        .map(|()| request)
    }

    fn test(&self, request: &mut MessageRequest, bytes: Option<&mut usize>) -> Result<bool> {
        let _inside = self.library_lock.enter()?;
        if request.0 == FAILED {
            return Err(Error::Library(
                "a message has failed, as an earlier error has told. Free the exchange.".into(),
            ));
        }
        let mut is_done = 0;
        let mut status = MaybeUninit::uninit();
        // SAFETY: the request is valid, and each result has a place.
        let tested = unsafe { call!(MPI_Test(handle(request), &mut is_done, status.as_mut_ptr())) };
        // SAFETY: the handle is the request's own.
        if tested.is_err() && unsafe { handle(request).read() == ffi::RSMPI_REQUEST_NULL } {
            request.0 = FAILED;
        }
        tested?;
        if let Some(bytes) = bytes.filter(|_| is_done != 0) {
            // SAFETY: the status is that of a complete receive.
            *bytes = unsafe { ask!(MPI_Get_count(status.as_ptr(), ffi::RSMPI_UINT8_T)) }? as usize;
        }
        Ok(is_done != 0)
    }
}
