//! The link with an intra-node neighbour, through shared memory.
//!
//! A start packs into one of two buffers in the sender's [`LinkBlock`], and stamps it with the step. The receiver unpacks
//! from there, so its wait needs nothing more of the sender. A wait ends only once the neighbour has started too, and so
//! has finished with the other buffer. That is all the flow control there is.
//!
//! Large contiguous pieces that lie in shared memory on both sides are not packed. They are copied straight across once both
//! PEs have started, by whichever of the two claims these *direct copies* first. With ordinary stores the receiver is quicker at
//! that, and with streaming stores the sender. So the stamp's lowest bit says which stores the sender has chosen, and the slower
//! PE steps in only after a while.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::handshake::PeerParameters;
use super::link::Link;
use super::link_block::LinkBlock;
use super::piece::{Group, Piece, PieceSide, as_contiguous, bytes_of, pack, unpack};
use super::store_samples::StoreSamples;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::on_host::host_buffer;
use crate::team::{Team, TeamBlock};
use crate::transport::store_tuner::Stores;
use crate::transport::{copy, word_at};

/// The smallest direct copy. For less, packing and unpacking are quicker than one copy and a second trip between the cores.
pub const LEAST_DIRECT_BYTES: usize = 8 << 10;

/// A PE waits this many polls before it takes over direct copies that its neighbour would do faster.
const POLLS_BEFORE_HELPING: u32 = 16;

struct DirectCopy {
    to: usize,
    from: usize,
    bytes: usize,
}

/// One direction of the link.
struct Lane {
    /// Whether this PE is the lane's sender or its receiver.
    side: PieceSide,
    /// The address of the sender's block, and its layout.
    block_address: usize,
    block: LinkBlock,
    /// The addresses of the stamp and of the packed data, in even and in odd steps.
    stamps: [usize; 2],
    data: [usize; 2],
    packed: Vec<Group>,
    direct_copies: Vec<DirectCopy>,
    direct_bytes: usize,
    /// Whether the sender has chosen streaming stores for the direct copies of this step.
    is_streamed: bool,
}

impl Lane {
    fn new(side: PieceSide, team: &Team, staging: &TeamBlock, parameters: &PeerParameters, groups: &[Group]) -> Self {
        let (sender, endpoint) = match side {
            PieceSide::Send => (team.members.my_pe, parameters.our_endpoint),
            PieceSide::Receive => (parameters.peer, parameters.their_endpoint),
        };
        let block_address = staging.direct_address(sender).expect("the neighbour is intra-node") + endpoint as usize;
        let in_window = |pe, offset| {
            let address =
                team.context.data_window.and_then(|window| window.direct_address(team.members.rank_of(pe), offset));
            address.expect("a group has offsets only where both PEs share the window")
        };
        let mut packed = Vec::new();
        let mut direct_copies = Vec::new();
        for (summary, group) in parameters.groups.iter().zip(groups).filter(|(summary, _)| summary.side == side) {
            let Some((our_offset, their_offset)) = summary.direct_offsets() else {
                packed.push(group.clone());
                continue;
            };
            let here = in_window(team.members.my_pe, our_offset);
            let there = in_window(parameters.peer, their_offset);
            direct_copies.push(match side {
                PieceSide::Send => DirectCopy { to: there, from: here, bytes: summary.bytes },
                PieceSide::Receive => DirectCopy { to: here, from: there, bytes: summary.bytes },
            });
        }
        let block = LinkBlock::of(parameters, side);
        Self {
            side,
            block_address,
            block,
            stamps: [0, 1].map(|step| block_address + block.stamp(step)),
            data: [0, 1].map(|step| block_address + block.data(step)),
            packed,
            direct_copies,
            direct_bytes: parameters.bytes_where(side, |group| group.direct_offsets().is_some()),
            is_streamed: false,
        }
    }

    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the sender's block is mapped here, and lives as long as the link.
        unsafe { word_at(self.block_address + offset) }
    }

    #[inline]
    fn stamp(&self, step: u64) -> &AtomicU64 {
        // SAFETY: the sender's block is mapped here, and lives as long as the link.
        unsafe { word_at(self.stamps[step as usize % 2]) }
    }

    /// Packs to `packed` by streaming stores. Those need a contiguous source, so other groups are first packed into `scratch`.
    ///
    /// # Safety
    /// As for [`pack`], and `scratch` is from [`StagedLink::scratch_for`].
    unsafe fn pack_streaming(&self, pieces: &[Piece], scratch: &mut [u8], mut packed: usize) {
        let scratch = scratch.as_mut_ptr() as usize;
        for group in &self.packed {
            let source = as_contiguous(&pieces[group.clone()]).unwrap_or_else(|| {
                // SAFETY: as the caller promises.
                unsafe { pack(pieces, std::slice::from_ref(group), scratch) };
                scratch..scratch + bytes_of(&pieces[group.clone()])
            });
            // SAFETY: as the caller promises.
            unsafe { copy::stream(packed, source.start, source.len()) };
            packed += source.len();
        }
    }

    /// Says whether the direct copies of `step` are complete. If nobody has claimed them, this PE makes them, provided that it
    /// is the quicker at that or `helps` the neighbour.
    ///
    /// # Safety
    /// Both PEs have started that step.
    #[inline]
    unsafe fn poll_direct_copies(&self, step: u64, helps: bool) -> bool {
        if self.direct_copies.is_empty() {
            return true;
        }
        let is_sender = self.side == PieceSide::Send;
        let is_quicker = self.is_streamed == is_sender;
        let claimed = self.control_word(LinkBlock::CLAIMED);
        if (is_quicker || helps)
            && claimed.load(Relaxed) < step
            && claimed.compare_exchange(step - 1, step, Acquire, Relaxed).is_ok()
        {
            let copy = if self.is_streamed && is_sender { copy::stream } else { copy::copy };
            for &DirectCopy { to, from, bytes } in &self.direct_copies {
                // SAFETY: neither PE's wait ends, and gives the pieces back to its program, before the store below.
                unsafe { copy(to, from, bytes) };
            }
            self.control_word(LinkBlock::DONE).store(step, Release);
            return true;
        }
        self.control_word(LinkBlock::DONE).load(Acquire) >= step
    }
}

pub struct StagedLink {
    peer: Pe,
    outgoing: Lane,
    incoming: Lane,
    scratch: Box<[u8]>,
    samples: Option<StoreSamples>,
    /// The last step whose packed data has been unpacked.
    unpacked_step: u64,
    /// The polls of this step since the neighbour started it.
    polls: u32,
}

impl StagedLink {
    /// Allocates the memory in which sends are packed before they are streamed.
    pub fn scratch_for(pieces: &[Piece], groups: &[Group]) -> Result<Box<[u8]>> {
        let groups = groups.iter().map(|group| &pieces[group.clone()]);
        let strided_sends = groups.filter(|group| group[0].side == PieceSide::Send && as_contiguous(group).is_none());
        host_buffer(bytes_of(strided_sends.flatten()))
    }

    /// `staging` must outlive the link. `groups` correspond to those of `parameters`.
    pub fn new(
        team: &Team,
        staging: &TeamBlock,
        parameters: &PeerParameters,
        groups: &[Group],
        scratch: Box<[u8]>,
    ) -> Self {
        let outgoing = Lane::new(PieceSide::Send, team, staging, parameters, groups);
        let incoming = Lane::new(PieceSide::Receive, team, staging, parameters, groups);
        let samples_of = |lane: &Lane| lane.block_address + lane.block.samples();
        let bytes = parameters.larger_side_bytes();
        let samples = StoreSamples::are_needed(bytes)
            .then(|| StoreSamples::new(samples_of(&outgoing), samples_of(&incoming), bytes));
        Self { peer: parameters.peer, outgoing, incoming, scratch, samples, unpacked_step: 0, polls: 0 }
    }

    /// Whether `bytes` of this PE's sends are to be written by streaming stores.
    #[inline]
    fn streams(&self, bytes: usize) -> bool {
        self.samples.as_ref().is_some_and(|samples| samples.tuner.stores_for(bytes) == Stores::Streaming)
    }
}

impl Link for StagedLink {
    fn peer(&self) -> Pe {
        self.peer
    }

    #[inline]
    unsafe fn start(&mut self, pieces: &[Piece], step: u64) -> Result<()> {
        // The neighbour has started the step before this one, and so is done with this buffer.
        let data = self.outgoing.data[step as usize % 2];
        let packed_bytes = self.outgoing.block.packed_bytes;
        if self.streams(packed_bytes) {
            // SAFETY: the caller vouches for the pieces, and the buffer is free.
            unsafe { self.outgoing.pack_streaming(pieces, &mut self.scratch, data) };
        } else {
            // SAFETY: the buffer is free.
            unsafe { copy::own_cache_lines(data, packed_bytes) };
            // SAFETY: the caller vouches for the pieces, and the buffer is free.
            unsafe { pack(pieces, &self.outgoing.packed, data) };
        }
        self.outgoing.is_streamed = self.streams(self.outgoing.direct_bytes);
        self.polls = 0;
        if let Some(samples) = &mut self.samples {
            samples.write(step);
        }
        self.outgoing.stamp(step).store(step << 1 | u64::from(self.outgoing.is_streamed), Release);
        Ok(())
    }

    #[inline]
    unsafe fn poll(&mut self, pieces: &[Piece], step: u64) -> Result<bool> {
        if self.unpacked_step < step {
            let stamp = self.incoming.stamp(step).load(Acquire);
            if stamp >> 1 != step {
                return Ok(false);
            }
            self.incoming.is_streamed = stamp & 1 == 1;
            // SAFETY: the caller vouches for the pieces, and the stamp says that the buffer holds this step's data.
            unsafe { unpack(pieces, &self.incoming.packed, self.incoming.data[step as usize % 2]) };
            if let Some(samples) = &mut self.samples {
                samples.read(step);
            }
            self.unpacked_step = step;
        }
        self.polls = self.polls.wrapping_add(1);
        let helps = self.polls.is_multiple_of(POLLS_BEFORE_HELPING);
        // SAFETY: the neighbour's stamp has come, so both PEs have started.
        let is_sent = unsafe { self.outgoing.poll_direct_copies(step, helps) };
        // SAFETY: as for the other lane.
        let is_received = unsafe { self.incoming.poll_direct_copies(step, helps) };
        Ok(is_sent && is_received)
    }
}
