//! The table from which one GPU kernel packs, or unpacks, any number of pieces.
//!
//! `symmap_move` in src/device/kernels.c reads it. It is one [`Move`] for each piece, followed by the row starts of all pieces.

use super::shape::{Dimension, RowStarts, Shape};

/// How many units a thread block of the kernel copies at a time.
const TILE_UNITS: u64 = 1024;

/// The kernel's widest load, in bytes.
const WIDEST_UNIT: u64 = 16;

/// The kernel's `struct move`, which describes one piece.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Move {
    /// How many tiles the earlier pieces have.
    first_tile: u64,
    origin: u64,
    /// The address of the packed data, in even and in odd steps.
    packed: [u64; 2],
    /// The bytes of each load and store.
    unit: u64,
    units: u64,
    /// The units in one row.
    row_units: u64,
    /// The number of a grid's dimensions, or 0 for a list.
    rank: u64,
    /// The address of the grid's counts and strides, or of the list's offsets. Until the table has an address, this is an
    /// offset into [`MoveTable::starts`].
    starts: u64,
}

#[derive(Default)]
pub struct MoveTable {
    moves: Vec<Move>,
    starts: Vec<u64>,
    pub tiles: u64,
}

impl MoveTable {
    /// Adds the piece at `origin`. Its packed data is at `packed[0]` in even steps, and at `packed[1]` in odd ones.
    pub fn add(&mut self, shape: &Shape, origin: usize, packed: [usize; 2]) {
        let starts = size_of_val(&self.starts[..]) as u64;
        // A GPU faults on a load that is not aligned to its size. So the unit must divide every address and distance.
        let mut alignment_bits = (shape.row_bytes() | origin | packed[0] | packed[1]) as u64 | WIDEST_UNIT;
        let rank = match shape.row_starts() {
            RowStarts::List(list) => {
                for &start in list {
                    self.starts.push(start as u64);
                    alignment_bits |= start as u64;
                }
                0
            }
            RowStarts::Grid(grid) => {
                let grid = if grid.is_empty() { &[Dimension::SINGLE] } else { &grid[..] };
                for &Dimension { count, stride } in grid {
                    self.starts.extend([count as u64, stride as u64]);
                    alignment_bits |= stride as u64;
                }
                grid.len() as u64
            }
        };
        let unit = 1 << alignment_bits.trailing_zeros();
        let units = shape.bytes() as u64 / unit;
        self.moves.push(Move {
            first_tile: self.tiles,
            origin: origin as u64,
            packed: packed.map(|address| address as u64),
            unit,
            units,
            row_units: shape.row_bytes() as u64 / unit,
            rank,
            starts,
        });
        self.tiles += units.div_ceil(TILE_UNITS);
    }

    /// The number of pieces.
    pub fn count(&self) -> usize {
        self.moves.len()
    }

    /// The size of the table.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.moves[..]) + size_of_val(&self.starts[..])
    }

    /// The contents of the table, for a copy to `address`.
    pub fn into_words(mut self, address: usize) -> Vec<u64> {
        let starts = (address + size_of_val(&self.moves[..])) as u64;
        for entry in &mut self.moves {
            entry.starts += starts;
        }
        [bytemuck::cast_slice(&self.moves), &self.starts[..]].concat()
    }
}
