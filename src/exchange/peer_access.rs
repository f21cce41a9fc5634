//! Exchanges between two GPUs of a node that can access each other's memory.
//!
//! The sender's kernel packs into one of two buffers in its GPU's staging memory, and the receiver's kernel unpacks from there.
//! The staged link between the two PEs carries no data. Its stamps tell each PE when a buffer is full, and when it is free.

use std::ops::Range;

use super::gpu_layout::GpuLayout;
use super::piece::{Piece, PieceSide, bytes_of, common_gpu};
use crate::base::address::Offset;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report::{self, Topic};
use crate::team::Team;
use crate::transport::Segment;

/// The alignment of a buffer, which lets the kernels use their widest loads.
const ALIGNMENT: usize = 256;

/// The two buffers of one direction, which lie side by side in the sender's staging memory.
pub struct BufferPair {
    sender: Pe,
    /// The indices of this PE's pieces that are packed there.
    pub pieces: Range<usize>,
    bytes_each: usize,
    /// Where the first buffer starts in the sender's staging memory. The commit sets it.
    pub start: usize,
}

impl BufferPair {
    pub fn bytes(&self) -> usize {
        2 * self.bytes_each
    }
}

/// The buffers for one neighbour.
pub struct PeerAccess {
    ordinal: u32,
    window: &'static Segment,
    pub outgoing: BufferPair,
    pub incoming: BufferPair,
}

impl PeerAccess {
    /// Proposes peer access for the neighbour whose pieces have `indices`, if they are all on the GPU that has the heap's window.
    /// The neighbour has yet to agree.
    pub fn offer(team: &Team, pieces: &[Piece], indices: Range<usize>) -> Option<Self> {
        let with_peer = &pieces[indices.clone()];
        let ordinal = common_gpu(with_peer)?;
        let first_receive = indices.start + with_peer.partition_point(|piece| piece.side == PieceSide::Send);
        let buffers = |sender, indices: Range<usize>| BufferPair {
            sender,
            bytes_each: bytes_of(&pieces[indices.clone()]).min(usize::MAX / 4).next_multiple_of(ALIGNMENT),
            pieces: indices,
            start: 0,
        };
        Some(Self {
            ordinal,
            window: team.staging_memory().gpu_window(ordinal)?,
            outgoing: buffers(team.members.my_pe, indices.start..first_receive),
            incoming: buffers(with_peer[0].pe, first_receive..indices.end),
        })
    }

    /// Whether this PE can map the neighbour's GPU memory. Ask only once the neighbour is known to have a window.
    pub fn is_possible(&self) -> bool {
        match self.window.window().map_peer(self.incoming.sender, Offset::ZERO.spanning(1)) {
            Ok(base) => base.is_some(),
            Err(error) => {
                report::warn_once(Topic::PeerGpu, format_args!("exchanges go through the host: {error}"));
                false
            }
        }
    }

    /// Maps the buffers, and places the pieces in them. `staging` is the offset of both PEs' staging memory on their GPUs.
    pub fn place(&self, pieces: &[Piece], staging: Offset, layout: &mut GpuLayout) -> Result<()> {
        for buffers in [&self.outgoing, &self.incoming] {
            let start = staging + buffers.start;
            let base = self.window.window().map_peer(buffers.sender, start..start + buffers.bytes())?;
            let base =
                base.ok_or_else(|| Error::Library(format!("the GPU memory of {} can't be mapped.", buffers.sender)))?;
            let first = base + start;
            layout.place(self.ordinal, pieces, buffers.pieces.clone(), [first, first + buffers.bytes_each]);
        }
        Ok(())
    }
}
