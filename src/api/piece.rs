//! The description of what an exchange sends or receives.

use std::ops::Range;

use super::side::bytes_of;
use crate::base::error::Result;
use crate::exchange::Shape;

/// Which elements of one of an [`Exchange`](crate::Exchange)'s arrays are sent or received, and in which order.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    pub(super) array: usize,
    pub(super) first: usize,
    selection: Selection<'a>,
}

/// Which elements a piece has, counted from its `first`.
#[derive(Clone, Copy, Debug)]
enum Selection<'a> {
    Range(usize),
    Block(&'a [(usize, isize)]),
    Indexed(&'a [usize]),
}

impl<'a> Piece<'a> {
    /// The elements of `range`.
    pub fn range(range: Range<usize>) -> Self {
        Self { array: 0, first: range.start, selection: Selection::Range(range.len()) }
    }

    /// A block that starts at the element `first`, with the count and the stride of each dimension. The fastest comes first.
    pub fn block(first: usize, dimensions: &'a [(usize, isize)]) -> Self {
        Self { array: 0, first, selection: Selection::Block(dimensions) }
    }

    /// The elements at `indices`.
    pub fn indexed(indices: &'a [usize]) -> Self {
        Self { array: 0, first: 0, selection: Selection::Indexed(indices) }
    }

    /// Makes it a piece of the exchange's array number `array`. Without this, it is a piece of array 0.
    pub fn of(self, array: usize) -> Self {
        Self { array, ..self }
    }

    pub(super) fn shape<T>(self) -> Result<Shape> {
        match self.selection {
            Selection::Range(len) => Shape::contiguous(bytes_of::<T>(len)),
            Selection::Block(dimensions) => Shape::block(size_of::<T>(), dimensions, size_of::<T>()),
            Selection::Indexed(indices) => {
                Shape::list(size_of::<T>(), indices.iter().map(|&index| index.try_into().unwrap_or(i64::MAX)), 0)
            }
        }
    }
}
