//! References, by which any PE reaches one PE's buffer.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::buffer::Buffer;
use super::side::{Destination, LocalSide, Source, bytes_of};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::job::PROCESS;
use crate::rma::reference::{self, Reference, Words};
use crate::transport::Direction;

/// One PE's [`Buffer`], as plain data by which any PE reaches it. It is C's `symmap_ref`, and a [`Pod`]: send it by any means.
///
/// It keeps nothing alive, and never reaches another buffer. Once a [`barrier`](crate::Runtime::barrier) has followed the
/// buffer's drop, its use is an error.
///
/// ```standalone_crate
/// # use symmap::{Pe, Ref, Runtime};
/// # let runtime = Runtime::init()?;
/// # let (Pe(me), pes) = (runtime.my_pe(), runtime.n_pes());
/// # let (left, right) = (Pe((me + pes - 1) % pes), Pe((me + 1) % pes));
/// let inbox = runtime.asymmetric().alloc::<usize>(1 + me)?;
/// let mut refs = vec![Ref::default(); pes];
/// runtime.allgather(&mut refs, &[inbox.reference()?])?;
/// refs[right.0].put(0, &[me])?;
/// runtime.barrier()?;
/// assert_eq!(inbox.to_vec()?[0], left.0);
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// # Errors
/// A transfer fails, and writes nothing, if the reference is stale, zeroed or made up, or a range goes past the end.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ref<T>(Words, PhantomData<fn(T) -> T>);

// SAFETY: it is four words, which are checked at each use.
unsafe impl<T> Zeroable for Ref<T> {}
// SAFETY: it is four words with no padding, and any bits are a value.
unsafe impl<T: Pod> Pod for Ref<T> {}

/// All zeros, which is no reference.
impl<T> Default for Ref<T> {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl<T> PartialEq for Ref<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Ref<T> {}

impl<T> std::fmt::Debug for Ref<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Reference { pe, bytes, .. } = Reference::read(&self.0);
        f.debug_struct("Ref").field("pe", &pe).field("bytes", &bytes).finish_non_exhaustive()
    }
}

impl<T: Pod> Buffer<'_, T> {
    /// A reference to this PE's elements. It involves no other PE.
    ///
    /// # Errors
    /// Too many of this PE's buffers have one.
    pub fn reference(&self) -> Result<Ref<T>> {
        reference::of_span(PROCESS.running()?, &self.span).map(|words| Ref(words, PhantomData))
    }
}

impl<T: Pod> Ref<T> {
    /// The PE whose buffer it is.
    pub fn pe(&self) -> Pe {
        Reference::read(&self.0).pe
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        Reference::read(&self.0).bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// As [`Buffer::put`].
    #[inline(always)]
    pub fn put<'s>(&self, index: usize, source: impl Into<Source<'s, T>>) -> Result<()> {
        // SAFETY: the source is borrowed until the put is over.
        unsafe { self.transfer(Direction::Put, index, source.into().0) }
    }

    /// As [`Buffer::get`].
    #[inline(always)]
    pub fn get<'d>(&self, index: usize, destination: impl Into<Destination<'d, T>>) -> Result<()> {
        // SAFETY: the destination is borrowed until the get is over.
        unsafe { self.transfer(Direction::Get, index, destination.into().0) }
    }

    /// # Safety
    /// For a get, `side` came from a [`Destination`].
    #[inline(always)]
    unsafe fn transfer(&self, direction: Direction, index: usize, side: LocalSide) -> Result<()> {
        let job = PROCESS.running()?;
        // SAFETY: the side is checked, and borrowed.
        unsafe {
            reference::transfer_region(job, direction, &self.0, bytes_of::<T>(index), side.check(job, 0)?, side.bytes)
        }
    }
}
