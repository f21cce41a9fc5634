//! Where a packer keeps the packed copies of pieces that are on a device.
//!
//! A packer's buffer has a *lane* for each neighbour and side. A lane has a *slot* for each array, and a slot has the pieces in
//! their order. So a lane is just what a message holds. The lanes of the sends come first, then those of the receives, so that each
//! side crosses to or from the host in one copy. Last is the one lane of what a PE sends to itself, which is unpacked from where
//! it was packed.

use std::ops::Range;

use super::packed_offset::PackedOffset;
use super::piece::{Piece, PieceSide};
use crate::base::ids::Pe;
use crate::device::Device;

/// The alignment of a lane, which lets a GPU's kernels use their widest loads.
const LANE_ALIGNMENT: usize = 16;

/// An absurd size is capped at this, and still fails as an allocation.
const MOST_BYTES: usize = usize::MAX / 4;

/// The parts of a buffer whose lanes have one slot.
#[derive(Clone, Default)]
pub struct PackedLayout {
    pub sends: Range<usize>,
    pub receives: Range<usize>,
    pub bytes: usize,
}

impl PackedLayout {
    /// Gives each of `pieces` its place. They are in the order of PE and side. `me` is given if they include all that this PE sends to itself.
    pub fn new<'a>(pieces: impl IntoIterator<Item = &'a mut Piece>, me: Option<Pe>) -> Self {
        let mut pieces: Vec<_> = pieces.into_iter().collect();
        let mut counts = [0; 2];
        for piece in &mut pieces {
            piece.packed = PackedOffset { position: counts[piece.side as usize], ..PackedOffset::default() };
            counts[piece.side as usize] += 1;
        }
        pieces.sort_by_key(|piece| (Some(piece.pe) == me, piece.side));
        let mut layout = Self::default();
        for lane in pieces.chunk_by_mut(|one, next| (one.pe, one.side) == (next.pe, next.side)) {
            let is_own = Some(lane[0].pe) == me;
            let start = layout.receives.end;
            let mut slot_bytes = 0usize;
            for piece in lane.iter_mut() {
                piece.packed = PackedOffset { lane: start, offset: slot_bytes, ..piece.packed };
                slot_bytes = slot_bytes.saturating_add(piece.shape.bytes()).min(MOST_BYTES);
            }
            lane.iter_mut().for_each(|piece| piece.packed.slot_bytes = slot_bytes);
            let end = (start + slot_bytes).min(MOST_BYTES).next_multiple_of(LANE_ALIGNMENT);
            layout.bytes = layout.bytes.max(end);
            match lane[0].side {
                _ if is_own => {}
                PieceSide::Send => {
                    layout.sends.end = end;
                    layout.receives = end..end;
                }
                PieceSide::Receive => layout.receives.end = end,
            }
        }
        layout
    }

    /// Lays out those of `pieces` that have addresses of their own on `device`, and gives their indices too.
    pub fn of_fixed_pieces(pieces: &mut [Piece], device: Device, me: Pe) -> (Self, Vec<usize>) {
        let is_there = |piece: &Piece| piece.device == Some(device);
        let indices = (0..pieces.len()).filter(|&index| is_there(&pieces[index])).collect();
        let me = Some(me).filter(|&me| pieces.iter().all(|piece| piece.pe != me || is_there(piece)));
        (Self::new(pieces.iter_mut().filter(|piece| is_there(piece)), me), indices)
    }
}
