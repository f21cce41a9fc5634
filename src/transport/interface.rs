//! What a communication library must provide.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::capacity::Capacity;
use super::point_to_point::PointToPoint;
use super::serial::Serial;
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};

/// The job, as one communication library sees it.
pub trait Transport: Send + Sync {
    /// The library's name and version.
    fn name(&self) -> String;
    fn my_pe(&self) -> Pe;
    fn n_pes(&self) -> usize;
    /// A number that is equal for the PEs of one node.
    fn node(&self) -> u64 {
        crate::sys::process::this_node()
    }
    /// Whether the `pes_on_node` outnumber its cores, so that a PE which waits should yield at once.
    fn is_crowded(&self, pes_on_node: usize) -> bool {
        // SAFETY: `sysconf` has no precondition.
        pes_on_node as i64 > unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }
    }
    /// Gives the core up, between two polls of a wait.
    fn yield_now(&self) {
        std::thread::yield_now();
    }
    /// Allocates page-aligned host memory on every PE. Collective; it may fail on some PEs only.
    fn window(&'static self, bytes: usize) -> Result<Box<dyn Window>>;
    /// Its two-sided messages, if it has any. Where they are a second choice and cost something to set up, they are given
    /// only if they are known to be `needed`, and that call is collective.
    fn point_to_point(&'static self, needed: bool) -> Result<Option<&'static dyn PointToPoint>>;
    /// The lock under which symmap's threads call the library.
    fn serial(&self) -> &Serial;
    /// How large a heap this PE could have, where no size is set.
    fn capacity(&self) -> Capacity;
    /// Whether a network may pin its windows, and then know their pages by their physical addresses.
    fn pins(&self) -> bool;
    /// Whether its windows take their memory only as they are used, so that their folder may then be found full.
    fn may_overcommit(&self) -> bool;
    /// Lets incoming transfers land. It never waits, and does nothing on a thread that may not call the library.
    fn progress(&self);
    /// Completes the puts that the program made through the library itself. Says whether that is also a quiet on each of
    /// its windows.
    fn quiet(&self) -> Result<bool>;
    /// Asks the launcher to end every PE with a non-zero status.
    fn end_job(&self);
}

/// When the local side of a transfer is done with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When the call returns.
    Blocking,
    /// At the next quiet.
    Deferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

/// Rows of equal length, each side with its own distance between them.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub count: usize,
    pub bytes: usize,
    pub remote_pitch: usize,
    pub local_pitch: usize,
}

/// Some libraries hold a length in an `int`, and lose the rest without a word.
pub const LARGEST_PIECE: usize = 1 << 30;

impl Rows {
    /// From this many bytes on, a row is worth a message of its own.
    pub const LONG: usize = 16 << 10;

    #[inline(always)]
    pub fn one(bytes: usize) -> Self {
        Self { count: 1, bytes, remote_pitch: bytes, local_pitch: bytes }
    }

    /// The remote and local offset of each row.
    #[inline(always)]
    pub fn offsets(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count).map(move |row| (row * self.remote_pitch, row * self.local_pitch))
    }

    /// Whole rows in batches of at most `bytes`, which a row must not exceed, each with its remote and its local offset.
    #[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "there is no library"))]
    pub(super) fn batches(self, bytes: usize) -> impl Iterator<Item = (usize, usize, Self)> {
        let most = bytes / self.bytes;
        let batch = move |row| {
            (row * self.remote_pitch, row * self.local_pitch, Self { count: most.min(self.count - row), ..self })
        };
        (0..self.count).step_by(most).map(batch)
    }

    /// The remote offset, the local offset and the length of each call of a library that moves them.
    #[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), expect(dead_code, reason = "there is no library"))]
    pub(super) fn pieces(self) -> impl Iterator<Item = (usize, usize, usize)> {
        self.pieces_of(LARGEST_PIECE)
    }

    #[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "there is no library"))]
    pub(super) fn pieces_of(self, bytes: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        self.offsets().flat_map(move |(remote, local)| {
            let piece = move |done| (remote + done, local + done, bytes.min(self.bytes - done));
            (0..self.bytes).step_by(bytes).map(piece)
        })
    }
}

/// One put or get.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub direction: Direction,
    pub pe: Pe,
    /// From the start of the window.
    pub offset: Offset,
    pub local: usize,
    pub rows: Rows,
    pub completion: Completion,
}

impl Transfer {
    /// The copy by a GPU that does this transfer, where the remote window is mapped at `base`.
    #[allow(dead_code, reason = "only a build with a GPU back end calls it")]
    pub(super) fn as_gpu_copy(self, base: usize) -> crate::device::RowCopy {
        let put = crate::device::RowCopy {
            to: base + self.offset,
            to_pitch: self.rows.remote_pitch,
            from: self.local,
            from_pitch: self.rows.local_pitch,
            bytes: self.rows.bytes,
            count: self.rows.count,
        };
        if self.direction == Direction::Put { put } else { put.reversed() }
    }
}

/// An atomic operation on a 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    Add(u64),
    Xor(u64),
    FetchAdd(u64),
    Set(u64),
    Swap(u64),
    CompareSwap { expected: u64, desired: u64 },
}

impl Atomic {
    /// Does it with the CPU. The result is as for [`Window::atomic`].
    #[inline(always)]
    pub fn apply(self, word: &AtomicU64) -> u64 {
        let order = Ordering::AcqRel;
        match self {
            // With the result unused, these two are single instructions.
            Self::Add(value) => (word.fetch_add(value, order), 0).1,
            Self::Xor(value) => (word.fetch_xor(value, order), 0).1,
            Self::Set(value) => (word.store(value, Ordering::Release), 0).1,
            Self::FetchAdd(value) => word.fetch_add(value, order),
            Self::Swap(value) => word.swap(value, order),
            Self::CompareSwap { expected, desired } => {
                word.compare_exchange(expected, desired, order, Ordering::Acquire).unwrap_or_else(|old| old)
            }
        }
    }
}

/// The same number of bytes on every PE. Offsets and PE numbers are checked before they get here.
pub trait Window: Send + Sync {
    fn memory(&self) -> Memory;
    fn base(&self) -> DeviceAddress;
    /// Where code that runs on this memory's device reaches the window of `pe` by loads and stores.
    fn peer_base(&self, pe: Pe) -> Option<usize>;
    /// Puts memory behind `offsets`, where the window doesn't have it from the start. It involves no other PE.
    fn commit_memory(&self, _offsets: Range<Offset>) -> Result<()> {
        Ok(())
    }
    /// Makes the [`peer_base`](Self::peer_base) that it gives hold for the memory that `pe` has put behind `offsets`.
    fn map_peer(&self, pe: Pe, _offsets: Range<Offset>) -> Result<Option<usize>> {
        Ok(self.peer_base(pe))
    }
    /// Undoes [`commit_memory`](Self::commit_memory), as far as that is worth it. It waits for no other PE.
    ///
    /// # Safety
    /// No PE uses the offsets.
    unsafe fn decommit(&self, _offsets: Range<Offset>) {}
    /// Waits until the memory that was vacated is free for the program.
    fn wait_for_decommits(&self) {}
    /// # Safety
    /// The remote rows lie in the window. The local ones can be read (put) or written (get) until completion.
    unsafe fn transfer(&self, transfer: Transfer) -> Result<()>;
    /// A put that reaches its target with no further call here. It returns whatever the target does after it has seen
    /// the words, and the source is then free. It is not asked of a transport that always has a messenger.
    fn post(&self, _pe: Pe, _offset: Offset, _words: &[u64]) -> Result<()> {
        Err(no_words())
    }
    /// Whether a store or a [`post`](Self::post) of one word is atomic with the atomics, and is to be preferred to a `Set`.
    fn stores_atomically(&self) -> bool {
        false
    }
    /// Gives the old value for the fetching operations, which are complete on return, and 0 for the others.
    /// Of those, a `Set` reaches its target with no further call.
    fn atomic(&self, _pe: Pe, _offset: Offset, _atomic: Atomic) -> Result<u64> {
        Err(no_words())
    }
    /// A `CompareSwap` on 32 bits.
    fn compare_swap_half(&self, _pe: Pe, _offset: Offset, _expected: u32, _desired: u32) -> Result<u32> {
        Err(no_words())
    }
    /// This window's earlier puts and atomics reach each PE before later ones that any window's library makes.
    fn fence(&self) -> Result<()>;
    /// Completes all earlier transfers and atomics.
    fn quiet(&self) -> Result<()>;
    /// Ends the window, where the end of the transport doesn't. If any PE's still `has_buffers`, the memory stays. Collective.
    fn release(&self, _has_buffers: bool) -> Result<()> {
        Ok(())
    }
}

fn no_words() -> Error {
    Error::Unsupported("the host has no atomics on GPU memory.".into())
}
