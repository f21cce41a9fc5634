//! Transfers and atomics on a window.

use std::ffi::{c_int, c_void};

use mpi::collective::SystemOperation;
use mpi::ffi::{self, MPI_Aint, MPI_Win};
use mpi::raw::AsRaw;
use mpi::traits::Equivalence;

use super::mail::Mail;
use crate::error::Result;
use crate::ids::{Memory, Pe};
use crate::transport::interface::{Atomic, Completion, Direction, Transfer, Window};
use crate::transport::serial::Serial;

pub struct MpiWindow {
    pub serial: &'static Serial,
    /// With this window's number there.
    pub mail: (&'static Mail, c_int),
    pub base: usize,
    /// The PEs of this node, in order, and where the part of each is.
    pub neighbours: &'static [c_int],
    pub parts: Vec<usize>,
    /// The window of all PEs. A job on one node needs none, as its segments use loads and stores alone.
    pub network: Option<MPI_Win>,
}

// SAFETY: the handle is used only inside the library's `serial`.
unsafe impl Send for MpiWindow {}
// SAFETY: as above.
unsafe impl Sync for MpiWindow {}

impl MpiWindow {
    fn with_network<T>(&self, body: impl FnOnce(MPI_Win) -> Result<T>) -> Result<T> {
        let _inside = self.serial.enter()?;
        body(self.network.expect("on one node, nothing is left for the library"))
    }
}

/// # Safety
/// As for [`Window::transfer`].
unsafe fn start(window: MPI_Win, Transfer { direction, pe, offset, local, rows, .. }: Transfer) -> Result<()> {
    for (remote_piece, local_piece, bytes) in rows.pieces() {
        let (count, rank) = (bytes as c_int, pe.0 as c_int);
        let (local, remote) = ((local + local_piece) as *mut c_void, (offset + remote_piece) as MPI_Aint);
        // SAFETY: as the caller promises.
        unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            match direction {
                Direction::Put => call!(MPI_Put(local, count, byte, rank, remote, count, byte, window)),
                Direction::Get => call!(MPI_Get(local, count, byte, rank, remote, count, byte, window)),
            }
        }?;
    }
    Ok(())
}

/// A word that lies in `window`, which is in its epoch. Each operation is flushed before its operands go away.
#[derive(Clone, Copy)]
struct RemoteWord {
    window: MPI_Win,
    rank: c_int,
    offset: MPI_Aint,
}

impl RemoteWord {
    fn accumulate(self, value: u64, op: SystemOperation) -> Result<u64> {
        let (Self { window, rank, offset }, word) = (self, u64::equivalent_datatype().as_raw());
        // SAFETY: as the type states.
        unsafe {
            call!(MPI_Accumulate((&raw const value).cast(), 1, word, rank, offset, 1, word, op.as_raw(), window))
        }?;
        // SAFETY: as above.
        unsafe { call!(MPI_Win_flush_local(rank, window)) }.map(|()| 0)
    }

    fn fetch_add(self, value: u64) -> Result<u64> {
        let (Self { window, rank, offset }, word, mut old) = (self, u64::equivalent_datatype().as_raw(), 0u64);
        let (value, sum) = ((&raw const value).cast(), SystemOperation::sum().as_raw());
        // SAFETY: as the type states.
        unsafe { call!(MPI_Fetch_and_op(value, (&raw mut old).cast(), word, rank, offset, sum, window)) }?;
        // SAFETY: as above.
        unsafe { call!(MPI_Win_flush(rank, window)) }.map(|()| old)
    }

    fn compare_swap(self, expected: u64, desired: u64) -> Result<u64> {
        let (Self { window, rank, offset }, word, mut old) = (self, u64::equivalent_datatype().as_raw(), 0u64);
        let (expected, desired) = ((&raw const expected).cast(), (&raw const desired).cast());
        // SAFETY: as the type states.
        unsafe { call!(MPI_Compare_and_swap(desired, expected, (&raw mut old).cast(), word, rank, offset, window)) }?;
        // SAFETY: as above.
        unsafe { call!(MPI_Win_flush(rank, window)) }.map(|()| old)
    }

    /// MPI makes only equal operations atomic with each other. As a compare-and-swap, this is atomic with those.
    fn swap(self, mut guess: u64, desired: u64) -> Result<u64> {
        loop {
            match self.compare_swap(guess, desired)? {
                seen if seen == guess => return Ok(seen),
                seen => guess = seen,
            }
        }
    }
}

impl Window for MpiWindow {
    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn base(&self) -> usize {
        self.base
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        self.neighbours.binary_search(&(pe.0 as c_int)).ok().map(|index| self.parts[index])
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        self.with_network(|window| {
            // SAFETY: as the caller promises.
            unsafe { start(window, transfer) }?;
            match transfer.completion {
                // SAFETY: the window is in its epoch.
                Completion::Blocking => unsafe { call!(MPI_Win_flush_local(transfer.pe.0 as c_int, window)) },
                Completion::Deferred => Ok(()),
            }
        })
    }

    fn post(&self, pe: Pe, offset: usize, words: &[u64]) -> Result<()> {
        let _inside = self.serial.enter()?;
        self.mail.0.send(pe, self.mail.1, offset, words)
    }

    fn atomic(&self, pe: Pe, offset: usize, atomic: Atomic) -> Result<u64> {
        self.with_network(|window| {
            let word = RemoteWord { window, rank: pe.0 as c_int, offset: offset as MPI_Aint };
            match atomic {
                Atomic::Add(value) => word.accumulate(value, SystemOperation::sum()),
                Atomic::Xor(value) => word.accumulate(value, SystemOperation::bitwise_xor()),
                Atomic::FetchAdd(value) => word.fetch_add(value),
                Atomic::CompareSwap { expected, desired } => word.compare_swap(expected, desired),
                Atomic::Swap(desired) => word.swap(0, desired),
                // A signal mostly counts steps, and then the first guess is right.
                Atomic::Set(desired) => word.swap(desired.wrapping_sub(1), desired).map(|_| 0),
            }
        })
    }

    /// MPI orders nothing but by completing it.
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    fn quiet(&self) -> Result<()> {
        // SAFETY: the window is in its epoch.
        self.with_network(|window| unsafe { call!(MPI_Win_flush_all(window)) })
    }
}
