//! Where the CPU finds the bytes of a piece, and how it copies and combines them.

use bytemuck::Pod;

use super::shape::{Dimension, RowStarts, Shape};
use crate::base::strided::{Strided, StridedCopy};
use crate::operator::{CombiningLoop, Operator, Pairs};
use crate::transport::copy::{copy, copy_rows, copy_strided};

const CACHE_LINE_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub enum HostView<'a> {
    /// Side by side, from this address on.
    Contiguous(usize),
    /// In the rows of a shape, whose offsets count from this address.
    Scattered(&'a Shape, usize),
}

/// Whether [`HostView::copy_from`] can copy between two shapes of one size.
pub fn can_be_copied(one: &Shape, another: &Shape) -> bool {
    let have_the_same_rows = match (one.row_starts(), another.row_starts()) {
        (RowStarts::Grid(one), RowStarts::Grid(another)) => {
            one.iter().map(|it| it.count).eq(another.iter().map(|it| it.count))
        }
        _ => false,
    };
    one.is_contiguous() || another.is_contiguous() || have_the_same_rows
}

impl<'a> HostView<'a> {
    #[inline(always)]
    pub fn of(shape: &'a Shape, origin: usize) -> Self {
        if shape.is_contiguous() {
            Self::Contiguous(origin.wrapping_add_signed(shape.extent().start))
        } else {
            Self::Scattered(shape, origin)
        }
    }

    /// Copies the `bytes` of `source` here. Of two rows that overlap here, the later wins.
    ///
    /// # Safety
    /// Both places have that size, and their shapes [can be copied](can_be_copied). The CPU can read the one, and write the other.
    #[inline(always)]
    pub unsafe fn copy_from(self, source: HostView, bytes: usize) {
        // SAFETY: as the caller promises.
        unsafe {
            match (self, source) {
                (Self::Contiguous(to), HostView::Contiguous(from)) => copy(to, from, bytes),
                (Self::Contiguous(packed), HostView::Scattered(shape, origin)) => {
                    copy_packed::<true>(shape, origin, packed)
                }
                (Self::Scattered(shape, origin), HostView::Contiguous(packed)) => {
                    copy_packed::<false>(shape, origin, packed)
                }
                (Self::Scattered(to, to_origin), HostView::Scattered(from, from_origin)) => {
                    let (RowStarts::Grid(to_grid), RowStarts::Grid(from_grid)) = (to.row_starts(), from.row_starts())
                    else {
                        unreachable!("a list is copied only to or from contiguous memory")
                    };
                    copy_grid((to_grid, to_origin), (from_grid, from_origin), to.row_bytes())
                }
            }
        }
    }

    /// Combines the numbers here with the `bytes` at `packed`, in their order.
    ///
    /// # Safety
    /// The CPU can read and write the place, whose rows are whole numbers, and can read as many bytes at `packed`.
    pub unsafe fn combine_with(self, operator: Operator, packed: usize, bytes: usize) {
        // SAFETY: as the caller promises.
        unsafe { operator.run(CombineRows { place: self, packed, bytes }) }
    }

    /// Reads each cache line of its `bytes`.
    ///
    /// # Safety
    /// The CPU can read them.
    pub unsafe fn touch(self, bytes: usize) {
        self.for_each_row(bytes, |row, row_bytes| {
            for address in (row..row + row_bytes).step_by(CACHE_LINE_BYTES) {
                // SAFETY: as the caller promises.
                unsafe { (address as *const u8).read_volatile() };
            }
        });
    }

    /// Calls `visit` with the address and the size of each row, in the order of packing.
    #[inline(always)]
    pub fn for_each_row(self, bytes: usize, mut visit: impl FnMut(usize, usize)) {
        match self {
            Self::Contiguous(start) => visit(start, bytes),
            Self::Scattered(shape, origin) => match shape.row_starts() {
                RowStarts::Grid(grid) => for_each_innermost(grid, origin, &mut |rows, count| {
                    (0..count).for_each(|index| visit(rows.at(index), shape.row_bytes()))
                }),
                RowStarts::List(starts) => {
                    starts.iter().for_each(|&start| visit(origin.wrapping_add_signed(start), shape.row_bytes()))
                }
            },
        }
    }
}

/// The loop of [`HostView::combine_with`].
struct CombineRows<'a> {
    place: HostView<'a>,
    packed: usize,
    bytes: usize,
}

impl CombiningLoop for CombineRows<'_> {
    unsafe fn run<T: Pod>(self, combine: impl Fn(T, T) -> T) {
        let mut packed = self.packed;
        self.place.for_each_row(self.bytes, |row, bytes| {
            // SAFETY: as the caller of `combine_with` promises.
            unsafe { Pairs { result: row, lower: row, upper: packed, bytes }.run(&combine) };
            packed += bytes;
        });
    }
}

/// With `PACKS`, packs the rows of `shape` into the memory at `packed`. Without, unpacks them from there.
///
/// # Safety
/// The CPU can read the source and write the target.
unsafe fn copy_packed<const PACKS: bool>(shape: &Shape, origin: usize, mut packed: usize) {
    let row_bytes = shape.row_bytes();
    match shape.row_starts() {
        RowStarts::Grid(grid) => for_each_innermost(grid, origin, &mut |rows, count| {
            let pack = StridedCopy::packing(rows, count, row_bytes, packed);
            // SAFETY: as the caller promises.
            unsafe { copy_strided(if PACKS { pack } else { pack.reversed() }) };
            packed += count * row_bytes;
        }),
        RowStarts::List(starts) => {
            let packed = Strided::with_pitch(packed, row_bytes);
            let packed_row = move |index| packed.at(index);
            let starts = &starts[..];
            let row = move |index: usize| origin.wrapping_add_signed(starts[index]);
            if PACKS {
                // SAFETY: as the caller promises.
                unsafe { copy_rows(packed_row, row, starts.len(), row_bytes) }
            } else {
                // SAFETY: as the caller promises.
                unsafe { copy_rows(row, packed_row, starts.len(), row_bytes) }
            }
        }
    }
}

/// Copies the rows of one grid to those of another that has the same counts. Each is given with the address of its first row.
///
/// # Safety
/// The CPU can read the source and write the target.
unsafe fn copy_grid(to: (&[Dimension], usize), from: (&[Dimension], usize), bytes: usize) {
    let (Some((to_outer, to_inner)), Some((from_outer, from_inner))) = (to.0.split_last(), from.0.split_last()) else {
        unreachable!("a scattered grid has a dimension")
    };
    let to = Strided { first: to.1, stride: to_outer.stride };
    let from = Strided { first: from.1, stride: from_outer.stride };
    if to_inner.is_empty() {
        // SAFETY: as the caller promises.
        return unsafe { copy_strided(StridedCopy { to, from, count: to_outer.count, bytes }) };
    }
    for index in 0..to_outer.count {
        // SAFETY: as the caller promises.
        unsafe { copy_grid((to_inner, to.at(index)), (from_inner, from.at(index)), bytes) };
    }
}

/// Calls `visit` for each pass through the fastest dimension of `grid`, with its rows and their number.
#[inline]
fn for_each_innermost(grid: &[Dimension], first: usize, visit: &mut impl FnMut(Strided, usize)) {
    match *grid {
        [] => visit(Strided { first, stride: 0 }, 1),
        [Dimension { count, stride }] => visit(Strided { first, stride }, count),
        [ref inner @ .., Dimension { count, stride }] => {
            for index in 0..count {
                for_each_innermost(inner, Strided { first, stride }.at(index), visit);
            }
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
        let mut random = fastrand::Rng::with_seed(1);
        // How many blocks were refused, strided and contiguous.
        let mut seen = [0; 3];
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
            let extent =
                expected.iter().min().zip(expected.iter().max()).map_or(0..0, |(&least, &most)| least..most + 1);
            assert_eq!((shape.bytes(), shape.extent()), (expected.len(), extent));
            let origin = memory.as_ptr() as usize + 10_000;
            let mut packed = vec![0u8; expected.len()];
            // SAFETY: the block lies within the memory, and is as long as `packed`.
            unsafe {
                HostView::Contiguous(packed.as_mut_ptr() as usize)
                    .copy_from(HostView::of(&shape, origin), shape.bytes())
            };
            assert!(packed.iter().zip(&expected).all(|(&byte, &at)| byte == memory[(10_000 + at) as usize]));
            let rows: Vec<_> = shape.sorted_rows(origin).unwrap().collect();
            assert!(rows.is_sorted_by_key(|row| row.start));
            let mut visited: Vec<_> =
                rows.into_iter().flatten().map(|address| address.wrapping_sub(origin) as isize).collect();
            let mut expected = expected;
            visited.sort_unstable();
            expected.sort_unstable();
            assert_eq!(visited, expected);
            seen[1 + usize::from(shape.is_contiguous())] += 1;
        }
        assert!(seen.iter().all(|&count| count > 50), "{seen:?}");
    }
}
