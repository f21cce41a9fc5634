//! Transfers and atomics on a window.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use mpi::collective::SystemOperation;
use mpi::ffi::{self, MPI_Aint, MPI_Datatype, MPI_Win};
use mpi::raw::AsRaw;
use mpi::traits::Equivalence;

use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};
use crate::transport::interface::{Atomic, Window};
use crate::transport::library_lock::LibraryLock;
use crate::transport::transfer::{Completion, Direction, LARGEST_CHUNK, Rows, Transfer};

/// One of symmap's windows: shared memory within the node, and an MPI window between nodes.
pub struct MpiWindow {
    pub library_lock: &'static LibraryLock,
    pub base: usize,
    /// The PEs of this node, in order.
    pub neighbours: &'static [c_int],
    /// The address in this process of each neighbour's part.
    pub parts: Vec<usize>,
    /// The MPI window over all PEs, or why it couldn't be made. A job on one node has none, as it uses only loads and stores.
    pub network: Option<Result<MPI_Win>>,
    /// Whether anything was started since the last quiet. A flush costs round trips even where nothing was.
    pub is_busy: AtomicBool,
    pub operands: Box<PendingOperands>,
}

/// The operands of the accumulates that MPI may still read. It is used only under the library's lock.
pub struct PendingOperands {
    /// When all are taken, the next accumulate first waits until MPI is done with them.
    words: [AtomicU64; 1024],
    taken: AtomicUsize,
}

impl Default for PendingOperands {
    fn default() -> Self {
        Self { words: [const { AtomicU64::new(0) }; 1024], taken: AtomicUsize::new(0) }
    }
}

// SAFETY: the handle is used only under the library's lock.
unsafe impl Send for MpiWindow {}
// SAFETY: as above.
unsafe impl Sync for MpiWindow {}

impl MpiWindow {
    /// Runs `body` on the MPI window, under the library's lock.
    fn with_network<T>(&self, body: impl FnOnce(MPI_Win) -> Result<T>) -> Result<T> {
        let _inside = self.library_lock.enter()?;
        let window = self.network.clone().expect("on one node, nothing is left for the library")?;
        self.is_busy.store(true, Relaxed);
        body(window)
    }
}

/// Begins the passive-target epoch in which a window spends its whole life.
///
/// # Safety
/// The window is new, and no PE ever takes an exclusive lock on it.
pub unsafe fn open(window: MPI_Win) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { call!(MPI_Win_set_errhandler(window, ffi::RSMPI_ERRORS_RETURN)) }?;
    // SAFETY: as above.
    unsafe { call!(MPI_Win_lock_all(ffi::MPI_MODE_NOCHECK as c_int, window)) }
}

/// Ends the epoch, and frees the window. Collective.
///
/// # Safety
/// The window was opened, and is not used again.
pub unsafe fn close(mut window: MPI_Win) {
    // SAFETY: as the caller promises.
    unsafe { ffi::MPI_Win_unlock_all(window) };
    // SAFETY: as above.
    unsafe { ffi::MPI_Win_free(&mut window) };
}

/// A stand-in for MPICH 4, which has this constant in an enumeration, so that the bindings give it another name.
#[allow(dead_code, reason = "other libraries' bindings have their own")]
const MPI_WIN_UNIFIED: u32 = 2;

/// Refuses a window whose puts don't land in the memory that it was made over.
///
/// # Safety
/// The window is valid.
pub unsafe fn check_unified(window: MPI_Win) -> Result<()> {
    // Where the bindings have `MPI_WIN_UNIFIED`, theirs hides the one above.
    use mpi::ffi::*;

    let mut model = std::ptr::null::<c_int>();
    // SAFETY: this attribute is the address of an `int`.
    let is_known = unsafe { ask!(MPI_Win_get_attr(window, MPI_WIN_MODEL as c_int, (&raw mut model).cast())) }? != 0;
    // SAFETY: as above.
    if is_known && unsafe { model.read() } == MPI_WIN_UNIFIED as c_int {
        return Ok(());
    }
    Err(Error::Unsupported(
        "this MPI keeps separate copies of a window, so kernels wouldn't see puts. Use another MPI, or OpenSHMEM."
            .into(),
    ))
}

/// Starts the puts or gets of a transfer. Long rows go one by one, and short ones together as a derived datatype.
///
/// # Safety
/// As for [`Window::transfer`].
unsafe fn start(window: MPI_Win, transfer: Transfer) -> Result<()> {
    let Transfer { direction, pe, rows, .. } = transfer;
    let rank = pe.0 as c_int;
    let call = |remote: Offset, remote_type: MPI_Datatype, local: usize, local_type: MPI_Datatype, count: usize| {
        let remote = remote.get() as MPI_Aint;
        let local = local as *mut c_void;
        let count = count as c_int;
        // SAFETY: as the caller promises.
        unsafe {
            match direction {
                Direction::Put => call!(MPI_Put(local, count, local_type, rank, remote, count, remote_type, window)),
                Direction::Get => call!(MPI_Get(local, count, local_type, rank, remote, count, remote_type, window)),
            }
        }
    };
    let byte = u8::equivalent_datatype().as_raw();
    if rows.count == 1 || rows.bytes >= Rows::LONG {
        let mut chunks = transfer.chunks(LARGEST_CHUNK);
        return chunks.try_for_each(|chunk| call(chunk.offset, byte, chunk.local, byte, chunk.rows.bytes));
    }
    for batch in transfer.batches(LARGEST_CHUNK) {
        let Rows { count, bytes, remote_pitch, local_pitch } = batch.rows;
        // SAFETY: each call gets a valid type, and a place for its result.
        let shape = |pitch: usize| unsafe {
            let mut shape = ask!(MPI_Type_create_hvector(count as c_int, bytes as c_int, pitch as MPI_Aint, byte))?;
            call!(MPI_Type_commit(&mut shape)).map(|()| shape)
        };
        let remote_type = shape(remote_pitch)?;
        let local_type = shape(local_pitch)?;
        let result = call(batch.offset, remote_type, batch.local, local_type, 1);
        for mut datatype in [remote_type, local_type] {
            // SAFETY: MPI keeps a type for as long as a transfer uses it.
            unsafe { ffi::MPI_Type_free(&mut datatype) };
        }
        result?;
    }
    Ok(())
}

/// A word that lies in `window`, which is in its epoch. Each operation that fetches is flushed before its operands go away.
#[derive(Clone, Copy)]
struct RemoteWord {
    window: MPI_Win,
    rank: c_int,
    offset: MPI_Aint,
}

impl RemoteWord {
    /// Starts an accumulate, whose operand stays in `operands` until a flush.
    fn accumulate(self, value: u64, op: SystemOperation, operands: &PendingOperands) -> Result<u64> {
        let Self { window, rank, offset } = self;
        let mut index = operands.taken.load(Relaxed);
        if index == operands.words.len() {
            // SAFETY: the window is in its epoch.
            unsafe { call!(MPI_Win_flush_local_all(window)) }?;
            index = 0;
        }
        operands.taken.store(index + 1, Relaxed);
        operands.words[index].store(value, Relaxed);
        let operand = operands.words[index].as_ptr().cast();
        let word = u64::equivalent_datatype().as_raw();
        // SAFETY: the word lies in the window, and the operand stays until the next flush.
        unsafe { call!(MPI_Accumulate(operand, 1, word, rank, offset, 1, word, op.as_raw(), window)) }.map(|()| 0)
    }

    fn fetch_add(self, value: u64) -> Result<u64> {
        let Self { window, rank, offset } = self;
        let word = u64::equivalent_datatype().as_raw();
        let sum = SystemOperation::sum().as_raw();
        let value = (&raw const value).cast();
        let mut old = 0u64;
        // SAFETY: the word lies in the window, and the operands outlive the flush below.
        unsafe { call!(MPI_Fetch_and_op(value, (&raw mut old).cast(), word, rank, offset, sum, window)) }?;
        // SAFETY: as above.
        unsafe { call!(MPI_Win_flush(rank, window)) }.map(|()| old)
    }

    fn compare_swap<T: Equivalence + Copy>(self, expected: T, desired: T) -> Result<T> {
        let Self { window, rank, offset } = self;
        let word = T::equivalent_datatype().as_raw();
        let mut old = expected;
        let expected = (&raw const expected).cast();
        let desired = (&raw const desired).cast();
        // SAFETY: the word lies in the window, and the operands outlive the flush below.
        unsafe { call!(MPI_Compare_and_swap(desired, expected, (&raw mut old).cast(), word, rank, offset, window)) }?;
        // SAFETY: as above.
        unsafe { call!(MPI_Win_flush(rank, window)) }.map(|()| old)
    }

    /// Swaps by a loop of compare-and-swaps, starting from a `guess` of the old value. MPI makes only operations of the same
    /// kind atomic with each other, and a swap must be atomic with compare-and-swaps.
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

    fn base(&self) -> DeviceAddress {
        DeviceAddress::new(self.base)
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

    fn compare_swap_u32(&self, pe: Pe, offset: Offset, expected: u32, desired: u32) -> Result<u32> {
        self.with_network(|window| {
            RemoteWord { window, rank: pe.0 as c_int, offset: offset.get() as MPI_Aint }.compare_swap(expected, desired)
        })
    }

    fn atomic(&self, pe: Pe, offset: Offset, atomic: Atomic) -> Result<u64> {
        self.with_network(|window| {
            let word = RemoteWord { window, rank: pe.0 as c_int, offset: offset.get() as MPI_Aint };
            match atomic {
                Atomic::Add(value) => word.accumulate(value, SystemOperation::sum(), &self.operands),
                Atomic::Xor(value) => word.accumulate(value, SystemOperation::bitwise_xor(), &self.operands),
                Atomic::FetchAdd(value) => word.fetch_add(value),
                Atomic::CompareSwap { expected, desired } => word.compare_swap(expected, desired),
                Atomic::Swap(desired) => word.swap(0, desired),
                // A signal mostly counts steps, and then the first guess is right.
                Atomic::Set(desired) => word.swap(desired.wrapping_sub(1), desired).map(|_| 0),
            }
        })
    }

    /// MPI can order puts only by completing them.
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    fn quiet(&self) -> Result<()> {
        let _inside = self.library_lock.enter()?;
        let Some(Ok(window)) = self.network.as_ref().filter(|_| self.is_busy.load(Relaxed)) else { return Ok(()) };
        // SAFETY: the window is in its epoch.
        unsafe { call!(MPI_Win_flush_all(*window)) }?;
        self.operands.taken.store(0, Relaxed);
        self.is_busy.store(false, Relaxed);
        Ok(())
    }
}
