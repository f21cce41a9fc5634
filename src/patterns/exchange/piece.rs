//! Pieces: shapes at checked addresses.

use std::ops::Range;

use crate::access::Region;
use crate::agreement::matching::Side;
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::ids::Pe;
use crate::patterns::gpu;
use crate::patterns::shape::Shape;
use crate::transport::copy::copy;

pub struct Piece {
    pub side: Side,
    pub pe: Pe,
    pub tag: i32,
    shape: Shape,
    origin: usize,
    is_on_gpu: bool,
    /// Its address, if the CPU finds all its bytes in a row.
    in_a_row: Option<usize>,
}

impl Piece {
    /// `region` is the shape's reach.
    pub fn new((side, pe, tag): (Side, Pe, i32), shape: Shape, region: Region) -> Self {
        let (origin, is_on_gpu) =
            (region.address().wrapping_add_signed(shape.reach().start.wrapping_neg()), region.is_on_gpu());
        let in_a_row = (shape.is_contiguous() && !is_on_gpu).then_some(region.address());
        Self { side, pe, tag, shape, origin, is_on_gpu, in_a_row }
    }
}

impl std::fmt::Display for Piece {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let way = if self.side == Side::Send { "send to" } else { "receive from" };
        write!(f, "the {way} {} with tag {}", self.pe, self.tag)
    }
}

pub fn bytes_of(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.shape.bytes()).fold(0, usize::saturating_add)
}

/// Where the CPU finds `pieces`, if they need no packing.
pub fn in_a_row(pieces: &[Piece]) -> Option<Range<usize>> {
    let [Piece { in_a_row: Some(start), shape, .. }] = pieces else { return None };
    Some(*start..start + shape.bytes())
}

/// Packs `pieces` into the bytes at `packed` or, without `PACKS`, fills them from there. Gives the end of those bytes.
///
/// # Safety
/// The pieces' buffers are live, and the CPU can use as many bytes at `packed`.
#[inline]
pub unsafe fn copy_all<const PACKS: bool>(heap: &Heap, pieces: &[Piece], mut packed: usize) -> Result<usize> {
    let ends = |piece: usize, packed: usize| if PACKS { (packed, piece) } else { (piece, packed) };
    for Piece { shape, origin, is_on_gpu, in_a_row, .. } in pieces {
        // SAFETY: as the caller promises.
        unsafe {
            match in_a_row.map(|start| ends(start, packed)) {
                Some((to, from)) => copy(to, from, shape.bytes()),
                None if !is_on_gpu => shape.copy::<PACKS>(*origin, packed),
                None => gpu::copy(heap, |copy| {
                    let mut next = packed;
                    shape.each_run(*origin, |run| {
                        let (to, from) = ends(run.start, next);
                        copy(to, from, run.len());
                        next += run.len();
                    })
                })?,
            }
        }
        packed += shape.bytes();
    }
    Ok(packed)
}

/// [`copy_all`] for each of `messages`, which are ranges of `pieces`, one after the other.
///
/// # Safety
/// As for that function.
#[inline]
pub unsafe fn copy_messages<const PACKS: bool>(
    heap: &Heap,
    pieces: &[Piece],
    messages: &[Range<usize>],
    packed: usize,
) -> Result<()> {
    // SAFETY: as the caller promises.
    messages
        .iter()
        .try_fold(packed, |packed, message| unsafe { copy_all::<PACKS>(heap, &pieces[message.clone()], packed) })
        .map(drop)
}

/// What arrives in a byte that two pieces share would depend on the route, and on the timing.
pub fn check_overlaps(pieces: &[Piece]) -> Result<()> {
    let on = |side| pieces.iter().filter(move |piece| piece.side == side);
    let mut received = Vec::new();
    on(Side::Receive).for_each(|piece| piece.shape.each_run(piece.origin, |run| received.push((run, piece))));
    received.sort_by_key(|(run, _)| run.start);
    if let Some([(_, first), (_, second)]) = received.windows(2).find(|pair| pair[0].0.end > pair[1].0.start) {
        let other = if std::ptr::eq(*first, *second) { "itself".into() } else { second.to_string() };
        return Err(Error::Argument(format!(
            "receive pieces overlap: {first} shares bytes with {other}. Receive each byte once."
        )));
    }
    for piece in on(Side::Send) {
        let mut clash = None;
        piece.shape.each_run(piece.origin, |sent| {
            let next = received.get(received.partition_point(|(run, _)| run.end <= sent.start));
            clash = clash.or(next.filter(|(run, _)| run.start < sent.end));
        });
        if let Some((_, other)) = clash {
            return Err(Error::Argument(format!(
                "a send overlaps a receive: {piece} shares bytes with {other}. To pass on what arrives, such as a corner, use \
                 a second exchange after the first."
            )));
        }
    }
    Ok(())
}
