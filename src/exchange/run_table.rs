//! The tables from which the [program's kernel](crate::device::program_kernels) packs, or unpacks, any number of pieces.
//!
//! A table has a [`Run`] for each stretch of a piece, and then the offsets of all lists. Threads that work on different runs keep no
//! order, so a table for receives that overlap has a [`Term`] for each element instead, sorted by address. Every size and offset is
//! in *elements* of 1, 4 or 8 bytes, as Fortran has no other way to address memory.

use super::host_view::HostView;
use super::packed_offset::PackedOffset;
use super::piece::{Piece, PieceSide};
use super::receipt::ReceiveMode;
use super::shape::RowStarts;
use crate::base::error::{Error, Result};
use crate::device::program_kernels::Work;

/// The most elements of a run. Longer ones are divided, so that more threads have work.
const LONGEST_RUN: usize = 1024;

/// Runs go along rows that have so many elements, even if another dimension has more.
const LONG_ROW: usize = 32;

/// Where an element is in the packer's buffer, as in a [`PackedOffset`].
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Packed {
    lane: i64,
    slot_size: i64,
    offset: i64,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Run {
    /// Where the first element is in an array, from the table's lowest byte.
    data: i64,
    packed: Packed,
    count: i64,
    data_stride: i64,
    packed_stride: i64,
    /// The word of the table at which the elements' offsets from `data` start. It is 0 if they have a stride.
    list: i64,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Term {
    data: i64,
    packed: Packed,
}

/// One dimension of a piece. The rows' own is the first.
#[derive(Clone, Copy)]
struct Axis {
    count: usize,
    data_stride: i64,
    packed_stride: i64,
    /// Where its offsets start among those of all lists, if it has no stride.
    list: Option<usize>,
}

/// The widest element that divides a distance with these `bits`.
pub fn widest_element(bits: usize) -> usize {
    [8, 4].into_iter().find(|&bytes| bits.is_multiple_of(bytes)).unwrap_or(1)
}

/// A number that has the low bits of each address and distance of `piece`, and of its packed data.
pub fn alignment_bits(piece: &Piece) -> usize {
    piece.alignment_bits() | piece.packed.slot_bytes | piece.packed.offset
}

pub struct RunTable {
    pub work: Work,
    /// The number of runs or terms.
    pub entries: usize,
    /// The offset of the pieces' lowest byte from an array's base. It may wrap.
    pub lowest: usize,
    pub words: Vec<i64>,
}

/// A table under construction.
struct Builder {
    element_bytes: i64,
    lowest: usize,
    runs: Vec<Run>,
    lists: Vec<i64>,
}

fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    let no_room =
        |_| Error::OutOfMemory(format!("there is no host memory for a table of {more} entries. Send less at once."));
    list.try_reserve(more).map_err(no_room)
}

impl RunTable {
    /// The table for `pieces`, of which there is at least one. They are all on one side, and in the order of PE and tag.
    pub fn new(pieces: &[&Piece], element_bytes: usize, receipt: ReceiveMode) -> Result<Self> {
        let lowest = pieces.iter().map(|piece| piece.lowest_byte() as isize).min().expect("there is a piece") as usize;
        let mut builder = Builder { element_bytes: element_bytes as i64, lowest, runs: Vec::new(), lists: Vec::new() };
        let packs = pieces[0].side == PieceSide::Send;
        if !packs && receipt.receives_overlap {
            let terms = builder.terms(pieces)?;
            return Ok(Self {
                work: Work::UnpackTerms,
                entries: terms.len(),
                lowest,
                words: bytemuck::cast_vec(terms),
            });
        }
        pieces.iter().try_for_each(|piece| builder.add_runs(piece))?;
        let Builder { mut runs, lists, .. } = builder;
        let entries = runs.len();
        let first_list = (size_of_val(&runs[..]) / size_of::<i64>()) as i64;
        runs.iter_mut().for_each(|run| run.list = if run.list < 0 { 0 } else { first_list + run.list });
        let words = [bytemuck::cast_slice(&runs), &lists[..]].concat();
        Ok(Self { work: if packs { Work::PackRuns } else { Work::UnpackRuns }, entries, lowest, words })
    }
}

impl Builder {
    fn elements(&self, bytes: usize) -> i64 {
        bytes as i64 / self.element_bytes
    }

    fn packed(&self, PackedOffset { lane, slot_bytes, offset, .. }: PackedOffset) -> Packed {
        Packed { lane: self.elements(lane), slot_size: self.elements(slot_bytes), offset: self.elements(offset) }
    }

    fn axes_of(&mut self, piece: &Piece) -> Result<Vec<Axis>> {
        let row = self.elements(piece.shape.row_bytes());
        let mut axes = vec![Axis { count: row as usize, data_stride: 1, packed_stride: 1, list: None }];
        match piece.shape.row_starts() {
            RowStarts::List(starts) => {
                axes.push(Axis {
                    count: starts.len(),
                    data_stride: 0,
                    packed_stride: row,
                    list: Some(self.lists.len()),
                });
                reserve(&mut self.lists, starts.len())?;
                self.lists.extend(starts.iter().map(|&start| start as i64 / self.element_bytes));
            }
            RowStarts::Grid(grid) => {
                let mut packed_stride = row;
                for dimension in grid {
                    let data_stride = dimension.stride as i64 / self.element_bytes;
                    axes.push(Axis { count: dimension.count, data_stride, packed_stride, list: None });
                    packed_stride *= dimension.count as i64;
                }
            }
        }
        Ok(axes)
    }

    fn add_runs(&mut self, piece: &Piece) -> Result<()> {
        let mut axes = self.axes_of(piece)?;
        let longest = (0..axes.len()).rev().max_by_key(|&index| axes[index].count).unwrap_or(0);
        let along = axes.remove(if axes[0].count >= LONG_ROW { 0 } else { longest });
        let lines: usize = axes.iter().map(|axis| axis.count).product();
        reserve(&mut self.runs, lines * along.count.div_ceil(LONGEST_RUN))?;
        for line in 0..lines {
            let mut data = self.elements(piece.origin.wrapping_sub(self.lowest));
            let mut packed = self.packed(piece.packed);
            let mut rest = line;
            for axis in &axes {
                let index = rest % axis.count;
                rest /= axis.count;
                data += axis.list.map_or(index as i64 * axis.data_stride, |list| self.lists[list + index]);
                packed.offset += index as i64 * axis.packed_stride;
            }
            self.runs.extend((0..along.count).step_by(LONGEST_RUN).map(|first| Run {
                data: data + first as i64 * along.data_stride,
                packed: Packed { offset: packed.offset + first as i64 * along.packed_stride, ..packed },
                count: (along.count - first).min(LONGEST_RUN) as i64,
                data_stride: along.data_stride,
                packed_stride: along.packed_stride,
                list: along.list.map_or(-1, |list| (list + first) as i64),
            }));
        }
        Ok(())
    }

    fn terms(&self, pieces: &[&Piece]) -> Result<Vec<Term>> {
        let mut terms = Vec::new();
        reserve(&mut terms, pieces.iter().map(|piece| self.elements(piece.shape.bytes()) as usize).sum())?;
        for piece in pieces {
            let mut packed = self.packed(piece.packed);
            HostView::of(&piece.shape, piece.origin.wrapping_sub(self.lowest)).for_each_row(
                piece.shape.bytes(),
                |row, bytes| {
                    for data in self.elements(row)..self.elements(row + bytes) {
                        terms.push(Term { data, packed });
                        packed.offset += 1;
                    }
                },
            );
        }
        // The sort is stable, so the terms of an element stay in the order of their pieces.
        terms.sort_by_key(|term| term.data);
        Ok(terms)
    }
}
