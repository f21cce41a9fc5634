//! Buffers in the heap, and the puts and gets on them.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

use super::runtime::{Device, Runtime};
use super::side::{Destination, LocalSide, Section, Source, bytes_of, whole_as_side};
use super::signal::Signal;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::label::Label;
use crate::heap::MemorySpace;
use crate::heap::registry::{Owner, Record};
use crate::job::{self, Job, PROCESS};
use crate::lookup::{Extents, Span};
use crate::rma::{self, SignalOp};
use crate::transport::{Completion, Direction, Rows};

/// An array that every PE has, though not always of the same length, and that any PE can read and write. One from
/// [`Asymmetric`](crate::Asymmetric) is this PE's alone: calls that name another PE fail, and peers use a [`Ref`](crate::Ref).
///
/// ```standalone_crate
/// # use symmap::{Pe, Runtime};
/// # let runtime = Runtime::init()?;
/// # let (Pe(me), pes) = (runtime.my_pe(), runtime.n_pes());
/// # let (left, right) = (Pe((me + pes - 1) % pes), Pe((me + 1) % pes));
/// let buffer = runtime.alloc::<usize>(4)?;
/// buffer.put(right, 1, &[me, 10 * me])?;
/// runtime.barrier()?;
/// assert_eq!(buffer.to_vec()?, [0, left.0, 10 * left.0, 0]);
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// Peers and devices may write it at any time, so it gives out no reference: elements are copied in and out, by
/// index. If two PEs or threads race, the result is some mix of their bytes, which for a [`Pod`] is still a value.
/// That is no data race in Rust's sense: the copies act as atomic accesses to each byte.
///
/// ```compile_fail,E0608
/// let runtime = symmap::Runtime::init().unwrap();
/// let buffer = runtime.alloc::<u8>(1).unwrap();
/// let element: &u8 = &buffer[0];
/// ```
///
/// Threads may share one:
///
/// ```no_run
/// let runtime = symmap::Runtime::init().unwrap();
/// let buffer = runtime.alloc::<u8>(1).unwrap();
/// std::thread::scope(|threads| drop(threads.spawn(|| buffer.write(0, &[1]))));
/// ```
///
/// It can't hold a type for which some bytes are no value:
///
/// ```compile_fail,E0277
/// let runtime = symmap::Runtime::init().unwrap();
/// let buffer = runtime.alloc::<&str>(1);
/// ```
///
/// Dropping it never waits. Its memory is reused once every PE has dropped it.
///
/// # Errors
/// A transfer fails, and writes nothing, if the PE doesn't exist or a range goes past the end on either side.
pub struct Buffer<'a, T> {
    pub(super) span: Span,
    len: usize,
    job: &'static Job,
    /// Whether the drop frees the block. For a [`Mapped`](crate::Mapped), libomptarget does.
    owns_block: bool,
    /// It borrows the runtime, but unlike the runtime, it isn't tied to a thread.
    borrows: PhantomData<(&'a (), Elements<T>)>,
}

/// Stands for `T` in the `PhantomData`. Elements are only copied in and out, so the buffer is `Send` and `Sync` whatever `T` is.
type Elements<T> = fn(T) -> T;

whole_as_side!(Buffer);

impl<T> std::fmt::Debug for Buffer<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).field("span", &self.span).finish_non_exhaustive()
    }
}

/// The shape of a 2D transfer, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    /// How many rows there are.
    pub rows: usize,
    /// The length of each row.
    pub row_len: usize,
    /// The distance from the start of one row to the start of the next, on the other PE.
    pub remote_pitch: usize,
    /// The same distance on this PE.
    pub local_pitch: usize,
}

impl Runtime {
    /// Allocates `len` zeroed elements in the symmetric heap. The first buffer puts the heap on the default offload device, or
    /// in host memory if the program has none. Collective; `len` may differ between PEs.
    ///
    /// # Errors
    /// The heap is full, or the PEs disagree. Every PE gets the error.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<'_, T>> {
        Buffer::new(self.job.heap.default_memory().map(MemorySpace::Heap), len)?.zeroed()
    }

    /// As [`alloc`](Self::alloc), on `device`.
    #[track_caller]
    pub fn alloc_on<T: Pod>(&self, device: Device, len: usize) -> Result<Buffer<'_, T>> {
        Buffer::new(device.memory_space(), len)?.zeroed()
    }
}

impl<T: Pod> Buffer<'_, T> {
    /// Allocates a symmetric buffer. Collective. An error in the arguments goes into the sync round, so that every PE learns of it.
    #[track_caller]
    pub(super) fn new(space: Result<MemorySpace>, len: usize) -> Result<Self> {
        let job = PROCESS.running()?;
        let bytes = Self::bytes_for(len);
        let label = Label::at_location(Location::caller());
        let record = job::allocate_one(job, bytes.clone().and(space), Owner::Program, bytes.unwrap_or(0), label)?;
        Ok(Self::of(job, &record))
    }

    pub(super) fn bytes_for(len: usize) -> Result<usize> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 256, "an element has a size, and an alignment up to 256") };
        len.checked_mul(size_of::<T>()).ok_or_else(|| Error::Overflow(format!("a length of {len} elements")))
    }

    /// Wraps a buffer that has been allocated.
    pub(super) fn of(job: &'static Job, record: &Record) -> Self {
        job.rust_buffers.fetch_add(1, Relaxed);
        Self {
            span: Span::in_heap(job, record),
            len: record.bytes / size_of::<T>(),
            job,
            owns_block: record.owner == Owner::Program,
            borrows: PhantomData,
        }
    }

    /// Clears the buffer, and waits until every PE has. Without the wait, a slow PE could clear what a fast one has already put there.
    #[track_caller]
    fn zeroed(self) -> Result<Self> {
        let cleared = self.clear().and_then(|()| self.job.segments.quiet());
        job::all_succeed(self.job, cleared, Label::at_location(Location::caller()))?;
        Ok(self)
    }

    pub(super) fn clear(&self) -> Result<()> {
        job::zero(self.job, self.span.device_address().spanning(bytes_of::<T>(self.len)))
    }

    /// The number of elements on this PE.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements on this PE.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of elements on `pe`.
    pub fn len_on(&self, pe: Pe) -> Result<usize> {
        let job = PROCESS.running()?;
        Ok(self.span.size_on(job, job.check_pe(pe.0 as i64)?)? / size_of::<T>())
    }

    /// A range of this PE's elements, as the local side of a transfer.
    ///
    /// # Panics
    /// The range ends before it starts.
    #[inline(always)]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Section<'_, T> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        Section::new(&self.span, start, end.checked_sub(start).expect("a range doesn't end before it starts"))
    }

    /// Copies `source` to the elements of `pe` from `index` on. It returns when `source` may be reused; the data
    /// is visible on `pe` after a [`quiet`](Runtime::quiet) or a [`barrier`](Runtime::barrier).
    #[inline(always)]
    pub fn put<'s>(&self, pe: Pe, index: usize, source: impl Into<Source<'s, T>>) -> Result<()> {
        // SAFETY: the source is borrowed until the blocking put is over.
        unsafe { self.transfer(Direction::Put, pe, index, source.into().0, None, Completion::Blocking) }
    }

    /// Fills `destination` from the elements of `pe` from `index` on. It returns when the data is there.
    #[inline(always)]
    pub fn get<'d>(&self, pe: Pe, index: usize, destination: impl Into<Destination<'d, T>>) -> Result<()> {
        // SAFETY: the destination is borrowed until the blocking get is over.
        unsafe { self.transfer(Direction::Get, pe, index, destination.into().0, None, Completion::Blocking) }
    }

    /// A [`put`](Self::put) to this PE.
    #[inline]
    pub fn write<'s>(&self, index: usize, source: impl Into<Source<'s, T>>) -> Result<()> {
        self.put(self.job.my_pe(), index, source)
    }

    /// A [`get`](Self::get) from this PE.
    #[inline]
    pub fn read<'d>(&self, index: usize, destination: impl Into<Destination<'d, T>>) -> Result<()> {
        self.get(self.job.my_pe(), index, destination)
    }

    /// A copy of this PE's elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = vec![T::zeroed(); self.len];
        self.read(0, &mut elements)?;
        Ok(elements)
    }

    /// A [`put`](Self::put) of rows.
    pub fn put_2d<'s>(&self, pe: Pe, index: usize, source: impl Into<Source<'s, T>>, shape: Strided) -> Result<()> {
        // SAFETY: the source is borrowed until the blocking put is over.
        unsafe { self.transfer(Direction::Put, pe, index, source.into().0, Some(shape), Completion::Blocking) }
    }

    /// A [`get`](Self::get) of rows.
    pub fn get_2d<'d>(
        &self,
        pe: Pe,
        index: usize,
        destination: impl Into<Destination<'d, T>>,
        shape: Strided,
    ) -> Result<()> {
        // SAFETY: the destination is borrowed until the blocking get is over.
        unsafe { self.transfer(Direction::Get, pe, index, destination.into().0, Some(shape), Completion::Blocking) }
    }

    /// A [`put`](Self::put), and then `op` on `signal` on the same PE, which sees the signal only after the data.
    #[inline(always)]
    pub fn put_signal<'s>(
        &self,
        pe: Pe,
        index: usize,
        source: impl Into<Source<'s, T>>,
        signal: Signal,
        op: SignalOp,
    ) -> Result<()> {
        let job = PROCESS.running()?;
        let source = source.into().0;
        let word = op.word(job, signal.on(job, pe)?)?;
        let remote = self.span.region(job, bytes_of::<T>(index), source.bytes, pe)?;
        // SAFETY: both sides are checked, and the source is borrowed until the put is over.
        unsafe { rma::transfer_and_signal(job, remote, source.check(job, 0)?, source.bytes, word, op) }
    }

    /// The device address of this PE's first element, for a kernel: as an argument of a launch through the driver, say.
    /// Wait for the kernel before a transfer uses its results, and before the buffer is dropped.
    pub fn device_ptr(&self) -> *mut T {
        self.span.address() as *mut T
    }

    /// The device address at which this PE's kernels reach the first element of `pe`, if they can.
    pub fn peer_ptr(&self, pe: Pe) -> Result<Option<*mut T>> {
        let job = PROCESS.running()?;
        // This checks that the PE exists, and has the buffer.
        self.len_on(pe)?;
        let remote = self.span.region(job, 0, 0, pe)?;
        Ok(remote.peer_address()?.map(|address| address as *mut T))
    }

    /// Checks and makes a put or a get, between `side` and the elements of `pe` from `index` on. With no `shape`, it is contiguous.
    ///
    /// # Safety
    /// `side` stays borrowed until completion, and for a get it came from a [`Destination`].
    #[inline(always)]
    pub(super) unsafe fn transfer(
        &self,
        direction: Direction,
        pe: Pe,
        index: usize,
        side: LocalSide,
        shape: Option<Strided>,
        completion: Completion,
    ) -> Result<()> {
        let job = PROCESS.running()?;
        let pe = job.check_pe(pe.0 as i64)?;
        let rows = shape.map_or(Rows::one(side.bytes), |shape| Rows {
            count: shape.rows,
            bytes: bytes_of::<T>(shape.row_len),
            remote_pitch: bytes_of::<T>(shape.remote_pitch),
            local_pitch: bytes_of::<T>(shape.local_pitch),
        });
        let Extents { remote_bytes, local_bytes } = Extents::of(rows)?;
        let remote = self.span.region(job, bytes_of::<T>(index), remote_bytes, pe)?;
        let local = side.check(job, local_bytes)?;
        if remote_bytes == 0 {
            return Ok(());
        }
        // SAFETY: both sides are checked, and the caller keeps the local one borrowed.
        unsafe { rma::transfer(job, direction, remote, local, rows, completion) }
    }
}

impl<T> Drop for Buffer<'_, T> {
    fn drop(&mut self) {
        self.job.rust_buffers.fetch_sub(1, Relaxed);
        if self.owns_block {
            job::free(&PROCESS, self.span.device_address(), Owner::Program)
                .expect("a buffer is freed by its drop alone");
        }
    }
}
