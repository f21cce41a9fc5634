//! What a communication library must provide.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::capacity::Capacity;
use super::library_lock::LibraryLock;
use super::point_to_point::PointToPoint;
use super::transfer::Transfer;
use crate::base::address::{DeviceAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{Memory, Pe};

/// What a PE does between two polls of a wait.
pub trait Progress: Send + Sync {
    /// Lets incoming transfers complete. It never waits, and does nothing on a thread that may not call the library.
    fn progress(&self);
    /// Yields the core.
    fn yield_now(&self) {
        std::thread::yield_now();
    }
    /// The lock that tells whether a [progress thread](super::progress_thread) may call the library, if one ever may.
    fn serial_for_progress_thread(&self) -> Option<&LibraryLock> {
        None
    }
}

/// The job, as one communication library sees it.
pub trait Transport: Progress {
    /// The library's name and version.
    fn name(&self) -> String;
    fn my_pe(&self) -> Pe;
    fn n_pes(&self) -> usize;
    /// A number that is equal for the PEs of one node.
    fn node(&self) -> u64 {
        crate::sys::process::this_node()
    }
    /// Whether the `pes_on_node` outnumber its cores, so that a PE which waits should yield at once.
    fn is_oversubscribed(&self, pes_on_node: usize) -> bool {
        crate::sys::process::outnumber_cores(pes_on_node)
    }
    /// Allocates page-aligned host memory on every PE. Collective; it may fail on some PEs only.
    fn window(&'static self, bytes: usize) -> Result<Box<dyn Window>>;
    /// The library's point-to-point messages, if it has any. A transport that must set them up at some cost does so only if
    /// they are `needed`, and the call is then collective.
    fn point_to_point(&'static self, needed: bool) -> Result<Option<Arc<dyn PointToPoint>>>;
    /// The lock under which symmap's threads call the library.
    fn library_lock(&self) -> &LibraryLock;
    /// How large a heap this PE could have if no size is set.
    fn capacity(&self) -> Capacity;
    /// Whether a network may pin the windows, and from then on address their pages physically.
    fn pins(&self) -> bool;
    /// Whether the windows take memory only as they are used, so that a store may find the shared-memory folder full.
    fn may_overcommit(&self) -> bool;
    /// Completes the puts that the program made through the library itself. Says whether that was also a quiet on each of
    /// this transport's windows.
    fn quiet(&self) -> Result<bool>;
    /// Asks the launcher to end every PE with a non-zero status.
    fn end_job(&self);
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
    /// Applies the operation with the CPU. The result is as for [`Window::atomic`].
    #[inline(always)]
    pub fn apply(self, word: &AtomicU64) -> u64 {
        let order = Ordering::AcqRel;
        match self {
            // With the old value unused, an addition or an xor is a single instruction.
            Self::Add(value) => {
                word.fetch_add(value, order);
                0
            }
            Self::Xor(value) => {
                word.fetch_xor(value, order);
                0
            }
            Self::Set(value) => {
                word.store(value, Ordering::Release);
                0
            }
            Self::FetchAdd(value) => word.fetch_add(value, order),
            Self::Swap(value) => word.swap(value, order),
            Self::CompareSwap { expected, desired } => {
                word.compare_exchange(expected, desired, order, Ordering::Acquire).unwrap_or_else(|old| old)
            }
        }
    }
}

/// Memory of the same size on every PE, which the PEs can put to and get from. Callers check offsets and PE numbers.
pub trait Window: Send + Sync {
    fn memory(&self) -> Memory;
    fn base(&self) -> DeviceAddress;
    /// The address at which code on this memory's device can load from and store to the window of `pe`, if it can.
    fn peer_base(&self, pe: Pe) -> Option<usize>;
    /// Starts a put or a get.
    ///
    /// # Safety
    /// The remote rows lie in the window. The local ones can be read (put) or written (get) until completion.
    unsafe fn transfer(&self, transfer: Transfer) -> Result<()>;
    /// Puts `words` so that they arrive with no further call on this PE. It returns with the source free, even if the target
    /// stops making progress once it has seen them. A transport that always has point-to-point messages need not provide it.
    /// The words may land in any order, but each lands whole.
    fn post(&self, _pe: Pe, _offset: Offset, _words: &[u64]) -> Result<()> {
        // Under MPI, a put may be held back until a flush, which may need an answer from a target that has no reason to give one.
        unreachable!("a team that has point-to-point messages posts nothing")
    }
    /// Whether a store or a [`post`](Self::post) of one word is atomic with the atomics, and is to be preferred to a `Set`.
    fn stores_atomically(&self) -> bool {
        false
    }
    /// Applies `atomic` on `pe`. A fetching operation is complete on return, and gives the old value. The others give 0, and
    /// of them a `Set` arrives with no further call.
    fn atomic(&self, _pe: Pe, _offset: Offset, _atomic: Atomic) -> Result<u64> {
        Err(no_atomics())
    }
    /// A `CompareSwap` on 32 bits.
    fn compare_swap_u32(&self, _pe: Pe, _offset: Offset, _expected: u32, _desired: u32) -> Result<u32> {
        Err(no_atomics())
    }
    /// Orders this window's earlier puts and atomics to each PE before later ones, in any window of the library.
    fn fence(&self) -> Result<()>;
    /// Completes all earlier transfers and atomics.
    fn quiet(&self) -> Result<()>;
    /// Unmaps the peers' windows, before their [release](Self::release).
    fn disconnect(&self) {}
    /// Frees the window, unless the end of the transport does. If any PE still `has_buffers` in it, the memory stays. Collective.
    fn release(&self, _has_buffers: bool) -> Result<()> {
        Ok(())
    }
}

fn no_atomics() -> Error {
    Error::Unsupported("the host has no atomics on GPU memory.".into())
}
