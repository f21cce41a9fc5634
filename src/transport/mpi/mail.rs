//! Posts as messages, which their target writes into its window.
//!
//! MPI may hold a put back until it is flushed, and a flush may need an answer from the target. A target that has seen
//! the words has no reason to stay in MPI and give one, so its sender could be stranded there.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering::Release;

use mpi::ffi::{self, MPI_Comm};
use parking_lot::Mutex;

use crate::error::Result;
use crate::ids::Pe;
use crate::transport::segment::word_at;

/// A message is an offset and the words for it. Its tag is the number of its window.
/// The caller of each method must be the only thread in MPI.
pub struct Mail {
    communicator: MPI_Comm,
    windows: Mutex<Vec<Range<usize>>>,
}

impl Mail {
    /// `communicator` has no other messages.
    pub fn new(communicator: MPI_Comm) -> Self {
        Self { communicator, windows: Mutex::default() }
    }

    /// Gives the window's number. Every PE must have added it before any sends to it.
    pub fn add_window(&self, addresses: Range<usize>) -> c_int {
        let mut windows = self.windows.lock();
        windows.push(addresses);
        windows.len() as c_int - 1
    }

    pub fn send(&self, pe: Pe, window: c_int, offset: usize, words: &[u64]) -> Result<()> {
        let message = [&[offset as u64], words].concat();
        let (data, count) = (message.as_ptr().cast(), message.len() as c_int);
        // SAFETY: the message stays until the request is complete.
        let mut request =
            unsafe { ask!(MPI_Isend(data, count, ffi::RSMPI_UINT64_T, pe.0 as c_int, window, self.communicator)) }?;
        let mut is_done = 0;
        loop {
            // SAFETY: the request is active.
            unsafe { call!(MPI_Test(&mut request, &mut is_done, ffi::RSMPI_STATUS_IGNORE)) }?;
            if is_done != 0 {
                return Ok(());
            }
            // A long message may wait for its receiver, which may be sending too.
            self.deliver()?;
        }
    }

    /// Takes in a message, if one has come. That also makes progress on all else in MPI.
    pub fn deliver(&self) -> Result<()> {
        let (comm, mut has_one) = (self.communicator, 0);
        // SAFETY: the communicator is valid, and each result has a place.
        let status = unsafe { ask!(MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG, comm, &mut has_one)) }?;
        if has_one == 0 {
            return Ok(());
        }
        // SAFETY: the status is that of a message.
        let count = unsafe { ask!(MPI_Get_count(&status, ffi::RSMPI_UINT64_T)) }?;
        let mut message = vec![0u64; count as usize];
        let (data, from, tag) = (message.as_mut_ptr().cast(), status.MPI_SOURCE, status.MPI_TAG);
        // SAFETY: there is room for the message.
        unsafe { call!(MPI_Recv(data, count, ffi::RSMPI_UINT64_T, from, tag, comm, ffi::RSMPI_STATUS_IGNORE)) }?;
        let places = self.windows.lock()[tag as usize].clone().skip(message[0] as usize).step_by(size_of::<u64>());
        for (place, &word) in places.zip(&message[1..]) {
            // SAFETY: the place is in the window, and its sender has aligned it.
            unsafe { word_at(place) }.store(word, Release);
        }
        Ok(())
    }
}
