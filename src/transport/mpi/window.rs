//! Transfers and atomics on a window.

use std::ffi::{c_int, c_void};

use mpi::ffi::{self, MPI_Aint, MPI_Win};

use super::Mpi;
use crate::error::Result;
use crate::ids::{Memory, Pe};
use crate::transport::{Atomic, Completion, Direction, Rows, Transfer, Window};

/// MPI counts are `int`s.
const LARGEST_PIECE: usize = 1 << 30;

pub struct MpiWindow {
    pub library: &'static Mpi,
    pub base: usize,
    /// Where the part of each of the library's `neighbours` is.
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
        let _inside = self.library.serial.enter()?;
        body(self.network.expect("on one node, nothing is left for the library"))
    }
}

/// # Safety
/// As for [`Window::transfer`].
unsafe fn start(window: MPI_Win, Transfer { direction, pe, offset, local, rows, .. }: Transfer) -> Result<()> {
    for (remote_row, local_row) in rows.offsets() {
        for done in (0..rows.bytes).step_by(LARGEST_PIECE) {
            let (count, rank) = ((rows.bytes - done).min(LARGEST_PIECE) as c_int, pe.0 as c_int);
            let (local, remote) = ((local + local_row + done) as *mut c_void, (offset + remote_row + done) as MPI_Aint);
            // SAFETY: as the caller promises.
            unsafe {
                let byte = ffi::RSMPI_UINT8_T;
                match direction {
                    Direction::Put => call!(MPI_Put(local, count, byte, rank, remote, count, byte, window)),
                    Direction::Get => call!(MPI_Get(local, count, byte, rank, remote, count, byte, window)),
                }
            }?;
        }
    }
    Ok(())
}

impl Window for MpiWindow {
    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn base(&self) -> usize {
        self.base
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        self.library.neighbours.binary_search(&(pe.0 as c_int)).ok().map(|index| self.parts[index])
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
        let (local, rows) = (words.as_ptr() as usize, Rows::one(size_of_val(words)));
        let transfer =
            Transfer { direction: Direction::Put, pe, offset, local, rows, completion: Completion::Blocking };
        self.with_network(|window| {
            // SAFETY: the words lie in the window, and the flush is done with them.
            unsafe { start(window, transfer) }?;
            // SAFETY: the window is in its epoch. MPI may hold a put back until it is flushed.
            unsafe { call!(MPI_Win_flush(pe.0 as c_int, window)) }
        })
    }

    fn atomic(&self, pe: Pe, offset: usize, atomic: Atomic) -> Result<u64> {
        let (rank, remote) = (pe.0 as c_int, offset as MPI_Aint);
        let pointer = |value: &u64| std::ptr::from_ref(value).cast::<c_void>();
        // SAFETY: the word lies in the window, and each operation is flushed before its operands go away.
        self.with_network(|window| unsafe {
            let (word, mut old) = (ffi::RSMPI_UINT64_T, 0u64);
            let accumulate = |value, op| {
                call!(MPI_Accumulate(pointer(&value), 1, word, rank, remote, 1, word, op, window))?;
                call!(MPI_Win_flush_local(rank, window)).map(|()| 0)
            };
            let compare_swap = |expected, desired| {
                let mut old = 0u64;
                call!(MPI_Compare_and_swap(
                    pointer(&desired),
                    pointer(&expected),
                    (&raw mut old).cast(),
                    word,
                    rank,
                    remote,
                    window
                ))?;
                call!(MPI_Win_flush(rank, window)).map(|()| old)
            };
            match atomic {
                Atomic::Add(value) => accumulate(value, ffi::RSMPI_SUM),
                Atomic::Xor(value) => accumulate(value, ffi::RSMPI_BXOR),
                Atomic::FetchAdd(value) => {
                    call!(MPI_Fetch_and_op(
                        pointer(&value),
                        (&raw mut old).cast(),
                        word,
                        rank,
                        remote,
                        ffi::RSMPI_SUM,
                        window
                    ))?;
                    call!(MPI_Win_flush(rank, window)).map(|()| old)
                }
                Atomic::CompareSwap { expected, desired } => compare_swap(expected, desired),
                // The `mpi` crate has no name for MPI_REPLACE.
                Atomic::Swap(desired) => loop {
                    match compare_swap(old, desired)? {
                        seen if seen == old => return Ok(old),
                        seen => old = seen,
                    }
                },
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
