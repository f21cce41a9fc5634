//! Puts and gets that complete at the end of a scope.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::buffer::Buffer;
use super::runtime::Runtime;
use super::side::{Destination, Source};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report;
use crate::job::PROCESS;
use crate::transport::{Completion, Direction};

/// Starts transfers that are complete when [`Runtime::nonblocking`] returns. They borrow their sides until then.
///
/// ```standalone_crate
/// # use symmap::{Pe, Runtime};
/// # let runtime = Runtime::init()?;
/// # let (Pe(me), pes) = (runtime.my_pe(), runtime.n_pes());
/// # let (left, right) = (Pe((me + pes - 1) % pes), Pe((me + 1) % pes));
/// let buffer = runtime.alloc::<usize>(1)?;
/// buffer.write(0, &[me])?;
/// runtime.barrier()?;
///
/// let (mut from_left, mut from_right) = ([0], [0]);
/// runtime.nonblocking(|transfers| {
///     transfers.get(&buffer, left, 0, &mut from_left)?;
///     transfers.get(&buffer, right, 0, &mut from_right)
/// })?;
/// assert_eq!((from_left, from_right), ([left.0], [right.0]));
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// The result of a get can't be read early:
///
/// ```compile_fail,E0503
/// let runtime = symmap::Runtime::init().unwrap();
/// let buffer = runtime.alloc::<u8>(1).unwrap();
/// let mut result = [0];
/// runtime.nonblocking(|transfers| {
///     transfers.get(&buffer, symmap::Pe(0), 0, &mut result)?;
///     Ok(result[0])
/// });
/// ```
///
/// And the source of a put can't go away early:
///
/// ```compile_fail,E0597
/// let runtime = symmap::Runtime::init().unwrap();
/// let buffer = runtime.alloc::<u8>(1).unwrap();
/// runtime.nonblocking(|transfers| {
///     let data = vec![1];
///     transfers.put(&buffer, symmap::Pe(0), 0, &data)
/// });
/// ```
#[derive(Debug)]
pub struct Transfers<'env> {
    /// Makes `'env` invariant, so that a transfer can't borrow its side for a shorter time.
    borrows: PhantomData<*mut &'env ()>,
}

impl Runtime {
    /// Runs `body`, which starts transfers, and then completes them with a [`quiet`](Self::quiet), also if `body`
    /// fails or panics. If the library can't complete them, the job ends.
    pub fn nonblocking<'env, R>(&self, body: impl FnOnce(&Transfers<'env>) -> Result<R>) -> Result<R> {
        body(&Transfers { borrows: PhantomData })
    }
}

impl<'env> Transfers<'env> {
    /// Starts a [`Buffer::put`].
    #[inline]
    pub fn put<T: Pod>(
        &self,
        buffer: &'env Buffer<T>,
        pe: Pe,
        index: usize,
        source: impl Into<Source<'env, T>>,
    ) -> Result<()> {
        // SAFETY: the source is borrowed until this value's drop has completed the put.
        unsafe { buffer.transfer(Direction::Put, pe, index, source.into().0, None, Completion::Deferred) }
    }

    /// Starts a [`Buffer::get`].
    #[inline]
    pub fn get<T: Pod>(
        &self,
        buffer: &'env Buffer<T>,
        pe: Pe,
        index: usize,
        destination: impl Into<Destination<'env, T>>,
    ) -> Result<()> {
        // SAFETY: the destination is borrowed until this value's drop has completed the get.
        unsafe { buffer.transfer(Direction::Get, pe, index, destination.into().0, None, Completion::Deferred) }
    }
}

impl Drop for Transfers<'_> {
    fn drop(&mut self) {
        match PROCESS.running().and_then(|job| job.segments.quiet()) {
            // The finalize has completed them.
            Ok(()) | Err(Error::Finalized) => {}
            // To return would give the borrowed memory back while a transfer may still write it.
            Err(error) => report::fatal(&error),
        }
    }
}
