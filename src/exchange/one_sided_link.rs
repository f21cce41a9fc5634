//! The link with an inter-node neighbour, for a transport that has no point-to-point messages.
//!
//! A start packs into one of the sender's two buffers, and posts its stamp to the neighbour's [`LinkBlock`]. Once the receiver sees
//! that, it gets the buffer, and unpacks it. The flow control is that of a staged link: a wait ends only once the neighbour has
//! started too, and so has finished with the other buffer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use bytemuck::Zeroable;

use super::lane_layout::LaneLayout;
use super::link::Link;
use super::link_block::{BufferRelocation, LinkBlock, Stamp};
use super::link_buffers::{PeerBuffers, SendBuffers};
use super::step::Step;
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::on_host::host_buffer;
use crate::team::{Team, TeamBlock};
use crate::transport::{Completion, Direction, Rows, Segment, Transfer};

pub struct OneSidedLink {
    peer: Pe,
    /// The neighbour's number in the window.
    rank: Pe,
    window: &'static Segment,
    /// The offsets of this PE's block and of the neighbour's.
    our_block: Offset,
    their_block: Offset,
    outgoing: LaneLayout,
    incoming: LaneLayout,
    buffers: SendBuffers,
    peer_buffers: PeerBuffers,
    /// The target of the get.
    received: Box<[u8]>,
    /// The number of this step, and of its arrays.
    step: u64,
    arrays: usize,
    /// The neighbour's number of arrays, once its stamp has come and any move has been followed.
    their_arrays: Option<usize>,
    is_fetched: bool,
}

impl OneSidedLink {
    /// `staging` is in a window, and must outlive the link. `endpoints` are the offsets of the two PEs' blocks in it.
    pub fn new(
        team: &Arc<Team>,
        peer: Pe,
        [outgoing, incoming]: [LaneLayout; 2],
        staging: &TeamBlock,
        endpoints: [usize; 2],
    ) -> Result<Self> {
        let (window, ours) = staging.in_window(team.members.my_pe);
        let (_, theirs) = staging.in_window(peer);
        let our_block = ours.offset + endpoints[0];
        let their_block = theirs.offset + endpoints[1];
        Ok(Self {
            peer,
            rank: theirs.rank,
            window,
            our_block,
            their_block,
            buffers: SendBuffers::new(team.clone(), peer, window.own_address(our_block), outgoing.block),
            peer_buffers: PeerBuffers::new(team.clone(), peer, their_block.get(), incoming.block),
            received: host_buffer(incoming.packed_bytes)?,
            outgoing,
            incoming,
            step: 0,
            arrays: 0,
            their_arrays: None,
            is_fetched: false,
        })
    }

    /// Fetches the neighbour's data, once its stamp has come. The result is as for [`Link::poll`].
    pub fn advance(&mut self) -> Result<Option<usize>> {
        if self.their_arrays.is_none() {
            let word = self.window.word(self.our_block + LinkBlock::notice(self.step)).load(Acquire);
            let Some(stamp) = Stamp::of_step(self.step, word) else { return Ok(None) };
            if stamp.has(Stamp::IS_RELOCATED) {
                let mut notice = [BufferRelocation::zeroed()];
                let offset = self.their_block + self.incoming.block.move_of(self.step);
                self.window.fetch_words(self.rank, offset, bytemuck::cast_slice_mut(&mut notice))?;
                self.peer_buffers.follow(notice[0])?;
            }
            self.their_arrays = Some(stamp.arrays.into());
        }
        if !self.is_fetched && self.their_arrays == Some(self.arrays) {
            let get = Transfer {
                direction: Direction::Get,
                pe: self.rank,
                offset: Offset::new(self.peer_buffers.pair.data(self.step)),
                local: self.received.as_mut_ptr() as usize,
                rows: Rows::one(self.incoming.packed_bytes * self.arrays),
                completion: Completion::Blocking,
            };
            // SAFETY: the neighbour's buffer and this PE's both have room for so many arrays.
            unsafe { self.window.transfer(get) }?;
            self.is_fetched = true;
        }
        Ok(self.their_arrays)
    }
}

impl Link for OneSidedLink {
    fn peer(&self) -> Pe {
        self.peer
    }

    fn reserve(&mut self, arrays: usize) -> Result<()> {
        let bytes = self.incoming.packed_bytes.saturating_mul(arrays);
        if bytes > self.received.len() {
            self.received = host_buffer(bytes)?;
        }
        self.buffers.reserve(arrays)
    }

    unsafe fn start(&mut self, step: &Step) -> Result<()> {
        self.step = step.number;
        self.arrays = step.arrays.len();
        self.their_arrays = None;
        self.is_fetched = false;
        let stamp = Stamp::new(self.step, self.arrays).with(Stamp::IS_RELOCATED, self.buffers.begin_step(self.step));
        // SAFETY: the caller vouches for the pieces. The neighbour has started the step before, and so is done with this buffer.
        unsafe { step.pack(&self.outgoing.packed, self.buffers.pair.data(self.step)) };
        self.window.post(self.rank, self.their_block + LinkBlock::notice(self.step), &[stamp.to_word()])
    }

    unsafe fn poll(&mut self, _: &Step) -> Result<Option<usize>> {
        self.advance()
    }

    unsafe fn unpack(&mut self, step: &Step) {
        // SAFETY: the caller vouches for the pieces, and the poll has fetched their packed data.
        unsafe { step.unpack(&self.incoming.packed, self.received.as_ptr() as usize) };
    }
}
