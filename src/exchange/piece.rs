//! Pieces: shapes at checked addresses.

use std::ops::Range;

use super::handshake::Side;
use super::shape::Shape;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device;
use crate::lookup::Region;
use crate::transport::copy::copy;

pub struct Piece {
    pub side: Side,
    pub pe: Pe,
    pub tag: i32,
    pub shape: Shape,
    pub origin: usize,
    /// The ordinal of the GPU that it is on.
    pub gpu: Option<u32>,
    /// Where the CPU finds all its bytes in a row, if it does. For a piece on a GPU that is a copy, which the commit chooses.
    pub in_a_row: Option<usize>,
}

impl Piece {
    /// `region` is the shape's reach.
    pub fn new((side, pe, tag): (Side, Pe, i32), shape: Shape, region: Region) -> Result<Self> {
        let origin = region.address().wrapping_add_signed(shape.extent().start.wrapping_neg());
        let gpu = region.is_on_gpu().then(|| device::ordinal_of(region.address())).transpose()?;
        let in_a_row = (shape.is_contiguous() && gpu.is_none()).then_some(region.address());
        Ok(Self { side, pe, tag, shape, origin, gpu, in_a_row })
    }
}

/// The GPU that holds all of `pieces`, if one does.
pub fn one_gpu<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Option<u32> {
    pieces.into_iter().map(|piece| piece.gpu).reduce(|one, next| one.filter(|_| one == next))?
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
/// The pieces' buffers are live, those on a GPU have their copies, and the CPU can use as many bytes at `packed`.
#[inline]
pub unsafe fn copy_all<const PACKS: bool>(pieces: &[Piece], mut packed: usize) -> usize {
    for Piece { shape, origin, in_a_row, .. } in pieces {
        // SAFETY: as the caller promises.
        unsafe {
            match *in_a_row {
                Some(start) if PACKS => copy(packed, start, shape.bytes()),
                Some(start) => copy(start, packed, shape.bytes()),
                None => shape.copy::<PACKS>(*origin, packed),
            }
        }
        packed += shape.bytes();
    }
    packed
}

/// [`copy_all`] for each of `messages`, which are ranges of `pieces`, one after the other.
///
/// # Safety
/// As for that function.
#[inline]
pub unsafe fn copy_messages<const PACKS: bool>(pieces: &[Piece], messages: &[Range<usize>], mut packed: usize) {
    for message in messages {
        // SAFETY: as the caller promises.
        packed = unsafe { copy_all::<PACKS>(&pieces[message.clone()], packed) };
    }
}
