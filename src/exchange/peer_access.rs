//! Links between two GPUs of a node that reach each other's memory.
//!
//! The sender's kernel packs into one of two buffers in its GPU's heap, and the receiver's kernel reads from there. The
//! link in host memory stays, with no data, and its stamps tell each side when it may.

use std::ops::Range;

use super::handshake::Side;
use super::packer::Layout;
use super::piece::{Piece, bytes_of, one_gpu};
use crate::base::address::Offset;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report::{self, Topic};
use crate::team::Team;
use crate::transport::Segment;

/// So that the kernels can use their widest loads.
const ALIGNMENT: usize = 256;

pub struct PeerAccess {
    pub peer: Pe,
    ordinal: u32,
    window: &'static Segment,
    /// For each side, as a range of the exchange's pieces.
    pieces: [Range<usize>; 2],
    /// For each side, from its first buffer to its second.
    strides: [usize; 2],
    /// For each side, where its buffers start in the sender's block.
    pub places: [usize; 2],
}

impl PeerAccess {
    /// One for the neighbour whose pieces are `range` of all, if they are on the heap's GPU. The neighbour has yet to agree.
    pub fn offer(team: &Team, pieces: &[Piece], range: Range<usize>) -> Option<Self> {
        let ordinal = one_gpu(&pieces[range.clone()])?;
        let middle = range.start + pieces[range.clone()].partition_point(|piece| piece.side == Side::Send);
        let (peer, sides) = (pieces[range.start].pe, [range.start..middle, middle..range.end]);
        let strides = sides.clone().map(|side| bytes_of(&pieces[side]).min(usize::MAX / 4).next_multiple_of(ALIGNMENT));
        Some(Self {
            peer,
            ordinal,
            window: team.staging_memory().gpu_window(ordinal)?,
            pieces: sides,
            strides,
            places: [0; 2],
        })
    }

    /// To be asked once the neighbour is known to have a window.
    pub fn is_possible(&self) -> bool {
        let warn =
            |error: &Error| report::warn_once(Topic::PeerGpu, format_args!("exchanges go through the host: {error}"));
        self.window
            .window()
            .map_peer(self.peer, Offset::ZERO.spanning(1))
            .inspect_err(warn)
            .is_ok_and(|base| base.is_some())
    }

    /// What it needs of this PE's block.
    pub fn bytes(&self) -> usize {
        2 * self.strides[Side::Send as usize]
    }

    /// `block` is the offset of the blocks, which both PEs have put memory behind.
    pub fn lay_out(&self, team: &Team, pieces: &[Piece], block: Offset, layout: &mut Layout) -> Result<()> {
        for (side, owner) in [team.members.my_pe, self.peer].into_iter().enumerate() {
            let (start, stride) = (block + self.places[side], self.strides[side]);
            let base = self.window.window().map_peer(owner, start..start + 2 * stride)?;
            let first = base.ok_or_else(|| Error::Library(format!("the GPU of {owner} is out of reach.")))? + start;
            layout.place(self.ordinal, &pieces[self.pieces[side].clone()], [first, first + stride]);
        }
        Ok(())
    }
}
