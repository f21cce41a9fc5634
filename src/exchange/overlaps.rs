//! The search for a received byte that lies in another piece too. Unless the receives are applied in order, what that byte held
//! would depend on the route and the timing.
//!
//! It sweeps over the rows of all pieces by ascending address. It merges them as it goes, and so needs no memory for each row.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use super::piece::{Piece, PieceSide};
use crate::base::error::Result;

/// The end of a row, and the piece that the row belongs to.
#[derive(Clone, Copy)]
struct RowEnd<'a> {
    end: usize,
    piece: &'a Piece,
}

/// A received piece, and a piece that shares bytes with it, which may be the same one.
#[derive(Clone, Copy)]
pub struct Overlap<'a> {
    pub receive: &'a Piece,
    pub other: &'a Piece,
}

/// The first overlap of each kind, as far as the sweep has gone: it ends at the first of two receives. Sends that overlap each other don't count.
#[derive(Default)]
pub struct Overlaps<'a> {
    pub of_receives: Option<Overlap<'a>>,
    pub of_send_and_receive: Option<Overlap<'a>>,
}

#[derive(Default)]
struct Sweep<'a> {
    /// For each side, the highest end of a row so far.
    highest: [Option<RowEnd<'a>>; 2],
    found: Overlaps<'a>,
}

impl<'a> Sweep<'a> {
    /// Looks at the next row, which starts no lower than any before it.
    #[inline]
    fn visit(&mut self, row: Range<usize>, piece: &'a Piece) {
        let [send, receive] = self.highest.map(|it| it.filter(|earlier| earlier.end > row.start).map(|it| it.piece));
        let Overlaps { of_receives, of_send_and_receive } = &mut self.found;
        if piece.side == PieceSide::Receive {
            *of_receives = of_receives.or(receive.map(|other| Overlap { receive: piece, other }));
            *of_send_and_receive = of_send_and_receive.or(send.map(|other| Overlap { receive: piece, other }));
        } else {
            *of_send_and_receive = of_send_and_receive.or(receive.map(|receive| Overlap { receive, other: piece }));
        }
        let highest = &mut self.highest[piece.side as usize];
        if highest.is_none_or(|earlier| earlier.end < row.end) {
            *highest = Some(RowEnd { end: row.end, piece });
        }
    }
}

/// `lowest_offset` is subtracted from every address, so that negative offsets from a base come first.
pub fn find_overlaps(pieces: &[Piece], lowest_offset: isize) -> Result<Overlaps<'_>> {
    if pieces.iter().all(|piece| piece.side == PieceSide::Send) {
        return Ok(Overlaps::default());
    }
    let rows = pieces.iter().map(|piece| piece.shape.sorted_rows(piece.origin.wrapping_sub(lowest_offset as usize)));
    let mut rows: Vec<_> = rows.collect::<Result<_>>()?;
    // The next row of each piece, the lowest first.
    let mut next: BinaryHeap<_> = (rows.iter_mut().enumerate())
        .filter_map(|(index, rows)| rows.next().map(|row| Reverse((row.start, index, row.end))))
        .collect();
    let mut sweep = Sweep::default();
    while let Some(mut lowest) = next.peek_mut().filter(|_| sweep.found.of_receives.is_none()) {
        let Reverse((start, index, end)) = *lowest;
        sweep.visit(start..end, &pieces[index]);
        match rows[index].next() {
            Some(row) => *lowest = Reverse((row.start, index, row.end)),
            None => drop(PeekMut::pop(lowest)),
        }
    }
    Ok(sweep.found)
}
