//! Whether the teams of a [context](super::TeamContext) can still be used.

use std::sync::atomic::{AtomicU8, Ordering::Acquire, Ordering::Release};

use crate::base::error::{Error, Result};

/// Why teams can no longer be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closed {
    /// Their job is finalized.
    Finalized = 1,
    /// This process has been forked from a member, and is none itself.
    ForkedChild = 2,
    /// The MPI that they are on is finalized.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "no team is on a communicator"))]
    MpiFinalized = 3,
}

/// Whether the teams of a job, or those on MPI's communicators, can still be used.
pub struct ContextStatus(AtomicU8);

impl ContextStatus {
    const OPEN: u8 = 0;

    pub const fn new() -> Self {
        Self(AtomicU8::new(Self::OPEN))
    }

    /// Has every later call on the teams fail. It takes no lock, so a new child process may call it.
    pub fn close(&self, reason: Closed) {
        self.0.store(reason as u8, Release);
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.0.load(Acquire) == Self::OPEN
    }

    pub fn is_closed_as(&self, reason: Closed) -> bool {
        self.0.load(Acquire) == reason as u8
    }

    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        if self.is_open() { Ok(()) } else { Err(self.closed_error()) }
    }

    #[cold]
    pub fn closed_error(&self) -> Error {
        if self.is_closed_as(Closed::ForkedChild) {
            Error::Unsupported("this process is a forked child, and no PE. Make the call in the parent.".into())
        } else if self.is_closed_as(Closed::MpiFinalized) {
            Error::Library("MPI is already finalized, and so is the team. Move the call before MPI_Finalize.".into())
        } else {
            Error::Finalized
        }
    }
}
