//! The link with an inter-node neighbour, for a transport that has no point-to-point messages.
//!
//! A start packs into one of two buffers in the sender's [`LinkBlock`], and posts the step's number to the neighbour's block.
//! Once the receiver sees that number, it gets the buffer and unpacks it. The flow control is that of a staged link: a wait
//! ends only once the neighbour has started too, and so has finished with the other buffer.

use std::sync::atomic::Ordering::Acquire;

use super::handshake::PeerParameters;
use super::link::Link;
use super::link_block::LinkBlock;
use super::piece::{Group, Piece, PieceSide, bytes_of, pack, pieces_in, unpack};
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::on_host::host_buffer;
use crate::team::{Team, TeamBlock};
use crate::transport::{Completion, Direction, Rows, Segment, Transfer, copy};

/// One direction of the link.
struct OneSidedLane {
    /// The offset of the sender's block in the window, and its layout.
    block_offset: Offset,
    block: LinkBlock,
    groups: Vec<Group>,
}

pub struct OneSidedLink {
    peer: Pe,
    /// The neighbour's number in the window.
    rank: Pe,
    window: &'static Segment,
    outgoing: OneSidedLane,
    incoming: OneSidedLane,
    /// The target of the get.
    scratch: Box<[u8]>,
}

impl OneSidedLink {
    /// Allocates the memory that the neighbour's packed data is fetched to.
    pub fn scratch_for(pieces: &[Piece], groups: &[Group]) -> Result<Box<[u8]>> {
        host_buffer(bytes_of(pieces_in(pieces, groups).filter(|piece| piece.side == PieceSide::Receive)))
    }

    /// `staging` is in a window, and must outlive the link. `groups` correspond to those of `parameters`.
    pub fn new(
        team: &Team,
        staging: &TeamBlock,
        parameters: &PeerParameters,
        groups: &[Group],
        scratch: Box<[u8]>,
    ) -> Self {
        let (sends, receives) =
            groups.split_at(parameters.groups.partition_point(|group| group.side == PieceSide::Send));
        let (window, ours) = staging.in_window(team.members.my_pe);
        let (_, theirs) = staging.in_window(parameters.peer);
        let lane = |side, block_offset, groups: &[Group]| OneSidedLane {
            block_offset,
            block: LinkBlock::of(parameters, side),
            groups: groups.to_vec(),
        };
        Self {
            peer: parameters.peer,
            rank: theirs.rank,
            window,
            outgoing: lane(PieceSide::Send, ours.offset + parameters.our_endpoint as usize, sends),
            incoming: lane(PieceSide::Receive, theirs.offset + parameters.their_endpoint as usize, receives),
            scratch,
        }
    }
}

impl Link for OneSidedLink {
    fn peer(&self) -> Pe {
        self.peer
    }

    unsafe fn start(&mut self, pieces: &[Piece], step: u64) -> Result<()> {
        let OneSidedLane { block_offset, block, groups } = &self.outgoing;
        let data = self.window.own_address(*block_offset + block.data(step));
        // SAFETY: the neighbour has started the step before this one, and so is done with this buffer.
        unsafe { copy::own_cache_lines(data, block.packed_bytes) };
        // SAFETY: the caller vouches for the pieces, and the buffer is free.
        unsafe { pack(pieces, groups, data) };
        self.window.post(self.rank, self.incoming.block_offset + LinkBlock::notice(step), &[step])
    }

    unsafe fn poll(&mut self, pieces: &[Piece], step: u64) -> Result<bool> {
        if self.window.word(self.outgoing.block_offset + LinkBlock::notice(step)).load(Acquire) < step {
            return Ok(false);
        }
        let get = Transfer {
            direction: Direction::Get,
            pe: self.rank,
            offset: self.incoming.block_offset + self.incoming.block.data(step),
            local: self.scratch.as_mut_ptr() as usize,
            rows: Rows::one(self.scratch.len()),
            completion: Completion::Blocking,
        };
        // SAFETY: the neighbour's buffer is as long as the scratch memory.
        unsafe { self.window.transfer(get) }?;
        // SAFETY: the caller vouches for the pieces, and the scratch memory holds their packed data.
        unsafe { unpack(pieces, &self.incoming.groups, get.local) };
        Ok(true)
    }
}
