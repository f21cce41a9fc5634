//! The link with an intra-node neighbour, through shared memory.
//!
//! A start packs into one of the sender's two buffers, and stamps it with the step. The receiver unpacks from there, so its wait
//! needs nothing more of the sender. A wait ends only once the neighbour has started too, and so has finished with the other
//! buffer. That is all the flow control there is.
//!
//! Large pieces that lie in shared memory on both sides need not be packed. They are copied straight across once both PEs have
//! started, by whichever of the two claims these *direct copies* first. The sender is quicker at that, so the receiver steps in only
//! after a while. A sender can't know at its start whether the receiver's arrays will lie in shared memory. Where they don't, it
//! packs after all, once it has made the claim.
//!
//! For data on a GPU, the link gets [a further part](super::gpu_link).

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::gpu_link::{self, End, GpuLink};
use super::gpu_packer::GpuPacker;
use super::lane_layout::{DirectPair, LaneLayout};
use super::link::Link;
use super::link_block::{LinkBlock, Move, Stamp};
use super::link_buffers::{BufferPair, PeerBuffers, SendBuffers};
use super::method_tuner::{Method, Timing, Trials};
use super::piece::{Group, Piece, pieces_in};
use super::place::Place;
use super::receipt::Receipt;
use super::step::Step;
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::on_host::host_buffer;
use crate::team::Team;
use crate::transport::store_tuner::{LEAST_UNCACHED_BYTES, Stores};
use crate::transport::{Path, copy, word_at};

/// A receiver waits this many polls before it takes over direct copies that the sender has not claimed.
const POLLS_BEFORE_HELPING: u32 = 32;

/// One direction of the link.
struct Lane {
    layout: LaneLayout,
    /// The address of the sender's block.
    block_address: usize,
    /// The addresses of the stamp, in even and in odd steps.
    stamps: [usize; 2],
    trials: Trials,
    /// The sender's stamp of the latest step that this PE knows it to have started.
    stamp: Stamp,
}

/// How the direct copies of a step were done.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delivery {
    InPlace,
    Packed,
}

impl Lane {
    fn new(layout: LaneLayout, block_address: usize) -> Self {
        let block = layout.block;
        Self {
            block_address,
            stamps: [0, 1].map(|step| block_address + block.stamp(step)),
            trials: Trials::new(block.is_tuned.then(|| block_address + block.timings()), !layout.optional.is_empty()),
            stamp: Stamp::default(),
            layout,
        }
    }

    fn end<'a>(&'a self, buffers: &'a BufferPair) -> End<'a> {
        End { layout: &self.layout, buffers, stamp: self.stamp }
    }

    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the sender's block is mapped here, and lives as long as the link.
        unsafe { word_at(self.block_address + offset) }
    }

    #[inline(always)]
    fn stamp_word(&self, step: u64) -> &AtomicU64 {
        // SAFETY: the sender's block is mapped here, and lives as long as the link.
        unsafe { word_at(self.stamps[step as usize % 2]) }
    }

    #[inline(always)]
    fn timing(&self, step: &Step) -> Option<Timing> {
        self.trials.timing(step.number, step.arrays.len())
    }

    /// The pairs that the sender has left for direct copies.
    #[inline(always)]
    fn direct_pairs(&self) -> &[DirectPair] {
        self.layout.direct_pairs(self.stamp.has(Stamp::IS_DIRECT))
    }

    /// Where the optional groups are packed, in the data at `data`.
    #[inline(always)]
    fn optional_data(&self, data: usize, step: &Step) -> usize {
        data + self.layout.packed_bytes * step.arrays.len()
    }

    /// Says whether this PE is the one to make the direct copies of `step`.
    fn claim(&self, step: u64) -> bool {
        let claimed = self.control_word(LinkBlock::CLAIMED);
        claimed.load(Relaxed) < step && claimed.fetch_max(step, Acquire) < step
    }

    fn finish(&self, step: u64, delivery: Delivery) {
        self.control_word(LinkBlock::DONE).store(step << 1 | delivery as u64, Release);
    }

    /// How the direct copies of `step` were done, once they are.
    fn delivery(&self, step: u64) -> Option<Delivery> {
        let done = self.control_word(LinkBlock::DONE).load(Acquire);
        (done >> 1 == step).then_some(if done & 1 == 1 { Delivery::Packed } else { Delivery::InPlace })
    }
}

pub struct StagedLink {
    peer: Pe,
    outgoing: Lane,
    incoming: Lane,
    buffers: SendBuffers,
    peer_buffers: PeerBuffers,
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
    gpu: Option<Box<GpuLink>>,
    /// Whether the GPU packs this step's sends where the neighbour finds them, and its stream completes the stamp.
    is_stamped_by_gpu: bool,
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
            is_stamped_by_gpu: false,
        }
    }

    /// Copies `source` to `target` by streaming stores. Those need both sides contiguous.
    ///
    /// # Safety
    /// As for [`Place::copy_from`], and `source` is one of the link's sends.
    unsafe fn stream(scratch: &mut [u8], target: Place, source: Place, bytes: usize) {
        // SAFETY: as the caller promises, and the scratch memory holds any scattered send.
        unsafe {
            match (target, source) {
                (Place::Contiguous(to), Place::Contiguous(from)) => copy::stream(to, from, bytes),
                (Place::Contiguous(to), Place::Scattered(..)) => {
                    let scratch = scratch.as_mut_ptr() as usize;
                    Place::Contiguous(scratch).copy_from(source, bytes);
                    copy::stream(to, scratch, bytes)
                }
                (Place::Scattered(..), _) => target.copy_from(source, bytes),
            }
        }
    }

    /// # Safety
    /// As for [`Step::pack`].
    #[inline(always)]
    unsafe fn pack(step: &Step, groups: &[Group], packed: usize, stores: Stores, scratch: &mut [u8]) {
        if stores == Stores::Ordinary {
            // SAFETY: as the caller promises.
            return unsafe { step.pack(groups, packed) };
        }
        step.for_each_piece(groups, packed, |array, piece, packed| {
            // SAFETY: as the caller promises.
            unsafe { Self::stream(scratch, Place::Contiguous(packed), array.place_of(piece), piece.shape.bytes()) }
        })
    }

    /// # Safety
    /// As for [`Step::unpack`].
    #[inline(always)]
    unsafe fn unpack_groups(step: &Step, groups: &[Group], packed: usize, stamp: Stamp) {
        if !stamp.has(Stamp::RECEIVER_STREAMS) || step.operator.is_some() {
            // SAFETY: as the caller promises.
            return unsafe { step.unpack(groups, packed) };
        }
        // SAFETY: as the caller promises.
        step.for_each_piece(groups, packed, |array, piece, packed| unsafe {
            match array.place_of(piece) {
                Place::Contiguous(to) => copy::stream(to, packed, piece.shape.bytes()),
                Place::Scattered(..) => step.unpack_piece(array, piece, packed),
            }
        })
    }

    /// Writes where this PE's arrays are in the window, and says whether all of them are there.
    fn tell_offsets(&self, step: &Step) -> bool {
        step.arrays.iter().enumerate().all(|(index, array)| {
            // SAFETY: the buffer has a word for each array, and is free.
            let word = unsafe { word_at(self.buffers.pair.offset_word(step.number, index)) };
            array.window_offset.inspect(|&offset| word.store(offset as u64, Relaxed)).is_some()
        })
    }

    /// Calls `visit` with this PE's place of each of `pairs` in each array, the neighbour's, and their size.
    ///
    /// # Safety
    /// The neighbour has started `step` on as many arrays, all in the window.
    unsafe fn for_each_pair(&self, step: &Step, pairs: &[DirectPair], mut visit: impl FnMut(Place, Place, usize)) {
        for (index, array) in step.arrays.iter().enumerate() {
            let mut their_base = self.peer_window;
            if self.incoming.layout.block.buffer.has_offsets {
                // SAFETY: as the caller promises.
                let word = unsafe { word_at(self.peer_buffers.pair.offset_word(step.number, index)) };
                their_base = their_base.wrapping_add(word.load(Relaxed) as usize);
            }
            for DirectPair { piece, their_origin, their_shape } in pairs {
                let theirs = Place::of(their_shape, their_base.wrapping_add(*their_origin));
                visit(array.place_of(&step.pieces[*piece]), theirs, their_shape.bytes());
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
                return Self::pack(step, &self.outgoing.layout.optional, packed, self.stores, &mut scratch);
            }
            self.for_each_pair(step, self.outgoing.direct_pairs(), |ours, theirs, bytes| match self.stores {
                Stores::Ordinary => theirs.copy_from(ours, bytes),
                Stores::Streaming => Self::stream(&mut scratch, theirs, ours, bytes),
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
                unsafe { array.place_of(piece).touch(piece.shape.bytes()) };
            }
        }
    }
}

/// The parts of a start. With data on GPUs, the plan calls them in turn on all links.
impl StagedLink {
    /// Moves to the step's buffer, and begins its stamp.
    #[inline(always)]
    fn begin_step(&mut self, step: &Step) {
        // The neighbour has started the step before this one, and so is done with this step's buffer.
        let has_moved = self.buffers.begin_step(step.number);
        let is_in_window = !self.outgoing.layout.block.buffer.has_offsets || self.tell_offsets(step);
        self.outgoing.stamp = Stamp::new(step.number, step.arrays.len())
            .with(Stamp::HAS_MOVED, has_moved)
            .with(Stamp::IS_IN_WINDOW, is_in_window);
        self.polls = 0;
    }

    /// # Safety
    /// As for [`Link::start`], and the step has [begun](Self::begin_step).
    #[inline(always)]
    unsafe fn pack_and_stamp(&mut self, step: &Step) {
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
                Self::pack(step, &layout.packed, data, method.stores, &mut self.scratch);
                if !is_direct && !layout.optional.is_empty() {
                    let packed = self.outgoing.optional_data(data, step);
                    Self::pack(step, &layout.optional, packed, method.stores, &mut self.scratch);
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

    /// Makes room on the GPU, if `step` has some of the link's pieces on one. The link must have room for its arrays.
    pub fn prepare_gpu(&mut self, step: &Step, receipt: Receipt) -> Result<()> {
        let layouts = [&self.outgoing.layout, &self.incoming.layout];
        let first_gpu = layouts.into_iter().flat_map(|layout| gpu_link::gpus_in(layout, step)).flatten().next();
        let Some(ordinal) = first_gpu.filter(|_| layouts[0].block.has_gpu_words) else { return Ok(()) };
        if self.gpu.is_none() {
            let blocks = [self.outgoing.block_address, self.incoming.block_address];
            self.gpu =
                GpuLink::new(self.buffers.team(), ordinal, blocks, layouts, receipt.may_land_in_place())?.map(Box::new);
        }
        self.gpu.iter_mut().for_each(|gpu| gpu.reserve(step, &mut self.buffers, layouts[1]));
        Ok(())
    }

    /// Ends a commit at which the link has been [prepared](Self::prepare_gpu).
    pub fn offer_inbox(&mut self) {
        self.gpu.iter_mut().for_each(|gpu| gpu.offer_at_commit());
    }

    /// Begins `step`, and gives the `packer` the places of the sends that a GPU can pack for the neighbour.
    ///
    /// # Safety
    /// As for [`Link::start`].
    pub unsafe fn begin_with_gpus(&mut self, step: &Step, packer: &mut GpuPacker) {
        self.begin_step(step);
        let Some(gpu) = &mut self.gpu else { return };
        let theirs = self.incoming.end(&self.peer_buffers.pair);
        // SAFETY: as the caller promises, and the step has begun.
        let begun = unsafe { gpu.begin_step(step, self.outgoing.end(&self.buffers.pair), theirs) };
        let ours = End { stamp: begun, ..self.outgoing.end(&self.buffers.pair) };
        // SAFETY: as the caller promises.
        let placed = unsafe { gpu.place_sends(step, packer, &self.buffers, ours, theirs) };
        self.is_stamped_by_gpu = placed.is_some();
        self.outgoing.stamp = placed.unwrap_or(begun);
    }

    /// Has the GPU complete the stamp, if it packs for the neighbour.
    ///
    /// # Safety
    /// The packing of `step` has been queued.
    pub unsafe fn queue_stamp(&self, step: &Step) -> Result<()> {
        let Some(gpu) = self.gpu.as_ref().filter(|_| self.is_stamped_by_gpu) else { return Ok(()) };
        // SAFETY: this is the step's stamp.
        unsafe { gpu.queue_stamp(self.outgoing.stamp_word(step.number).as_ptr() as usize, self.outgoing.stamp) }
    }

    /// Packs and stamps on the CPU, unless the GPU does.
    ///
    /// # Safety
    /// As for [`Link::start`]. The step has [begun](Self::begin_with_gpus), and the packed copies of its sends are filled.
    pub unsafe fn finish_start_with_gpus(&mut self, step: &Step) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            if !self.is_stamped_by_gpu {
                self.pack_and_stamp(step);
            } else if self.outgoing.stamp.has(Stamp::HAS_LEFT_COPIES) {
                // If the neighbour has started already, the copies can run beside the program's work.
                self.poll(step)?;
            }
        }
        Ok(())
    }

    /// Gives the `packer` the places of the receives of a complete `step`.
    pub fn place_receives(&self, step: &Step, packer: &mut GpuPacker) {
        if let Some(gpu) = &self.gpu {
            gpu.place_receives(
                step,
                packer,
                self.outgoing.end(&self.buffers.pair),
                self.incoming.end(&self.peer_buffers.pair),
            );
        }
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
            if stamp.has(Stamp::HAS_MOVED) {
                let address = self.incoming.block_address + self.incoming.layout.block.move_of(step.number);
                // SAFETY: the neighbour has written this before the stamp.
                self.peer_buffers.follow(unsafe { (address as *const Move).read() })?;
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
                Self::unpack_groups(step, &lane.layout.packed, data, lane.stamp);
                let is_packed =
                    || !lane.stamp.has(Stamp::IS_DIRECT) || lane.delivery(step.number) == Some(Delivery::Packed);
                if !lane.layout.optional.is_empty() && is_packed() {
                    Self::unpack_groups(step, &lane.layout.optional, lane.optional_data(data, step), lane.stamp);
                }
                if timing.is_some() {
                    self.touch_receives(step);
                }
            },
        );
    }
}
