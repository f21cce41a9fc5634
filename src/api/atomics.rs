//! Atomic operations on a buffer of 64-bit words.

use super::buffer::Buffer;
use super::signal::Signal;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::job::PROCESS;
use crate::lookup::Span;
use crate::rma;
use crate::transport::Atomic;

/// Atomic access to a buffer's elements on any PE, which threads may share.
///
/// [`add`](Self::add) and [`xor`](Self::xor) are complete after a quiet or a barrier, and the others on return.
/// On a heap in GPU memory every operation is an error, as the host has no atomics there.
///
/// ```standalone_crate
/// # let runtime = symmap::Runtime::init()?;
/// let mut counter = runtime.alloc::<u64>(1)?;
/// let earlier_pes = counter.atomics().fetch_add(symmap::Pe(0), 0, 1)?;
/// runtime.barrier()?;
///
/// let mut total = [0];
/// counter.get(symmap::Pe(0), 0, &mut total)?;
/// assert!(earlier_pes < total[0] && total[0] == runtime.n_pes() as u64);
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// While it lives, this PE can't copy to or from the buffer. A copy is not atomic, and could undo those threads' updates:
///
/// ```compile_fail,E0502
/// let runtime = symmap::Runtime::init().unwrap();
/// let mut buffer = runtime.alloc::<u64>(1).unwrap();
/// let atomics = buffer.atomics();
/// buffer.write(0, &[1]).unwrap();
/// atomics.add(symmap::Pe(0), 0, 1).unwrap();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Atomics<'a>(&'a Span);

impl Buffer<'_, u64> {
    /// Lends the buffer out for atomic operations.
    pub fn atomics(&mut self) -> Atomics<'_> {
        Atomics(&self.span)
    }
}

impl Atomics<'_> {
    #[inline(always)]
    fn apply(self, pe: Pe, index: usize, atomic: Atomic) -> Result<u64> {
        let job = PROCESS.running()?;
        rma::atomic(job, Signal::new(self.0, index).on(job, pe)?.word(job)?, atomic)
    }

    /// Adds `value`, wrapping around.
    #[inline(always)]
    pub fn add(self, pe: Pe, index: usize, value: u64) -> Result<()> {
        self.apply(pe, index, Atomic::Add(value)).map(drop)
    }

    /// Flips the bits that are set in `value`.
    #[inline(always)]
    pub fn xor(self, pe: Pe, index: usize, value: u64) -> Result<()> {
        self.apply(pe, index, Atomic::Xor(value)).map(drop)
    }

    /// Adds `value`, wrapping around, and gives the old value.
    #[inline(always)]
    pub fn fetch_add(self, pe: Pe, index: usize, value: u64) -> Result<u64> {
        self.apply(pe, index, Atomic::FetchAdd(value))
    }

    /// Stores `value`, and gives the old value.
    #[inline(always)]
    pub fn swap(self, pe: Pe, index: usize, value: u64) -> Result<u64> {
        self.apply(pe, index, Atomic::Swap(value))
    }

    /// Stores `desired` if the element equals `expected`, and gives the old value in either case.
    #[inline(always)]
    pub fn compare_swap(self, pe: Pe, index: usize, expected: u64, desired: u64) -> Result<u64> {
        self.apply(pe, index, Atomic::CompareSwap { expected, desired })
    }
}
