//! A shape's rows in the order of their addresses, for the search for overlaps.

use super::shape::{Dimension, RowStarts, Shape, no_memory_for};
use crate::base::error::Result;
use std::borrow::Cow;
use std::ops::Range;

/// The result of [`Shape::sorted_rows`].
pub(super) struct SortedRows<'a> {
    origin: usize,
    row_bytes: usize,
    starts: SortedStarts<'a>,
}

/// The offsets of a shape's rows, in ascending order.
enum SortedStarts<'a> {
    /// Counts through the axes like an odometer. The axis with the shortest stride comes first.
    Grid {
        axes: Vec<Axis>,
        next: Option<isize>,
    },
    List {
        starts: Cow<'a, [isize]>,
        position: usize,
    },
}

/// A dimension with its stride made positive, and the index that the iteration has come to.
struct Axis {
    count: usize,
    stride: isize,
    index: usize,
}

impl SortedStarts<'_> {
    /// Collects the `count` offsets of `starts`, and sorts them.
    fn by_sorting(starts: impl Iterator<Item = isize>, count: usize) -> Result<Self> {
        let mut list = Vec::new();
        list.try_reserve_exact(count).map_err(|_| no_memory_for(count))?;
        list.extend(starts);
        list.sort_unstable();
        Ok(Self::List { starts: Cow::Owned(list), position: 0 })
    }
}

impl Iterator for SortedStarts<'_> {
    type Item = isize;

    #[inline]
    fn next(&mut self) -> Option<isize> {
        match self {
            Self::List { starts, position } => {
                let start = *starts.get(*position)?;
                *position += 1;
                Some(start)
            }
            Self::Grid { axes, next } => {
                let start = next.take()?;
                let mut rewound = start;
                for axis in axes {
                    if axis.index + 1 < axis.count {
                        axis.index += 1;
                        *next = Some(rewound + axis.stride);
                        break;
                    }
                    rewound -= axis.index as isize * axis.stride;
                    axis.index = 0;
                }
                Some(start)
            }
        }
    }
}

impl Iterator for SortedRows<'_> {
    type Item = Range<usize>;

    #[inline]
    fn next(&mut self) -> Option<Range<usize>> {
        let start = self.origin.wrapping_add_signed(self.starts.next()?);
        Some(start..start + self.row_bytes)
    }
}

impl Shape {
    /// The addresses of its rows, in ascending order. That takes memory for each row only for an unsorted list, or for a block
    /// whose dimensions interleave.
    pub(super) fn sorted_rows(&self, origin: usize) -> Result<SortedRows<'_>> {
        let starts = match self.row_starts() {
            RowStarts::List(list) if list.is_sorted() => {
                SortedStarts::List { starts: Cow::Borrowed(list), position: 0 }
            }
            RowStarts::List(list) => SortedStarts::by_sorting(list.iter().copied(), list.len())?,
            RowStarts::Grid(grid) => {
                let axis = |&Dimension { count, stride }| Axis { count, stride: stride.abs(), index: 0 };
                let mut axes: Vec<_> = grid.iter().map(axis).collect();
                axes.sort_unstable_by_key(|axis| axis.stride);
                let mut inner_span = 0;
                let mut interleaves = false;
                for axis in &axes {
                    interleaves |= axis.stride < inner_span;
                    inner_span += axis.stride * (axis.count as isize - 1);
                }
                let starts = SortedStarts::Grid { axes, next: Some(self.extent().start) };
                if interleaves { SortedStarts::by_sorting(starts, self.bytes() / self.row_bytes())? } else { starts }
            }
        };
        Ok(SortedRows { origin, row_bytes: self.row_bytes(), starts })
    }
}
