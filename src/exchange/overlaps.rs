//! The check that no received byte lies in another piece too. What that byte held would depend on the route and the timing.
//!
//! It sweeps over the rows of all pieces by ascending address. It merges them as it goes, and so needs no memory for each row.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use super::piece::{Piece, PieceSide};
use crate::base::error::{Error, Result};

/// The end of a row, and the piece that the row belongs to.
#[derive(Clone, Copy)]
struct RowEnd<'a> {
    end: usize,
    piece: &'a Piece,
}

/// The highest end of a sent row, and of a received row, so far.
#[derive(Default)]
struct Sweep<'a> {
    sent: Option<RowEnd<'a>>,
    received: Option<RowEnd<'a>>,
}

impl<'a> Sweep<'a> {
    /// Checks the next row, which starts no lower than any before it.
    #[inline]
    fn visit(&mut self, row: Range<usize>, piece: &'a Piece) -> Result<()> {
        let overlapping = |earlier: Option<RowEnd<'a>>| earlier.filter(|earlier| earlier.end > row.start);
        let row_end = Some(RowEnd { end: row.end, piece });
        match piece.side {
            PieceSide::Receive => {
                if let Some(receive) = overlapping(self.received) {
                    return Err(two_receives(receive.piece, piece));
                }
                if let Some(send) = overlapping(self.sent) {
                    return Err(send_and_receive(send.piece, piece));
                }
                self.received = row_end;
            }
            PieceSide::Send => {
                if let Some(receive) = overlapping(self.received) {
                    return Err(send_and_receive(piece, receive.piece));
                }
                if self.sent.is_none_or(|send| send.end < row.end) {
                    self.sent = row_end;
                }
            }
        }
        Ok(())
    }
}

#[cold]
fn two_receives(first: &Piece, second: &Piece) -> Error {
    let other = if std::ptr::eq(first, second) { "itself".into() } else { second.to_string() };
    Error::Argument(format!("receive pieces overlap: {first} shares bytes with {other}. Receive each byte once."))
}

#[cold]
fn send_and_receive(send: &Piece, receive: &Piece) -> Error {
    Error::Argument(format!(
        "a send overlaps a receive: {send} shares bytes with {receive}. To pass on what arrives, such as a corner, use a second \
         exchange after the first."
    ))
}

/// Fails if a received byte lies in another piece too, or twice in its own. Sends may overlap each other.
pub fn check_overlaps(pieces: &[Piece]) -> Result<()> {
    if pieces.iter().all(|piece| piece.side == PieceSide::Send) {
        return Ok(());
    }
    let mut rows: Vec<_> = pieces.iter().map(|piece| piece.shape.sorted_rows(piece.origin)).collect::<Result<_>>()?;
    // The next row of each piece, the lowest first.
    let mut next: BinaryHeap<_> = (rows.iter_mut().enumerate())
        .filter_map(|(index, rows)| rows.next().map(|row| Reverse((row.start, index, row.end))))
        .collect();
    let mut sweep = Sweep::default();
    while let Some(mut lowest) = next.peek_mut() {
        let Reverse((start, index, end)) = *lowest;
        sweep.visit(start..end, &pieces[index])?;
        match rows[index].next() {
            Some(row) => *lowest = Reverse((row.start, index, row.end)),
            None => drop(PeekMut::pop(lowest)),
        }
    }
    Ok(())
}
