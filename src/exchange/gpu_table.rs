//! The tables from which one GPU kernel packs, or unpacks, any number of pieces. src/device/kernels.c reads them.
//!
//! After its [`Header`], a table has one [`Move`] for each piece, and then the row starts of all pieces. But threads that work on
//! different pieces keep no order. So a table for receives that overlap has one [`Term`] for each unit instead, sorted by address.

use super::host_view::HostView;
use super::packer::{misaligned, operator_codes};
use super::piece::{Piece, PieceSide};
use super::receipt::ReceiveMode;
use super::shape::{Dimension, RowStarts};
use crate::base::error::{Error, Result};
use crate::device::{Kernel, THREADS};

/// How many units a thread block of the kernel copies at a time.
const TILE_UNITS: u64 = 1024;

/// The kernel's widest load, in bytes.
const WIDEST_UNIT: usize = 16;

/// The kernel's `struct header`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    packs: u64,
    /// The type and the operator.
    operator: [u64; 2],
    tiles: u64,
    unit: u64,
}

/// The kernel's `struct move`, which describes one piece.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Move {
    /// How many tiles the earlier pieces have.
    first_tile: u64,
    origin: u64,
    /// The bytes of each load and store.
    unit: u64,
    units: u64,
    /// The units in one row.
    row_units: u64,
    /// The number of a grid's dimensions, or 0 for a list.
    rank: u64,
    /// The address of the grid's counts and strides, or of the list's offsets. Until the table has an address, this is an
    /// offset into those of all pieces.
    starts: u64,
}

/// The kernel's `struct term`, which describes one unit of a received piece.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Term {
    target: u64,
    /// The piece's position among the table's, and the unit's offset in its packed data.
    piece: u64,
    offset: u64,
}

/// The size of the loads and stores of `piece`, which divides each of its addresses and distances. The kernel splits a unit whose array
/// or packed data is less aligned.
fn unit_of(piece: &Piece) -> usize {
    1 << (piece.alignment_bits() | WIDEST_UNIT).trailing_zeros()
}

pub struct GpuTable {
    pub kernel: Kernel,
    /// The number of moves or terms.
    pub count: usize,
    /// How many thread blocks have work in each array.
    pub blocks: usize,
    header: Header,
    moves: Vec<Move>,
    /// The row starts, or the terms.
    rest: Vec<u64>,
}

impl GpuTable {
    /// The table for `pieces`, which are all on one `side`, and in the order of PE and tag.
    pub fn new(side: PieceSide, pieces: &[&Piece], receipt: ReceiveMode) -> Result<Self> {
        let packs = side == PieceSide::Send;
        let operator = receipt.operator.filter(|_| !packs);
        if let Some(operator) = operator
            && let Some(piece) = pieces.iter().find(|piece| unit_of(piece) < operator.on_components().bytes())
        {
            return Err(misaligned(piece, operator));
        }
        let header = Header { packs: packs.into(), operator: operator_codes(operator), tiles: 0, unit: 0 };
        if !packs && receipt.receives_overlap {
            Self::of_terms(header, pieces)
        } else {
            Ok(Self::of_moves(header, pieces))
        }
    }

    fn of_moves(mut header: Header, pieces: &[&Piece]) -> Self {
        let mut moves = Vec::new();
        let mut starts = Vec::new();
        for piece @ Piece { shape, origin, .. } in pieces {
            let first_start = size_of_val(&starts[..]) as u64;
            let rank = match shape.row_starts() {
                RowStarts::List(list) => {
                    starts.extend(list.iter().map(|&start| start as u64));
                    0
                }
                RowStarts::Grid(grid) => {
                    let grid = if grid.is_empty() { &[Dimension::SINGLE] } else { &grid[..] };
                    starts.extend(grid.iter().flat_map(|dimension| [dimension.count as u64, dimension.stride as u64]));
                    grid.len() as u64
                }
            };
            let unit = unit_of(piece) as u64;
            let units = shape.bytes() as u64 / unit;
            moves.push(Move {
                first_tile: header.tiles,
                origin: *origin as u64,
                unit,
                units,
                row_units: shape.row_bytes() as u64 / unit,
                rank,
                starts: first_start,
            });
            header.tiles += units.div_ceil(TILE_UNITS);
        }
        Self { kernel: Kernel::Move, count: moves.len(), blocks: header.tiles as usize, header, moves, rest: starts }
    }

    fn of_terms(header: Header, pieces: &[&Piece]) -> Result<Self> {
        // With one unit for all, two terms have the same target or share no byte.
        let unit = pieces.iter().map(|piece| unit_of(piece)).min().unwrap_or(WIDEST_UNIT);
        let count: usize = pieces.iter().map(|piece| piece.shape.bytes() / unit).sum();
        let mut terms: Vec<Term> = Vec::new();
        terms.try_reserve_exact(count).map_err(|_| {
            Error::OutOfMemory(format!("there is no host memory for a table of {count} numbers. Send fewer at once."))
        })?;
        for (position, piece) in pieces.iter().enumerate() {
            let mut offset = 0;
            HostView::of(&piece.shape, piece.origin).for_each_row(piece.shape.bytes(), |row, bytes| {
                for in_row in (0..bytes).step_by(unit) {
                    terms.push(Term { target: row.wrapping_add(in_row) as u64, piece: position as u64, offset });
                    offset += unit as u64;
                }
            });
        }
        // The sort is stable, so each target's terms stay in the order of their pieces.
        terms.sort_by_key(|term| term.target);
        Ok(Self {
            kernel: Kernel::Combine,
            count,
            blocks: count.div_ceil(THREADS),
            header: Header { unit: unit as u64, ..header },
            moves: Vec::new(),
            rest: bytemuck::cast_vec(terms),
        })
    }

    /// The size of the table.
    pub fn bytes(&self) -> usize {
        size_of::<Header>() + size_of_val(&self.moves[..]) + size_of_val(&self.rest[..])
    }

    /// The contents of the table, for a copy to `address`.
    pub fn into_words(mut self, address: usize) -> Vec<u64> {
        let starts = (address + size_of::<Header>() + size_of_val(&self.moves[..])) as u64;
        for entry in &mut self.moves {
            entry.starts += starts;
        }
        [bytemuck::cast_slice(&[self.header]), bytemuck::cast_slice(&self.moves), &self.rest[..]].concat()
    }
}
