//! The table from which one kernel packs, or fills, any number of pieces. `symmap_move` in src/device/kernels.c reads it.

use super::shape::{Shape, Starts};

/// A block of the kernel copies so many units at a time.
const TILE: u64 = 1024;

/// The kernel's widest load.
const WIDEST: u64 = 16;

/// The kernel's `struct move`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Move {
    first_tile: u64,
    origin: u64,
    packed: [u64; 2],
    unit: u64,
    units: u64,
    run_units: u64,
    rank: u64,
    /// Until the table has its address, this counts from the start of [`Moves::starts`].
    starts: u64,
}

#[derive(Default)]
pub struct Moves {
    moves: Vec<Move>,
    starts: Vec<u64>,
    pub tiles: u64,
}

impl Moves {
    /// Adds the piece at `origin`, whose bytes lie in a row at `packed`: at one address in even steps, and at the other in odd ones.
    pub fn add(&mut self, shape: &Shape, origin: usize, packed: [usize; 2]) {
        let ((run, starts), first) = (shape.runs(), self.starts.len());
        let (rank, distances) = match starts {
            Starts::List(list) => {
                self.starts.extend(list.iter().map(|&start| start as u64));
                (0, list.iter().fold(0, |bits, start| bits | start))
            }
            Starts::Grid(grid) => {
                let grid = if grid.is_empty() { &[(1, 0)] } else { &grid[..] };
                self.starts.extend(grid.iter().flat_map(|&(count, stride)| [count as u64, stride as u64]));
                (grid.len() as u64, grid.iter().fold(0, |bits, (_, stride)| bits | stride))
            }
        };
        // A GPU faults on a load that is not aligned to its size.
        let unit = 1 << ((distances as usize | run | origin | packed[0] | packed[1]) as u64 | WIDEST).trailing_zeros();
        let (units, run_units, starts) = (shape.bytes() as u64 / unit, run as u64 / unit, 8 * first as u64);
        let (origin, packed) = (origin as u64, packed.map(|address| address as u64));
        self.moves.push(Move { first_tile: self.tiles, origin, packed, unit, units, run_units, rank, starts });
        self.tiles += units.div_ceil(TILE);
    }

    pub fn count(&self) -> usize {
        self.moves.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.moves[..]) + size_of_val(&self.starts[..])
    }

    /// The table, as it is to lie at `address`.
    pub fn table(mut self, address: usize) -> Vec<u64> {
        let starts = (address + size_of_val(&self.moves[..])) as u64;
        self.moves.iter_mut().for_each(|entry| entry.starts += starts);
        [bytemuck::cast_slice(&self.moves), &self.starts[..]].concat()
    }
}
