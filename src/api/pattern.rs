//! Exchanges that are tied to no array.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::array::Array;
use super::exchange::number_of;
use super::piece::Piece;
use super::side::bytes_of;
use super::team::Team;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report;
use crate::exchange::{Base, Exchange, HaloArguments, HaloDimension, Pairing, PieceSide, ReceiveOp};
use crate::job::PROCESS;
use crate::lookup::{Span, ValidatedRanges};
use crate::operator::{Number, Op};

/// The pieces of an exchange, for any arrays of `T` that are long enough. Each step borrows its arrays, and all of them travel in one
/// message for each neighbour.
///
/// A grid's halo is one:
///
/// ```standalone_crate
/// # use symmap::{Axis, Pe, Runtime};
/// # let runtime = Runtime::init()?;
/// # let (Pe(me), pes) = (runtime.my_pe(), runtime.n_pes());
/// # let (left, right) = (Pe((me + pes - 1) % pes), Pe((me + 1) % pes));
/// // Each PE has 4 cells of a ring, and a ghost on either side.
/// let ring = Axis { extent: 6, width: 1, lower: Some(left), upper: Some(right) };
/// let mut halo = runtime.world().halo::<usize>(&[ring], false)?;
/// let (mut u, mut v) = (vec![me; 6], vec![10 * me; 6]);
/// halo.exchange([&mut u, &mut v])?;
/// assert_eq!(u, [left.0, me, me, me, me, right.0]);
/// assert_eq!(v[5], 10 * right.0);
/// # Ok::<(), symmap::Error>(())
/// ```
///
/// The arrays can't be used until the step is complete:
///
/// ```compile_fail,E0499
/// let runtime = symmap::Runtime::init().unwrap();
/// let mut pattern = runtime.world().pattern::<u8>();
/// let mut u = vec![0u8; 4];
/// pattern.exchange_during([&mut u], || u[0] = 1).unwrap();
/// ```
pub struct Pattern<T> {
    inner: Exchange,
    /// The spans of the arrays of a step. It is kept only so that a step allocates nothing.
    spans: Vec<Span>,
    elements: PhantomData<fn(T) -> T>,
}

/// One dimension of a PE's part of a grid, for [`Team::halo`].
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The number of cells, with the ghosts.
    pub extent: usize,
    /// The number of ghosts on either side, which may be 0.
    pub width: usize,
    /// The PE that has the cells below this PE's.
    pub lower: Option<Pe>,
    /// The PE that has those above.
    pub upper: Option<Pe>,
}

impl<T> std::fmt::Debug for Pattern<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pattern").finish_non_exhaustive()
    }
}

impl Team {
    /// Makes a pattern with no pieces yet. Its PEs are the team's numbers. It may outlive the team.
    pub fn pattern<T: Pod>(&self) -> Pattern<T> {
        let inner = Exchange::new(self.0.clone(), ValidatedRanges::new(&PROCESS.registry));
        Pattern::holding(inner.with_base(Base::new(0, None)))
    }

    /// Makes the committed pattern that fills the ghosts of a grid, whose fastest dimension is the first of 1 to 7 `axes`. With
    /// `corners`, edges and corners are filled too. A ghost that no PE owns is left alone. Collective.
    ///
    /// # Errors
    /// The neighbours don't agree with each other, their extents don't fit, or the halo is wider than a PE's own cells. Every PE
    /// gets an error.
    pub fn halo<T: Pod>(&self, axes: &[Axis], corners: bool) -> Result<Pattern<T>> {
        let widths: Vec<_> = axes.iter().map(|axis| axis.width).collect();
        self.partial_halo(axes, &widths, corners)
    }

    /// As [`halo`](Self::halo), but along each axis it fills only the innermost of the layers of ghosts, as many as `depths` says.
    pub fn partial_halo<T: Pod>(&self, axes: &[Axis], depths: &[usize], corners: bool) -> Result<Pattern<T>> {
        let dimension = |(&Axis { extent, width, lower, upper }, &depth): (&Axis, &usize)| HaloDimension {
            extent,
            width,
            depth,
            neighbours: [lower, upper].map(number_of),
        };
        let arguments = if depths.len() == axes.len() {
            let dimensions = axes.iter().zip(depths).map(dimension).collect();
            Ok(HaloArguments { element_bytes: size_of::<T>(), dimensions, has_corners: corners })
        } else {
            Err(Error::Argument(format!(
                "there are {} depths for {} axes. Give one for each.",
                depths.len(),
                axes.len()
            )))
        };
        Exchange::halo(self.0.clone(), ValidatedRanges::new(&PROCESS.registry), arguments).map(Pattern::holding)
    }
}

/// A step on borrowed arrays. It is completed even if the program panics meanwhile.
struct UnderWay<'a>(&'a mut Exchange);

impl UnderWay<'_> {
    fn finish(&mut self) -> Result<()> {
        let result = self.0.wait().map_err(|error| self.0.name_in(error));
        end_job_unless_idle(self.0, result)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        if self.0.is_started() {
            // The program is panicking, and has no use for an error.
            let _ = self.finish();
        }
    }
}

/// A neighbour or the library may still write to the arrays of a step that has failed halfway. So their loan can never end.
fn end_job_unless_idle(exchange: &Exchange, result: Result<()>) -> Result<()> {
    match result {
        Err(error) if exchange.is_started() => report::fatal(&error),
        result => result,
    }
}

impl<T: Pod> Pattern<T> {
    fn holding(inner: Exchange) -> Self {
        Self { inner, spans: Vec::with_capacity(1), elements: PhantomData }
    }

    /// Adds a piece that goes to `pe`, which may be this PE. With no PE, or no elements, it adds nothing.
    ///
    /// # Errors
    /// The PE doesn't exist, the piece is [of](Piece::of) a particular array, or the pattern is committed.
    pub fn send(&mut self, pe: impl Into<Option<Pe>>, tag: i32, piece: Piece) -> Result<()> {
        self.add(PieceSide::Send, pe.into(), tag, piece)
    }

    /// As [`send`](Self::send), for a piece that comes from `pe`.
    pub fn receive(&mut self, pe: impl Into<Option<Pe>>, tag: i32, piece: Piece) -> Result<()> {
        self.add(PieceSide::Receive, pe.into(), tag, piece)
    }

    fn add(&mut self, side: PieceSide, pe: Option<Pe>, tag: i32, piece: Piece) -> Result<()> {
        if piece.array != 0 {
            return Err(Error::Argument("a pattern's pieces are in each of its arrays. Leave out Piece::of.".into()));
        }
        let offset = bytes_of::<T>(piece.first).try_into().unwrap_or(isize::MAX);
        let added = self.inner.add_at_offset(Pairing { side, pe: number_of(pe), tag }, |_| piece.shape::<T>(), offset);
        added.map_err(|error| self.inner.name_in(error))
    }

    /// As [`Exchange::set_op`](crate::Exchange::set_op).
    pub fn set_op(&mut self, op: Op) -> Result<()>
    where
        T: Number,
    {
        self.inner.set_receive_op(ReceiveOp::on::<T>(op)?)
    }

    /// As [`Exchange::set_name`](crate::Exchange::set_name).
    pub fn set_name(&mut self, name: &str) -> Result<()> {
        self.inner.set_name(name)
    }

    /// As [`Exchange::commit`](crate::Exchange::commit).
    pub fn commit(&mut self) -> Result<()> {
        self.inner.commit().map_err(|error| self.inner.name_in(error))
    }

    /// Makes the committed pattern that sends what this one receives, and applies `op` to what this one sends, as for adding ghosts
    /// onto their owners. Collective.
    ///
    /// # Errors
    /// As for [`commit`](Self::commit) and [`set_op`](Self::set_op).
    pub fn reverse(&self, op: Op) -> Result<Self>
    where
        T: Number,
    {
        // SAFETY: every step borrows its arrays mutably.
        unsafe { self.inner.reverse(ReceiveOp::on::<T>(op)) }
            .map(Self::holding)
            .map_err(|error| self.inner.name_in(error))
    }

    /// Runs one step on `arrays`, and returns when the data has arrived.
    ///
    /// # Errors
    /// The pattern is not committed, or an array is too short, or too long for a halo. Nothing has then been written. Or a neighbour has passed another
    /// number of arrays. If the library fails halfway through the step, the job ends, since the arrays can't be given back.
    pub fn exchange<'a, A>(&mut self, arrays: impl IntoIterator<Item = &'a mut A>) -> Result<()>
    where
        A: Array<Element = T> + ?Sized + 'a,
    {
        self.exchange_during(arrays, || ())
    }

    /// As [`exchange`](Self::exchange), and calls `work` between the start and the wait. Kernels that it launches may use other parts
    /// of the arrays through their device pointers.
    pub fn exchange_during<'a, A, R>(
        &mut self,
        arrays: impl IntoIterator<Item = &'a mut A>,
        work: impl FnOnce() -> R,
    ) -> Result<R>
    where
        A: Array<Element = T> + ?Sized + 'a,
    {
        let Self { inner, spans, .. } = self;
        spans.clear();
        spans.extend(arrays.into_iter().map(|array| array.span()));
        let base = inner.base().expect("a pattern has a base");
        let check = |(index, span): (usize, &Span)| base.check_size(format_args!("array {index}"), span.bytes);
        spans.iter().enumerate().try_for_each(check).map_err(|error| inner.name_in(error))?;
        // SAFETY: the arrays are borrowed until this returns, and it doesn't return while the step is under way.
        let started =
            unsafe { inner.start_on(spans.len(), |index, extent| spans[index].around(PROCESS.view(), 0, extent)) };
        end_job_unless_idle(inner, started.map_err(|error| inner.name_in(error)))?;
        let mut step = UnderWay(inner);
        let result = work();
        step.finish().map(|()| result)
    }
}
