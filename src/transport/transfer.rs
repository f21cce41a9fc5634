//! The description of one put or get, and the ways to split it for a library.

#![cfg_attr(
    not(all(feature = "openshmem", feature = "mpi", feature = "cuda")),
    allow(dead_code, reason = "each transport uses a part")
)]

use crate::base::address::Offset;
use crate::base::ids::Pe;
use crate::base::strided::{Strided, StridedCopy};

/// The most bytes for one call of a library. Some hold a length in an `int`, and silently drop the rest.
pub const LARGEST_CHUNK: usize = 1 << 30;

/// When the local memory of a transfer may be reused (put) or read (get).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When the call returns.
    Blocking,
    /// At the next quiet.
    Deferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

/// The sizes of a put or get, as a program passes them: `count` rows of `bytes` each. A pitch is the distance from the start of
/// one row to the start of the next. Once the addresses are known, [`Transfer::as_copy`] makes a [`StridedCopy`] of it.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub count: usize,
    pub bytes: usize,
    pub remote_pitch: usize,
    pub local_pitch: usize,
}

impl Rows {
    /// From this many bytes on, a row is worth a message of its own.
    pub const LONG: usize = 16 << 10;

    /// A contiguous transfer.
    #[inline(always)]
    pub fn one(bytes: usize) -> Self {
        Self { count: 1, bytes, remote_pitch: bytes, local_pitch: bytes }
    }
}

/// One put or get.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub direction: Direction,
    pub pe: Pe,
    /// Where the first remote row is in the window.
    pub offset: Offset,
    /// The address of the first local row.
    pub local: usize,
    pub rows: Rows,
    pub completion: Completion,
}

impl Transfer {
    /// The copy that carries out this transfer, if the remote window is mapped at `base`.
    pub(super) fn as_copy(self, base: usize) -> StridedCopy {
        let Rows { count, bytes, remote_pitch, local_pitch } = self.rows;
        let remote = Strided::with_pitch(base + self.offset, remote_pitch);
        let put = StridedCopy { to: remote, from: Strided::with_pitch(self.local, local_pitch), count, bytes };
        if self.direction == Direction::Put { put } else { put.reversed() }
    }

    /// The copy that gathers the local rows into contiguous memory at `packed`.
    pub(super) fn packing(self, packed: usize) -> StridedCopy {
        let Rows { count, bytes, local_pitch, .. } = self.rows;
        StridedCopy::packing(Strided::with_pitch(self.local, local_pitch), count, bytes, packed)
    }

    /// The transfer of `count` rows, from row number `first` on.
    #[inline(always)]
    fn some_rows(self, first: usize, count: usize) -> Self {
        Self {
            offset: self.offset + first * self.rows.remote_pitch,
            local: self.local + first * self.rows.local_pitch,
            rows: Rows { count, ..self.rows },
            ..self
        }
    }

    /// Splits this into one contiguous transfer for each row.
    #[inline(always)]
    pub(super) fn each_row(self) -> impl Iterator<Item = Self> {
        (0..self.rows.count).map(move |row| self.some_rows(row, 1))
    }

    /// Splits this into batches of whole rows, of at most `most_bytes` each. No row may be longer than that.
    pub(super) fn batches(self, most_bytes: usize) -> impl Iterator<Item = Self> {
        let Rows { count, bytes, .. } = self.rows;
        let most_rows = most_bytes / bytes;
        (0..count).step_by(most_rows).map(move |first| self.some_rows(first, most_rows.min(count - first)))
    }

    /// Splits this into contiguous transfers of at most `most_bytes` each.
    pub(super) fn chunks(self, most_bytes: usize) -> impl Iterator<Item = Self> {
        self.each_row().flat_map(move |row| {
            (0..row.rows.bytes).step_by(most_bytes).map(move |done| Self {
                offset: row.offset + done,
                local: row.local + done,
                rows: Rows::one(most_bytes.min(row.rows.bytes - done)),
                ..row
            })
        })
    }
}
