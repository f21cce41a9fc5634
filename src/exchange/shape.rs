//! Shapes: which bytes make up a piece, and in which order they are packed.

use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::operator::ElementType;

/// Fortran's limit.
const MOST_DIMENSIONS: usize = 15;

/// A set of rows of equal length, at offsets from an origin. A row is contiguous, and adjacent elements are merged into one.
#[derive(Clone)]
pub struct Shape {
    row_bytes: usize,
    starts: RowStarts,
    bytes: usize,
    extent: Range<isize>,
    element_type: ElementType,
}

/// Where the rows of a shape start.
#[derive(Clone)]
pub(super) enum RowStarts {
    /// A nest of strided dimensions, the fastest first. With no dimension, there is one row at the origin.
    Grid(Vec<Dimension>),
    /// The offset of each row from the origin.
    List(Vec<isize>),
}

/// One dimension of a grid: `count` copies of the faster dimensions, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct Dimension {
    pub count: usize,
    pub stride: isize,
}

impl Dimension {
    /// The dimension that describes a single row.
    pub const SINGLE: Self = Self { count: 1, stride: 0 };
}

pub(super) fn no_memory_for(count: usize) -> Error {
    Error::OutOfMemory(format!("there is no host memory for a list of {count} elements. Send fewer at once."))
}

fn too_large() -> Error {
    Error::Overflow("the piece".into())
}

fn signed(bytes: usize) -> Result<isize> {
    bytes.try_into().map_err(|_| too_large())
}

impl Shape {
    pub fn contiguous(bytes: usize) -> Result<Self> {
        Ok(Self {
            row_bytes: bytes,
            starts: RowStarts::Grid(Vec::new()),
            bytes,
            extent: 0..signed(bytes)?,
            element_type: ElementType::Unknown,
        })
    }

    /// Checks a block's rank, before a caller reads that many counts and strides.
    pub fn check_rank(rank: i64) -> Result<usize> {
        match usize::try_from(rank) {
            Ok(rank) if rank <= MOST_DIMENSIONS => Ok(rank),
            _ => Err(Error::Argument(format!(
                "a block can't have rank {rank}. It has 0 to {MOST_DIMENSIONS} dimensions."
            ))),
        }
    }

    /// A block of an array. `dimensions` has the count and the stride of each dimension, the fastest first. The strides are in
    /// units of `stride_unit` bytes.
    pub fn block(element_bytes: usize, dimensions: &[(usize, isize)], stride_unit: usize) -> Result<Self> {
        Self::check_rank(dimensions.len() as i64)?;
        if element_bytes == 0 || dimensions.iter().any(|&(count, _)| count == 0) {
            return Self::contiguous(0);
        }
        let mut shape = Self::contiguous(element_bytes)?;
        let mut grid = Vec::<Dimension>::new();
        for &(count, stride) in dimensions.iter().filter(|&&(count, _)| count > 1) {
            let stride = stride.checked_mul(signed(stride_unit)?).ok_or_else(too_large)?;
            let span = stride.checked_mul(signed(count - 1)?).ok_or_else(too_large)?;
            let edge = if span < 0 { &mut shape.extent.start } else { &mut shape.extent.end };
            *edge = edge.checked_add(span).ok_or_else(too_large)?;
            shape.bytes = shape.bytes.checked_mul(count).ok_or_else(too_large)?;
            // A dimension that only continues the row, or the dimension before it, is merged with that.
            match grid.last_mut() {
                None if stride == shape.row_bytes as isize => shape.row_bytes *= count,
                Some(inner) if inner.stride.checked_mul(inner.count as isize) == Some(stride) => inner.count *= count,
                _ => grid.push(Dimension { count, stride }),
            }
        }
        if shape.extent.end.checked_sub(shape.extent.start).ok_or_else(too_large)?.unsigned_abs() < shape.bytes {
            return Err(Error::Argument(
                "the elements of the block overlap each other. Give each dimension a stride that steps over the faster ones.".into(),
            ));
        }
        Ok(Self { starts: RowStarts::Grid(grid), ..shape })
    }

    /// The elements of an array at `indices`. The element at the origin has the index `first`.
    pub fn list(element_bytes: usize, indices: impl ExactSizeIterator<Item = i64>, first: i64) -> Result<Self> {
        let bytes = element_bytes.checked_mul(indices.len()).ok_or_else(too_large)?;
        let size = signed(element_bytes)?;
        if signed(bytes)? == 0 {
            return Self::contiguous(0);
        }
        let mut starts = Vec::new();
        starts.try_reserve_exact(indices.len()).map_err(|_| no_memory_for(indices.len()))?;
        for (position, index) in indices.enumerate() {
            if index < first {
                let position = position as i64 + first;
                return Err(Error::Argument(format!(
                    "index {position} of the list is {index}, but indices start at {first}."
                )));
            }
            let end = ((index - first) as isize).checked_add(1).and_then(|count| count.checked_mul(size));
            starts.push(end.ok_or_else(|| Error::Overflow(format!("the index {index}")))? - size);
        }
        let extent = starts
            .iter()
            .fold(starts[0]..starts[0], |extent, &start| extent.start.min(start)..extent.end.max(start + size));
        let is_contiguous = starts.is_sorted_by(|&start, &next| start + size == next);
        if is_contiguous {
            return Ok(Self {
                row_bytes: bytes,
                starts: RowStarts::List(vec![starts[0]]),
                bytes,
                extent,
                element_type: ElementType::Unknown,
            });
        }
        Ok(Self {
            row_bytes: element_bytes,
            starts: RowStarts::List(starts),
            bytes,
            extent,
            element_type: ElementType::Unknown,
        })
    }

    /// As [`list`](Self::list), in an array that is known to have so many `elements`.
    pub fn list_within(
        elements: usize,
        element_bytes: usize,
        indices: impl ExactSizeIterator<Item = i64> + Clone,
        first: i64,
    ) -> Result<Self> {
        match indices.clone().find(|&index| index >= first && (index - first) as usize >= elements) {
            None => Self::list(element_bytes, indices, first),
            Some(index) => {
                Err(Error::Argument(format!("the list has the index {index}, but the array has {elements} elements.")))
            }
        }
    }

    /// The same, with elements that an operator must suit.
    pub fn of_type(self, element_type: ElementType) -> Self {
        Self { element_type, ..self }
    }

    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// Its size when packed.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The offsets from the origin that it spans, from its lowest byte to its highest.
    pub fn extent(&self) -> Range<isize> {
        self.extent.clone()
    }

    #[inline(always)]
    pub fn is_contiguous(&self) -> bool {
        self.row_bytes == self.bytes
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// A number that has the low bits of the rows' size, and of each row's offset.
    pub(super) fn alignment_bits(&self) -> usize {
        let offsets = match &self.starts {
            RowStarts::List(starts) => starts.iter().fold(0, |bits, start| bits | start),
            RowStarts::Grid(grid) => grid.iter().fold(0, |bits, dimension| bits | dimension.stride),
        };
        offsets as usize | self.row_bytes
    }

    pub(super) fn row_starts(&self) -> &RowStarts {
        &self.starts
    }

    /// The shape as words, for a neighbour's [`from_words`](Self::from_words).
    pub(super) fn to_words(&self) -> Vec<u64> {
        let is_list = matches!(self.starts, RowStarts::List(_));
        let mut words = vec![self.row_bytes, self.bytes, self.extent.start as usize, self.extent.end as usize];
        words.push(is_list.into());
        match &self.starts {
            RowStarts::Grid(grid) => words.extend(grid.iter().flat_map(|it| [it.count, it.stride as usize])),
            RowStarts::List(starts) => words.extend(starts.iter().map(|&start| start as usize)),
        }
        bytemuck::cast_vec(words)
    }

    pub(super) fn from_words(words: &[u64]) -> Self {
        let words: &[usize] = bytemuck::cast_slice(words);
        let (&[row_bytes, bytes, lowest, end, is_list], rest) = words.split_first_chunk().expect("they are a shape's");
        let starts = if is_list == 1 {
            RowStarts::List(bytemuck::cast_slice(rest).to_vec())
        } else {
            RowStarts::Grid(rest.chunks(2).map(|it| Dimension { count: it[0], stride: it[1] as isize }).collect())
        };
        Self { row_bytes, starts, bytes, extent: lowest as isize..end as isize, element_type: ElementType::Unknown }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_beyond_the_address_space_are_refused_at_once() {
        for dimensions in
            [&[(usize::MAX, 1)][..], &[(3, isize::MAX)], &[(1 << 40, 1), (1 << 40, 1)], &[(2, -1 << 59), (2, 1 << 59)]]
        {
            assert!(matches!(Shape::block(8, dimensions, 8), Err(Error::Overflow(_))), "{dimensions:?}");
        }
        assert!(matches!(Shape::block(8, &[(1 << 50, 0)], 8), Err(Error::Argument(_))));
        assert!(matches!(Shape::list(8, [i64::MAX].into_iter(), 0), Err(Error::Overflow(_))));
    }
}
