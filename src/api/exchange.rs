//! Halo exchanges that own their arrays.

use std::marker::PhantomData;
use std::sync::Arc;

use super::array::Array;
use super::piece::Piece;
use super::runtime::Runtime;
use super::side::bytes_of;
use super::team::Team;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::exchange::{self, Pairing, PieceSide, ReceiveOp};
use crate::job::PROCESS;
use crate::lookup::{Span, ValidatedRanges};
use crate::operator::{Number, Op};
use crate::team;

/// Pieces of arrays that are described once, and then sent and received any number of times.
///
/// Each PE describes only its own. The [`commit`](Self::commit) matches them by sender, receiver and tag, and joins those
/// with the same three in the order of adding. The two sides may differ in shape, but not in bytes.
///
/// ```standalone_crate
/// # use symmap::{Pe, Piece, Runtime};
/// # let runtime = Runtime::init()?;
/// # let (Pe(me), pes) = (runtime.my_pe(), runtime.n_pes());
/// # let (left, right) = (Pe((me + pes - 1) % pes), Pe((me + 1) % pes));
/// let mut exchange = runtime.exchange([vec![me, 0, me + 100, 0, 0]]);
/// exchange.send(right, 0, Piece::indexed(&[0, 2]))?;
/// exchange.receive(left, 0, Piece::range(3..5))?;
/// exchange.commit()?;
///
/// exchange.start()?.wait()?;
/// assert_eq!(exchange.array(0)?[3..], [left.0, left.0 + 100]);
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// The exchange owns its arrays, and lends them out only while it is not under way:
///
/// ```compile_fail,E0499
/// let runtime = symmap::Runtime::init().unwrap();
/// let mut exchange = runtime.exchange([vec![0u8; 4]]);
/// let started = exchange.start().unwrap();
/// exchange.array_mut(0).unwrap()[0] = 1;
/// started.wait().unwrap();
/// ```
///
/// Nor can a loan last beyond the start:
///
/// ```compile_fail,E0502
/// let runtime = symmap::Runtime::init().unwrap();
/// let mut exchange = runtime.exchange([vec![0u8; 4]]);
/// let early = exchange.array(0).unwrap();
/// exchange.start().unwrap().wait().unwrap();
/// assert_eq!(early[0], 0);
/// ```
///
/// If a [`Started`] is dropped or forgotten before it is complete, the arrays are never lent again, and never freed.
/// Dropping an exchange never waits.
pub struct Exchange<'a, A: Array> {
    inner: exchange::Exchange,
    reverse: Option<exchange::Exchange>,
    /// Each array, with the span that it had when the exchange was made. The program can replace a lent array, which a start detects
    /// by a different span.
    arrays: Vec<(A, Span)>,
    /// Ties an exchange from [`Runtime::exchange`] to the runtime.
    runtime: PhantomData<&'a Runtime>,
}

/// An [`Exchange`] that is under way. Meanwhile, kernels may use other parts of its buffers through their device pointers.
#[must_use = "an exchange gives its arrays back only after the wait"]
pub struct Started<'a>(&'a mut exchange::Exchange);

impl<A: Array> std::fmt::Debug for Exchange<'_, A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Exchange")
            .field("arrays", &self.arrays.len())
            .field("is_started", &self.is_started())
            .finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Started<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Started").finish_non_exhaustive()
    }
}

fn new_exchange<'a, A: Array>(team: &Arc<team::Team>, arrays: impl IntoIterator<Item = A>) -> Exchange<'a, A> {
    let arrays = arrays.into_iter().map(|mut array| {
        let span = array.span();
        (array, span)
    });
    let inner = exchange::Exchange::new(team.clone(), ValidatedRanges::new(&PROCESS.registry));
    Exchange { inner, reverse: None, arrays: arrays.collect(), runtime: PhantomData }
}

impl Runtime {
    /// Makes an exchange on the world team, with no pieces yet, which holds `arrays`.
    pub fn exchange<A: Array>(&self, arrays: impl IntoIterator<Item = A>) -> Exchange<'_, A> {
        new_exchange(&self.job.world, arrays)
    }
}

impl Team {
    /// Makes an exchange with no pieces yet, which holds `arrays`. Its PEs are the team's numbers. It may outlive the team.
    pub fn exchange<A: Array>(&self, arrays: impl IntoIterator<Item = A>) -> Exchange<'static, A> {
        new_exchange(&self.0, arrays)
    }
}

/// A negative number stands for no PE, as `MPI_PROC_NULL` does in C.
pub(super) fn number_of(pe: Option<Pe>) -> i64 {
    pe.map_or(-1, |Pe(pe)| pe.try_into().unwrap_or(i64::MAX))
}

fn no_array(index: usize, count: usize) -> Error {
    Error::Argument(format!("there is no array {index}: the exchange holds {count}, counted from 0."))
}

impl<A: Array> Exchange<'_, A> {
    /// Adds a piece that goes to `pe`, which may be this PE. With no PE, or no elements, it adds nothing.
    ///
    /// # Errors
    /// The piece goes past its array, the PE doesn't exist, or the exchange is committed.
    pub fn send(&mut self, pe: impl Into<Option<Pe>>, tag: i32, piece: Piece) -> Result<()> {
        self.add(PieceSide::Send, pe.into(), tag, piece)
    }

    /// As [`send`](Self::send), for a piece that comes from `pe`.
    pub fn receive(&mut self, pe: impl Into<Option<Pe>>, tag: i32, piece: Piece) -> Result<()> {
        self.add(PieceSide::Receive, pe.into(), tag, piece)
    }

    fn add(&mut self, side: PieceSide, pe: Option<Pe>, tag: i32, piece: Piece) -> Result<()> {
        let pe = number_of(pe);
        let locate = |_: &mut ValidatedRanges, offsets| {
            let (_, span) = self.arrays.get(piece.array).ok_or_else(|| no_array(piece.array, self.arrays.len()))?;
            span.around(PROCESS.view(), bytes_of::<A::Element>(piece.first), offsets)
        };
        // SAFETY: a start checks that the array is still there, and it is then neither lent nor freed until the wait.
        let added = unsafe { self.inner.add(Pairing { side, pe, tag }, |_| piece.shape::<A::Element>(), locate) };
        added.map_err(|error| self.inner.name_in(error))
    }

    /// Matches the pieces with those of the neighbours. Collective, even with no pieces.
    ///
    /// # Errors
    /// A piece has no partner or one of another size, or, with no operator, shares a byte with one that is received. Every
    /// PE gets an error.
    pub fn commit(&mut self) -> Result<()> {
        self.inner.commit().map_err(|error| self.inner.name_in(error))
    }

    /// Names it in messages, in the statistics and in the trace.
    ///
    /// # Errors
    /// The name has more than 100 bytes.
    pub fn set_name(&mut self, name: &str) -> Result<()> {
        self.inner.set_name(name)
    }

    /// Has each receive combine with what is there. Pieces may then overlap: sends carry the values from before, and receives are
    /// applied in the order of PE and tag.
    ///
    /// # Errors
    /// The elements have no such operator, or the exchange is committed.
    pub fn set_op(&mut self, op: Op) -> Result<()>
    where
        A::Element: Number,
    {
        self.inner.set_receive_op(ReceiveOp::on::<A::Element>(op)?)
    }

    /// Commits the reverse of the pieces so far, for [`start_reverse`](Self::start_reverse). It sends what this exchange receives,
    /// and applies `op` to what this one sends. Collective.
    ///
    /// # Errors
    /// As for [`commit`](Self::commit) and [`set_op`](Self::set_op), or the exchange is under way.
    pub fn commit_reverse(&mut self, op: Op) -> Result<()>
    where
        A::Element: Number,
    {
        let receive_op = self.check_idle().and_then(|()| ReceiveOp::on::<A::Element>(op));
        // SAFETY: the exchange owns its arrays, and treats a start of the reverse as one of its own.
        self.reverse = Some(unsafe { self.inner.reverse(receive_op) }.map_err(|error| self.inner.name_in(error))?);
        Ok(())
    }

    /// Starts to send and to receive. It never waits.
    ///
    /// # Errors
    /// It is not committed, an earlier start is not complete, or an array has been replaced by another.
    #[inline]
    pub fn start(&mut self) -> Result<Started<'_>> {
        self.check_arrays()?;
        self.inner.start().map_err(|error| self.inner.name_in(error))?;
        Ok(Started(&mut self.inner))
    }

    /// As [`start`](Self::start), for the [reverse](Self::commit_reverse).
    pub fn start_reverse(&mut self) -> Result<Started<'_>> {
        self.check_arrays()?;
        let no_reverse = || Error::Argument("the exchange has no reverse. Call commit_reverse first.".into());
        let reverse = self.reverse.as_mut().ok_or_else(no_reverse)?;
        reverse.start().map_err(|error| reverse.name_in(error))?;
        Ok(Started(reverse))
    }

    #[inline]
    fn check_arrays(&mut self) -> Result<()> {
        if let Some(index) = self.arrays.iter_mut().position(|(array, span)| !array.span().is_same_buffer(span)) {
            return Err(Error::Freed(format!(
                "array {index} of the exchange has been replaced. Put it back, or build a new exchange."
            )));
        }
        // Each direction refuses a second start of its own, but knows nothing of the other.
        if self.reverse.is_some() { self.check_idle() } else { Ok(()) }
    }

    fn is_started(&self) -> bool {
        self.inner.is_started() || self.reverse.as_ref().is_some_and(exchange::Exchange::is_started)
    }

    fn check_idle(&self) -> Result<()> {
        if self.is_started() {
            return Err(Error::Argument(
                "the exchange was started, and has not been waited for. Call Started::wait.".into(),
            ));
        }
        Ok(())
    }

    /// Lends out the array number `index`.
    ///
    /// # Errors
    /// There is no such array, or a [`Started`] was dropped or forgotten before it was complete.
    pub fn array(&self, index: usize) -> Result<&A::View> {
        self.check_idle()?;
        self.arrays.get(index).map(|(array, _)| array.view()).ok_or_else(|| no_array(index, self.arrays.len()))
    }

    /// As [`array`](Self::array), to change it.
    pub fn array_mut(&mut self, index: usize) -> Result<&mut A::View> {
        self.check_idle()?;
        let count = self.arrays.len();
        self.arrays.get_mut(index).map(|(array, _)| array.view_mut()).ok_or_else(|| no_array(index, count))
    }

    /// Ends the exchange, and gives its arrays back. The errors are as for [`array`](Self::array).
    pub fn into_arrays(mut self) -> Result<Vec<A>> {
        self.check_idle()?;
        Ok(self.arrays.drain(..).map(|(array, _)| array).collect())
    }
}

impl<A: Array> Drop for Exchange<'_, A> {
    fn drop(&mut self) {
        if self.is_started() {
            // A neighbour may still write to the arrays, so they must never be freed.
            std::mem::forget(std::mem::take(&mut self.arrays));
        }
    }
}

impl Started<'_> {
    /// Whether it is complete, so that the wait may be left out.
    pub fn test(&mut self) -> Result<bool> {
        self.0.test().map_err(|error| self.0.name_in(error))
    }

    /// Returns when the data has arrived. For that, the neighbours need only have started: they need not be in their own wait.
    #[inline]
    pub fn wait(self) -> Result<()> {
        self.0.wait().map_err(|error| self.0.name_in(error))
    }
}
