//! Which bytes make up a piece, and in which order.

use std::borrow::Cow;
use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::transport::copy::{copy_runs, every};

/// Fortran's limit.
const MOST_DIMENSIONS: usize = 15;

/// Runs of equal length, at distances from an origin.
pub struct Shape {
    run: usize,
    starts: Starts,
    bytes: usize,
    reach: Range<isize>,
}

pub(super) enum Starts {
    /// The count and the stride of each dimension, the fastest first.
    Grid(Vec<(usize, isize)>),
    List(Vec<isize>),
}

/// The result of [`Shape::rising_runs`].
pub(super) struct RisingRuns<'a> {
    origin: usize,
    run: usize,
    starts: RisingStarts<'a>,
}

enum RisingStarts<'a> {
    /// The dimensions, with the shortest stride first, and the next start.
    Grid(Vec<Axis>, Option<isize>),
    /// The starts, and how many have been given.
    List(Cow<'a, [isize]>, usize),
}

struct Axis {
    count: usize,
    stride: isize,
    index: usize,
}

impl RisingStarts<'_> {
    fn sorted(starts: impl Iterator<Item = isize>, count: usize) -> Result<Self> {
        let mut list = Vec::new();
        list.try_reserve_exact(count).map_err(|_| no_room_for(count))?;
        list.extend(starts);
        list.sort_unstable();
        Ok(Self::List(Cow::Owned(list), 0))
    }
}

impl Iterator for RisingStarts<'_> {
    type Item = isize;

    #[inline]
    fn next(&mut self) -> Option<isize> {
        match self {
            Self::List(list, given) => list.get(*given).copied().inspect(|_| *given += 1),
            Self::Grid(axes, next) => {
                let start = next.take()?;
                let mut row_start = start;
                for axis in axes {
                    if axis.index + 1 < axis.count {
                        axis.index += 1;
                        *next = Some(row_start + axis.stride);
                        break;
                    }
                    row_start -= std::mem::take(&mut axis.index) as isize * axis.stride;
                }
                Some(start)
            }
        }
    }
}

impl Iterator for RisingRuns<'_> {
    type Item = Range<usize>;

    #[inline]
    fn next(&mut self) -> Option<Range<usize>> {
        self.starts.next().map(|start| self.origin.wrapping_add_signed(start)).map(|start| start..start + self.run)
    }
}

fn no_room_for(count: usize) -> Error {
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
        Ok(Self { run: bytes, starts: Starts::Grid(Vec::new()), bytes, reach: 0..signed(bytes)? })
    }

    /// Checks a rank before so many counts and strides are read.
    pub fn check_rank(rank: i64) -> Result<usize> {
        let refusal =
            || Error::Argument(format!("a block can't have rank {rank}. It has 0 to {MOST_DIMENSIONS} dimensions."));
        usize::try_from(rank).ok().filter(|&rank| rank <= MOST_DIMENSIONS).ok_or_else(refusal)
    }

    /// `dimensions` has the count and the stride of each, the fastest first. A stride counts in so many `unit`s of bytes.
    pub fn block(element_bytes: usize, dimensions: &[(usize, isize)], unit: usize) -> Result<Self> {
        Self::check_rank(dimensions.len() as i64)?;
        if element_bytes == 0 || dimensions.iter().any(|&(count, _)| count == 0) {
            return Self::contiguous(0);
        }
        let (mut shape, mut grid) = (Self::contiguous(element_bytes)?, Vec::<(usize, isize)>::new());
        for &(count, stride) in dimensions.iter().filter(|&&(count, _)| count > 1) {
            let stride = stride.checked_mul(signed(unit)?).ok_or_else(too_large)?;
            let span = stride.checked_mul(signed(count - 1)?).ok_or_else(too_large)?;
            let edge = if span < 0 { &mut shape.reach.start } else { &mut shape.reach.end };
            *edge = edge.checked_add(span).ok_or_else(too_large)?;
            shape.bytes = shape.bytes.checked_mul(count).ok_or_else(too_large)?;
            match grid.last_mut() {
                None if stride == shape.run as isize => shape.run *= count,
                Some((inner, step)) if step.checked_mul(*inner as isize) == Some(stride) => *inner *= count,
                _ => grid.push((count, stride)),
            }
        }
        if shape.reach.end.checked_sub(shape.reach.start).ok_or_else(too_large)?.unsigned_abs() < shape.bytes {
            return Err(Error::Argument(
                "the elements of the block overlap each other. Give each dimension a stride that steps over the faster ones.".into(),
            ));
        }
        Ok(Self { starts: Starts::Grid(grid), ..shape })
    }

    /// `first` is the index of the element at the origin.
    pub fn list(element_bytes: usize, indices: impl ExactSizeIterator<Item = i64>, first: i64) -> Result<Self> {
        let bytes = element_bytes.checked_mul(indices.len()).ok_or_else(too_large)?;
        let (run, mut starts) = (signed(element_bytes)?, Vec::new());
        if signed(bytes)? == 0 {
            return Self::contiguous(0);
        }
        starts.try_reserve_exact(indices.len()).map_err(|_| no_room_for(indices.len()))?;
        for (place, index) in indices.enumerate() {
            if index < first {
                let place = place as i64 + first;
                return Err(Error::Argument(format!(
                    "index {place} of the list is {index}, but indices start at {first}."
                )));
            }
            let end = ((index - first) as isize).checked_add(1).and_then(|count| count.checked_mul(run));
            starts.push(end.ok_or_else(|| Error::Overflow(format!("the index {index}")))? - run);
        }
        let reach = starts
            .iter()
            .fold(starts[0]..starts[0], |reach, &start| reach.start.min(start)..reach.end.max(start + run));
        let is_in_a_row = starts.is_sorted_by(|&start, &next| start + run == next);
        let (run, starts) = if is_in_a_row { (bytes, vec![starts[0]]) } else { (element_bytes, starts) };
        Ok(Self { run, starts: Starts::List(starts), bytes, reach })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// From its lowest byte to its highest, counted from the origin.
    pub fn reach(&self) -> Range<isize> {
        self.reach.clone()
    }

    pub fn is_contiguous(&self) -> bool {
        self.run == self.bytes
    }

    /// The length of a run, and where each starts.
    pub(super) fn runs(&self) -> (usize, &Starts) {
        (self.run, &self.starts)
    }

    /// Calls `row` with the first address, the count and the stride of each row of runs.
    #[inline]
    fn rows(grid: &[(usize, isize)], first: usize, row: &mut impl FnMut(usize, usize, isize)) {
        match *grid {
            [] => row(first, 1, 0),
            [(count, stride)] => row(first, count, stride),
            [ref inner @ .., (count, stride)] => {
                (0..count).map(every(stride, first)).for_each(|first| Self::rows(inner, first, row))
            }
        }
    }

    /// The addresses of its runs, by rising start. Only a list that is out of order, or a block whose dimensions interleave, needs
    /// memory for each.
    pub(super) fn rising_runs(&self, origin: usize) -> Result<RisingRuns<'_>> {
        let starts = match &self.starts {
            Starts::List(list) if list.is_sorted() => RisingStarts::List(Cow::Borrowed(list), 0),
            Starts::List(list) => RisingStarts::sorted(list.iter().copied(), list.len())?,
            Starts::Grid(grid) => {
                let mut axes: Vec<_> =
                    grid.iter().map(|&(count, stride)| Axis { count, stride: stride.abs(), index: 0 }).collect();
                axes.sort_unstable_by_key(|axis| axis.stride);
                let mut inner_span = 0;
                let is_nested = axes.iter().all(|axis| {
                    let steps_over = axis.stride >= inner_span;
                    inner_span += axis.stride * (axis.count as isize - 1);
                    steps_over
                });
                let starts = RisingStarts::Grid(axes, Some(self.reach.start));
                if is_nested { starts } else { RisingStarts::sorted(starts, self.bytes / self.run)? }
            }
        };
        Ok(RisingRuns { origin, run: self.run, starts })
    }

    /// Packs the runs into the bytes at `packed` or, without `PACKS`, fills them from there.
    ///
    /// # Safety
    /// The CPU can read the one and write the other.
    #[inline]
    pub(super) unsafe fn copy<const PACKS: bool>(&self, origin: usize, mut packed: usize) {
        #[inline(always)]
        unsafe fn runs<const PACKS: bool>(at: impl Fn(usize) -> usize, packed: usize, count: usize, run: usize) {
            let packed = every(run as isize, packed);
            // SAFETY: as the caller promises.
            unsafe { if PACKS { copy_runs(packed, at, count, run) } else { copy_runs(at, packed, count, run) } }
        }

        match &self.starts {
            Starts::Grid(grid) => Self::rows(grid, origin, &mut |first, count, stride| {
                // SAFETY: as the caller promises.
                unsafe { runs::<PACKS>(every(stride, first), packed, count, self.run) };
                packed += count * self.run;
            }),
            // SAFETY: as above.
            Starts::List(starts) => unsafe {
                runs::<PACKS>(|index| origin.wrapping_add_signed(starts[index]), packed, starts.len(), self.run)
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes of a block, from the definition.
    fn model(element_bytes: usize, dimensions: &[(usize, isize)]) -> Vec<isize> {
        dimensions.iter().fold((0..element_bytes as isize).collect(), |inner: Vec<_>, &(count, stride)| {
            (0..count as isize)
                .flat_map(|index| inner.iter().map(move |byte| byte + index * stride * element_bytes as isize))
                .collect()
        })
    }

    #[test]
    fn a_block_packs_as_its_definition_says() {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(1), [0; 3]);
        let mut memory = vec![0u8; 20_000];
        random.fill(&mut memory);
        for _ in 0..3000 {
            let element_bytes = [1, 3, 4, 8, 16][random.usize(..5)];
            let dimensions: Vec<_> =
                (0..random.usize(..5)).map(|_| (random.usize(..5), random.isize(-8..17))).collect();
            let expected = model(element_bytes, &dimensions);
            let Ok(shape) = Shape::block(element_bytes, &dimensions, element_bytes) else {
                assert!(expected.iter().collect::<std::collections::BTreeSet<_>>().len() < expected.len());
                seen[0] += 1;
                continue;
            };
            let reach =
                expected.iter().min().zip(expected.iter().max()).map_or(0..0, |(&least, &most)| least..most + 1);
            assert_eq!((shape.bytes(), shape.reach()), (expected.len(), reach));
            let (origin, mut packed, mut visited) =
                (memory.as_ptr() as usize + 10_000, vec![0u8; expected.len()], Vec::new());
            // SAFETY: the block lies within the memory, and is as long as `packed`.
            unsafe { shape.copy::<true>(origin, packed.as_mut_ptr() as usize) };
            assert!(packed.iter().zip(&expected).all(|(&byte, &at)| byte == memory[(10_000 + at) as usize]));
            let runs: Vec<_> = shape.rising_runs(origin).unwrap().collect();
            assert!(runs.is_sorted_by_key(|run| run.start));
            visited.extend(runs.into_iter().flatten().map(|address| address.wrapping_sub(origin) as isize));
            let mut expected = expected;
            visited.sort_unstable();
            expected.sort_unstable();
            assert_eq!(visited, expected);
            seen[1 + usize::from(shape.is_contiguous())] += 1;
        }
        assert!(seen.iter().all(|&count| count > 50), "{seen:?}");
    }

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
