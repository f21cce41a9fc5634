//! Pieces: shapes at checked addresses, or at offsets in whichever arrays a start names.

use std::ops::Range;

use super::packed_offset::PackedOffset;
use super::shape::Shape;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device::Device;
use crate::lookup::Region;

/// Whether a piece is sent or received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PieceSide {
    Send,
    Receive,
}

/// A part of an array that is sent to `pe`, or received from it, in every step.
#[derive(Clone)]
pub struct Piece {
    pub side: PieceSide,
    pub pe: Pe,
    pub tag: i32,
    pub shape: Shape,
    /// The address from which the shape's offsets count. In an exchange with a base, it is an offset from that, which may wrap.
    pub origin: usize,
    /// The device that it is on, unless the CPU can access it. In an exchange with a base it is unset, as each start's arrays have their own.
    pub device: Option<Device>,
    /// Where its packed copy is, if it is on a device.
    pub packed: PackedOffset,
}

/// The pieces that have one PE, one side and one tag, as indices into the exchange's sorted pieces. A group is what the commit
/// matches with the neighbour, and it is never empty.
pub type PieceGroup = Range<usize>;

/// Where the extent of a new piece lies.
pub enum PieceMemory {
    /// In this region.
    Fixed(Region),
    /// Around an origin that is at this offset from the exchange's base.
    AtOffset(isize),
}

impl PieceSide {
    pub fn opposite(self) -> Self {
        if self == Self::Send { Self::Receive } else { Self::Send }
    }
}

impl Piece {
    /// The address of its lowest byte, or in an exchange with a base, that byte's offset. It may wrap.
    #[inline(always)]
    pub fn lowest_byte(&self) -> usize {
        self.origin.wrapping_add_signed(self.shape.extent().start)
    }

    /// A number that has the low bits of each of its addresses and distances.
    pub fn alignment_bits(&self) -> usize {
        self.shape.alignment_bits() | self.origin
    }

    pub fn new(side: PieceSide, pe: Pe, tag: i32, shape: Shape, memory: PieceMemory) -> Result<Self> {
        let (origin, device) = match memory {
            PieceMemory::Fixed(region) => {
                (region.address().wrapping_add_signed(shape.extent().start.wrapping_neg()), region.device()?)
            }
            PieceMemory::AtOffset(offset) => (offset as usize, None),
        };
        Ok(Self { side, pe, tag, shape, origin, device, packed: PackedOffset::default() })
    }

    /// The ordinal of the GPU that it is on, if symmap's own kernels pack it.
    pub fn gpu(&self) -> Option<u32> {
        self.device?.gpu()
    }
}

impl std::fmt::Display for Piece {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let way = if self.side == PieceSide::Send { "send to" } else { "receive from" };
        write!(f, "the {way} {} with tag {}", self.pe, self.tag)
    }
}

/// The device that holds all of `pieces`, if one does.
pub fn common_device<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Option<Device> {
    let mut pieces = pieces.into_iter();
    let device = pieces.next()?.device?;
    pieces.all(|piece| piece.device == Some(device)).then_some(device)
}

/// The size of `pieces` when packed. It saturates, so that an absurd size fails as an allocation.
pub fn bytes_of<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> usize {
    pieces.into_iter().map(|piece| piece.shape.bytes()).fold(0, usize::saturating_add)
}

/// The pieces of all of `groups`.
pub fn pieces_in<'a>(pieces: &'a [Piece], groups: &'a [PieceGroup]) -> impl Iterator<Item = &'a Piece> {
    groups.iter().flat_map(|group| &pieces[group.clone()])
}

/// The piece of a group that has only one.
pub fn only_piece<'a>(pieces: &'a [Piece], group: &PieceGroup) -> Option<&'a Piece> {
    (group.len() == 1).then(|| &pieces[group.start])
}

/// Splits `indices` into runs of pieces that have the same `key`.
pub fn split_by<K: PartialEq>(pieces: &[Piece], indices: Range<usize>, key: impl Fn(&Piece) -> K) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let mut start = indices.start;
    for run in pieces[indices].chunk_by(|a, b| key(a) == key(b)) {
        runs.push(start..start + run.len());
        start += run.len();
    }
    runs
}
