//! The check that no byte which is received lies in another piece. What arrived there would depend on the route and the timing.
//!
//! It merges the pieces' runs by rising address, and so needs no memory for each run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use super::handshake::Side;
use super::piece::Piece;
use crate::base::error::{Error, Result};

/// The run that reaches furthest among those seen so far on one side: its end, and its piece.
type Furthest<'a> = Option<(usize, &'a Piece)>;

#[derive(Default)]
struct Sweep<'a> {
    sent: Furthest<'a>,
    received: Furthest<'a>,
}

impl<'a> Sweep<'a> {
    /// Takes the next run, which starts no lower than any before it.
    #[inline]
    fn visit(&mut self, run: Range<usize>, piece: &'a Piece) -> Result<()> {
        let reaching = |furthest: Furthest<'a>| furthest.filter(|&(end, _)| end > run.start).map(|(_, piece)| piece);
        match (piece.side, reaching(self.received), reaching(self.sent)) {
            (Side::Receive, Some(earlier), _) => return Err(two_receives(earlier, piece)),
            (Side::Receive, None, Some(send)) => return Err(send_and_receive(send, piece)),
            (Side::Send, Some(receive), _) => return Err(send_and_receive(piece, receive)),
            (Side::Receive, None, None) => self.received = Some((run.end, piece)),
            (Side::Send, None, _) if self.sent.is_none_or(|(end, _)| end < run.end) => {
                self.sent = Some((run.end, piece))
            }
            (Side::Send, None, _) => {}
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

pub fn check_overlaps(pieces: &[Piece]) -> Result<()> {
    if pieces.iter().all(|piece| piece.side == Side::Send) {
        return Ok(());
    }
    let mut runs: Vec<_> = pieces.iter().map(|piece| piece.shape.sorted_rows(piece.origin)).collect::<Result<_>>()?;
    // The next run of each piece, the lowest first.
    let mut next: BinaryHeap<_> = (runs.iter_mut().enumerate())
        .filter_map(|(index, runs)| runs.next().map(|run| Reverse((run.start, index, run.end))))
        .collect();
    let mut sweep = Sweep::default();
    while let Some(mut lowest) = next.peek_mut() {
        let Reverse((start, index, end)) = *lowest;
        sweep.visit(start..end, &pieces[index])?;
        match runs[index].next() {
            Some(run) => *lowest = Reverse((run.start, index, run.end)),
            None => drop(PeekMut::pop(lowest)),
        }
    }
    Ok(())
}
