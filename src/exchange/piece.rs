//! Pieces: shapes at checked addresses, and how the CPU packs and unpacks them.

use std::ops::Range;

use super::shape::Shape;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device;
use crate::lookup::Region;
use crate::transport::copy::copy;

/// Whether a piece is sent or received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PieceSide {
    Send,
    Receive,
}

/// A part of an array that is sent to `pe`, or received from it, in every step.
pub struct Piece {
    pub side: PieceSide,
    pub pe: Pe,
    pub tag: i32,
    pub shape: Shape,
    /// The address from which the shape's offsets count.
    pub origin: usize,
    /// The ordinal of the GPU that it is on.
    pub gpu: Option<u32>,
    /// Where the CPU finds all of its bytes contiguous, if it does. For a piece on a GPU, that is its packed copy on the host.
    pub contiguous_at: Option<usize>,
}

/// The pieces that have one PE, one side and one tag, as indices into the exchange's sorted pieces. A group is what the commit
/// matches with the neighbour, and it is never empty.
pub type Group = Range<usize>;

impl Piece {
    /// `region` is the memory of the shape's extent.
    pub fn new(side: PieceSide, pe: Pe, tag: i32, shape: Shape, region: Region) -> Result<Self> {
        let origin = region.address().wrapping_add_signed(shape.extent().start.wrapping_neg());
        let gpu = region.is_on_gpu().then(|| device::ordinal_of(region.address())).transpose()?;
        let contiguous_at = (shape.is_contiguous() && gpu.is_none()).then_some(region.address());
        Ok(Self { side, pe, tag, shape, origin, gpu, contiguous_at })
    }
}

impl std::fmt::Display for Piece {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let way = if self.side == PieceSide::Send { "send to" } else { "receive from" };
        write!(f, "the {way} {} with tag {}", self.pe, self.tag)
    }
}

/// The GPU that holds all of `pieces`, if one does.
pub fn common_gpu<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Option<u32> {
    let mut pieces = pieces.into_iter();
    let ordinal = pieces.next()?.gpu?;
    pieces.all(|piece| piece.gpu == Some(ordinal)).then_some(ordinal)
}

/// The size of `pieces` when packed. It saturates, so that an absurd size fails as an allocation.
pub fn bytes_of<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> usize {
    pieces.into_iter().map(|piece| piece.shape.bytes()).fold(0, usize::saturating_add)
}

/// The pieces of all of `groups`.
pub fn pieces_in<'a>(pieces: &'a [Piece], groups: &'a [Group]) -> impl Iterator<Item = &'a Piece> {
    groups.iter().flat_map(|group| &pieces[group.clone()])
}

/// The addresses of `pieces`, if they need no packing: there is only one, and it is contiguous.
pub fn as_contiguous(pieces: &[Piece]) -> Option<Range<usize>> {
    let [Piece { contiguous_at: Some(start), shape, .. }] = pieces else { return None };
    Some(*start..start + shape.bytes())
}

/// Packs the pieces of `groups` side by side, from the address `packed` on.
///
/// # Safety
/// The pieces' buffers are live, those on a GPU have been placed on the host, and the memory at `packed` is large enough.
#[inline]
pub unsafe fn pack(pieces: &[Piece], groups: &[Group], packed: usize) {
    // SAFETY: as the caller promises.
    unsafe { copy_groups::<true>(pieces, groups, packed) }
}

/// The reverse of [`pack`].
///
/// # Safety
/// As for [`pack`].
#[inline]
pub unsafe fn unpack(pieces: &[Piece], groups: &[Group], packed: usize) {
    // SAFETY: as the caller promises.
    unsafe { copy_groups::<false>(pieces, groups, packed) }
}

#[inline]
unsafe fn copy_groups<const PACKS: bool>(pieces: &[Piece], groups: &[Group], mut packed: usize) {
    for group in groups {
        for Piece { shape, origin, contiguous_at, .. } in &pieces[group.clone()] {
            // SAFETY: as the callers promise.
            unsafe {
                match *contiguous_at {
                    Some(start) if PACKS => copy(packed, start, shape.bytes()),
                    Some(start) => copy(start, packed, shape.bytes()),
                    None => shape.copy::<PACKS>(*origin, packed),
                }
            }
            packed += shape.bytes();
        }
    }
}
