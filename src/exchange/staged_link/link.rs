//! The link itself: its start, its polls and its direct copies.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::lane::{Delivery, Lane};
use super::packing::{pack, stream, unpack_groups};
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::exchange::gpu_link::GpuLink;
use crate::exchange::host_view::HostView;
use crate::exchange::lane_layout::{DirectPair, LaneLayout};
use crate::exchange::link::Link;
use crate::exchange::link_block::{BufferRelocation, Stamp};
use crate::exchange::link_buffers::{PeerBuffers, SendBuffers};
use crate::exchange::method_tuner::{Method, Timing};
use crate::exchange::piece::{Piece, pieces_in};
use crate::exchange::step::Step;
use crate::lookup::on_host::host_buffer;
use crate::team::Team;
use crate::transport::store_tuner::{LEAST_UNCACHED_BYTES, Stores};
use crate::transport::{Path, copy, word_at};

/// A receiver waits this many polls before it takes over direct copies that the sender has not claimed.
const POLLS_BEFORE_HELPING: u32 = 32;

pub struct StagedLink {
    peer: Pe,
    pub(super) outgoing: Lane,
    pub(super) incoming: Lane,
    pub(super) buffers: SendBuffers,
    pub(super) peer_buffers: PeerBuffers,
    /// Where the neighbour's window starts in this process, if the link has direct pairs.
    peer_window: usize,
    /// The method that this PE sends by, except in trials.
    chosen: Method,
    /// The stores of this step's sends.
    stores: Stores,
    /// Where a scattered piece is packed before it is streamed.
    scratch: Box<[u8]>,
    /// The last step whose stamp has come from the neighbour.
    arrived_step: u64,
    /// The polls of this step since then.
    polls: u32,
    pub(super) gpu: Option<Box<GpuLink>>,
    /// Whether the driver has refused the page lock that a GPU's part needs. It is not asked again.
    pub(super) cannot_page_lock: bool,
    /// Whether the GPU packs this step's sends where the neighbour finds them, and its stream completes the stamp.
    pub(super) is_stamped_by_gpu: bool,
}

impl StagedLink {
    /// Allocates the memory in which `sends` are packed before they are streamed.
    pub fn scratch_for<'a>(sends: impl Iterator<Item = &'a Piece>) -> Result<Box<[u8]>> {
        let scattered = sends.filter(|piece| !piece.shape.is_contiguous() && piece.device.is_none());
        host_buffer(scattered.map(|piece| piece.shape.bytes()).max().unwrap_or(0))
    }

    /// `blocks` are the addresses of this PE's block and of the neighbour's, which must outlive the link.
    pub fn new(
        team: &Arc<Team>,
        peer: Pe,
        pieces: &[Piece],
        [outgoing, incoming]: [LaneLayout; 2],
        blocks: [usize; 2],
        scratch: Box<[u8]>,
    ) -> Self {
        let optional = &outgoing.pairs[..outgoing.optional.len()];
        let is_direct = !optional.is_empty() && optional.iter().all(|pair| pair.is_contiguous(pieces));
        let stores = if outgoing.bytes >= LEAST_UNCACHED_BYTES { Stores::Streaming } else { Stores::Ordinary };
        let window = team.context.data_window;
        Self {
            peer,
            buffers: SendBuffers::new(team.clone(), peer, blocks[0], outgoing.block),
            peer_buffers: PeerBuffers::new(team.clone(), peer, blocks[1], incoming.block),
            outgoing: Lane::new(outgoing, blocks[0]),
            incoming: Lane::new(incoming, blocks[1]),
            peer_window: window.and_then(|it| it.direct_address(team.members.rank_of(peer), Offset::ZERO)).unwrap_or(0),
            chosen: Method::new(is_direct, stores),
            stores,
            scratch,
            arrived_step: 0,
            polls: 0,
            gpu: None,
            cannot_page_lock: false,
            is_stamped_by_gpu: false,
        }
    }

    /// Writes where this PE's arrays are in the window, and says whether all of them are there.
    fn tell_offsets(&self, step: &Step) -> bool {
        for (index, array) in step.arrays.iter().enumerate() {
            let Some(offset) = array.window_offset else { return false };
            // SAFETY: the buffer has a word for each array, and is free.
            let word = unsafe { word_at(self.buffers.pair.offset_word(step.number, index)) };
            word.store(offset as u64, Relaxed);
        }
        true
    }

    /// Calls `visit` with this PE's place of each of `pairs` in each array, the neighbour's, and their size.
    ///
    /// # Safety
    /// The neighbour has started `step` on as many arrays, all in the window.
    unsafe fn for_each_pair(
        &self,
        step: &Step,
        pairs: &[DirectPair],
        mut visit: impl FnMut(HostView, HostView, usize),
    ) {
        for (index, array) in step.arrays.iter().enumerate() {
            let mut their_base = self.peer_window;
            if self.incoming.layout.block.buffer.has_offsets {
                // SAFETY: as the caller promises.
                let word = unsafe { word_at(self.peer_buffers.pair.offset_word(step.number, index)) };
                their_base = their_base.wrapping_add(word.load(Relaxed) as usize);
            }
            for DirectPair { piece, their_origin, their_shape } in pairs {
                let theirs = HostView::of(their_shape, their_base.wrapping_add(*their_origin));
                visit(array.view_of(&step.pieces[*piece]), theirs, their_shape.bytes());
            }
        }
    }

    /// Makes the direct copies of this PE's sends, unless the receiver has claimed them. Says whether they are done.
    ///
    /// # Safety
    /// Both PEs have started `step`, on as many arrays.
    unsafe fn poll_direct_sends(&mut self, step: &Step) -> bool {
        if self.polls > 0 || !self.outgoing.claim(step.number) {
            return self.outgoing.delivery(step.number).is_some();
        }
        let delivery = if self.incoming.stamp.has(Stamp::IS_IN_WINDOW) { Delivery::InPlace } else { Delivery::Packed };
        let mut scratch = std::mem::take(&mut self.scratch);
        // SAFETY: neither PE's wait ends, and gives the pieces back to its program, before the copies are finished.
        let deliver = || unsafe {
            if delivery == Delivery::Packed {
                let packed = self.outgoing.optional_data(self.buffers.pair.data(step.number), step);
                return pack(step, &self.outgoing.layout.optional, packed, self.stores, &mut scratch);
            }
            self.for_each_pair(step, self.outgoing.direct_pairs(), |ours, theirs, bytes| match self.stores {
                Stores::Ordinary => theirs.copy_from(ours, bytes),
                Stores::Streaming => stream(&mut scratch, theirs, ours, bytes),
            })
        };
        step.packing.time(|| Timing::take(self.outgoing.timing(step), deliver));
        self.outgoing.finish(step.number, delivery);
        self.scratch = scratch;
        true
    }

    /// Makes the direct copies of this PE's receives, if the sender leaves them for long. Says whether they are done.
    ///
    /// # Safety
    /// As for [`poll_direct_sends`](Self::poll_direct_sends).
    unsafe fn poll_direct_receives(&self, step: &Step) -> bool {
        if self.polls != POLLS_BEFORE_HELPING || !self.incoming.claim(step.number) {
            return self.incoming.delivery(step.number).is_some();
        }
        // SAFETY: neither PE's wait ends, and gives the pieces back to its program, before the copies are finished.
        let fetch = || unsafe {
            self.for_each_pair(step, self.incoming.direct_pairs(), |ours, theirs, bytes| ours.copy_from(theirs, bytes))
        };
        step.packing.time(|| Timing::take(self.incoming.timing(step), fetch));
        self.incoming.finish(step.number, Delivery::InPlace);
        true
    }

    /// Reads what has been received, so that a trial counts what the program will pay for that.
    ///
    /// # Safety
    /// As for [`Link::unpack`].
    #[cold]
    unsafe fn touch_receives(&self, step: &Step) {
        let layout = &self.incoming.layout;
        for array in step.arrays {
            for piece in
                pieces_in(step.pieces, &layout.packed).chain(layout.pairs.iter().map(|it| &step.pieces[it.piece]))
            {
                // SAFETY: as the caller promises.
                unsafe { array.view_of(piece).touch(piece.shape.bytes()) };
            }
        }
    }
}

/// The parts of a start.
impl StagedLink {
    /// Moves to the step's buffer, and begins its stamp.
    #[inline(always)]
    pub(super) fn begin_step(&mut self, step: &Step) {
        // The neighbour has started the step before this one, and so is done with this step's buffer.
        let has_moved = self.buffers.begin_step(step.number);
        let is_in_window = !self.outgoing.layout.block.buffer.has_offsets || self.tell_offsets(step);
        self.outgoing.stamp = Stamp::new(step.number, step.arrays.len())
            .with(Stamp::IS_RELOCATED, has_moved)
            .with(Stamp::IS_IN_WINDOW, is_in_window);
        self.polls = 0;
    }

    /// # Safety
    /// As for [`Link::start`], and the step has [begun](Self::begin_step).
    #[inline(always)]
    pub(super) unsafe fn pack_and_stamp(&mut self, step: &Step) {
        let layout = &self.outgoing.layout;
        let method = self.outgoing.trials.method(step.number, &mut self.chosen);
        let is_direct = method.is_direct && self.outgoing.stamp.has(Stamp::IS_IN_WINDOW);
        let data = self.buffers.pair.data(step.number);
        // SAFETY: the caller vouches for the pieces, and the buffer is free.
        Timing::take(
            self.outgoing.timing(step),
            #[inline(always)]
            || unsafe {
                if method.owns_lines_first {
                    copy::own_cache_lines(data, layout.block.buffer.packed_bytes * step.arrays.len());
                }
                pack(step, &layout.packed, data, method.stores, &mut self.scratch);
                if !is_direct && !layout.optional.is_empty() {
                    let packed = self.outgoing.optional_data(data, step);
                    pack(step, &layout.optional, packed, method.stores, &mut self.scratch);
                }
            },
        );
        let receiver_streams = method.receiver_stores == Stores::Streaming;
        let stamp =
            self.outgoing.stamp.with(Stamp::IS_DIRECT, is_direct).with(Stamp::RECEIVER_STREAMS, receiver_streams);
        self.outgoing.stamp_word(step.number).store(stamp.to_word(), Release);
        self.outgoing.stamp = stamp;
        self.stores = method.stores;
    }

    /// The way that the sends of the last start take.
    pub fn path(&self) -> Path {
        if self.outgoing.stamp.has(Stamp::IS_IN_INBOX) { Path::Gpu } else { Path::SharedMemory }
    }
}

impl Link for StagedLink {
    fn peer(&self) -> Pe {
        self.peer
    }

    fn reserve(&mut self, arrays: usize) -> Result<()> {
        self.buffers.reserve(arrays)
    }

    #[inline]
    unsafe fn start(&mut self, step: &Step) -> Result<()> {
        self.begin_step(step);
        // SAFETY: as the caller promises.
        unsafe { self.pack_and_stamp(step) };
        Ok(())
    }

    #[inline]
    unsafe fn poll(&mut self, step: &Step) -> Result<Option<usize>> {
        if self.arrived_step != step.number {
            let word = self.incoming.stamp_word(step.number).load(Acquire);
            let Some(stamp) = Stamp::of_step(step.number, word) else { return Ok(None) };
            if stamp.has(Stamp::IS_RELOCATED) {
                let address = self.incoming.block_address + self.incoming.layout.block.move_of(step.number);
                // SAFETY: the neighbour has written this before the stamp.
                self.peer_buffers.follow(unsafe { (address as *const BufferRelocation).read() })?;
            }
            self.incoming.stamp = stamp;
            self.arrived_step = step.number;
        }
        let arrays = usize::from(self.incoming.stamp.arrays);
        if arrays != step.arrays.len() {
            return Ok(Some(arrays));
        }
        // SAFETY: the neighbour's stamp has come, with as many arrays.
        let is_sent = self.outgoing.direct_pairs().is_empty() || unsafe { self.poll_direct_sends(step) };
        // SAFETY: as for the other lane.
        let is_received = self.incoming.direct_pairs().is_empty() || unsafe { self.poll_direct_receives(step) };
        self.polls = self.polls.saturating_add(1);
        let is_copied = match &mut self.gpu {
            // SAFETY: as for the lanes.
            Some(gpu) => unsafe {
                gpu.poll(step, self.outgoing.end(&self.buffers.pair), self.incoming.end(&self.peer_buffers.pair))
            }?,
            None => true,
        };
        Ok((is_sent && is_received && is_copied).then_some(arrays))
    }

    #[inline]
    unsafe fn unpack(&mut self, step: &Step) {
        let lane = &self.incoming;
        let mut data = self.peer_buffers.pair.data(step.number);
        if lane.stamp.has(Stamp::IS_IN_INBOX) {
            let Some(fetched) = self.gpu.as_ref().and_then(|gpu| gpu.fetched_data(step)) else { return };
            data = fetched;
        }
        let timing = lane.timing(step);
        // SAFETY: the caller vouches for the pieces, and the stamp says that the buffer holds this step's data.
        Timing::take(
            timing,
            #[inline(always)]
            || unsafe {
                unpack_groups(step, &lane.layout.packed, data, lane.stamp);
                let is_packed =
                    || !lane.stamp.has(Stamp::IS_DIRECT) || lane.delivery(step.number) == Some(Delivery::Packed);
                if !lane.layout.optional.is_empty() && is_packed() {
                    unpack_groups(step, &lane.layout.optional, lane.optional_data(data, step), lane.stamp);
                }
                if timing.is_some() {
                    self.touch_receives(step);
                }
            },
        );
    }
}
