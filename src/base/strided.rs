//! Strided data: rows of equal length, at equal distances from each other.
//!
//! Whatever copies such data is given a [`StridedCopy`]: the CPU's copier in `transport::copy`, and a GPU's stream.

/// Where the rows on one side of a copy start.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    /// The address of the first row.
    pub first: usize,
    /// The bytes from the start of one row to the start of the next.
    pub stride: isize,
}

impl Strided {
    /// Rows at rising addresses, `pitch` bytes apart. If the pitch is the length of a row, they are contiguous.
    #[inline(always)]
    pub fn with_pitch(first: usize, pitch: usize) -> Self {
        Self { first, stride: pitch as isize }
    }

    /// The address of row number `index`.
    #[inline(always)]
    pub fn at(self, index: usize) -> usize {
        self.first.wrapping_add_signed(index as isize * self.stride)
    }
}

/// A copy of `count` rows of `bytes` each.
#[derive(Clone, Copy, Debug)]
pub struct StridedCopy {
    pub to: Strided,
    pub from: Strided,
    pub count: usize,
    pub bytes: usize,
}

impl StridedCopy {
    /// The copy that gathers `rows` into contiguous memory at `packed`. [Reversed](Self::reversed), it unpacks them.
    #[inline(always)]
    pub fn packing(rows: Strided, count: usize, bytes: usize, packed: usize) -> Self {
        Self { to: Strided::with_pitch(packed, bytes), from: rows, count, bytes }
    }

    /// The copy of the same rows in the other direction.
    #[inline(always)]
    pub fn reversed(self) -> Self {
        Self { to: self.from, from: self.to, ..self }
    }
}
