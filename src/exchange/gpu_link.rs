//! What a [staged link](super::staged_link) adds for data on a GPU, so that a start need not wait for the packing.
//!
//! The kernel packs into the neighbour's [inbox](super::gpu_inbox) or, with no peer access, into the link's own buffer, which is
//! page-locked. The stream then completes the stamp. The neighbour's CPU waits for that as for any stamp, and only then queues its
//! unpacking. So nothing on a GPU waits for a peer. Large contiguous pieces are [copied](super::gpu_copies), and not packed.
//!
//! A link has one GPU: the first that it meets. Pieces on another go through their packed copies, and the start waits for those.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use super::gpu_copies::{Copier, Delivery, Exports, LaneCopies};
use super::gpu_inbox::{OwnInbox, PeerInbox};
use super::gpu_packer::{GpuPacker, NOT_PACKED};
use super::host_view::HostView;
use super::lane_layout::LaneLayout;
use super::link_block::{GpuWords, Stamp};
use super::link_buffers::{BufferPair, SendBuffers};
use super::piece::PieceSide;
use super::step::Step;
use crate::base::error::Result;
use crate::device::{Device, Engine, Gpu, GrowingBlock, Location, PageLock};
use crate::lookup::on_host::copy_with;
use crate::openmp::routines::Towards;
use crate::settings::at_load;
use crate::team::Team;
use crate::transport::word_at;

/// One PE's end of the link, in a step.
#[derive(Clone, Copy)]
pub struct End<'a> {
    /// The layout of what that PE sends, as this PE has worked it out.
    pub layout: &'a LaneLayout,
    pub buffers: &'a BufferPair,
    /// Its latest stamp.
    pub stamp: Stamp,
}

impl End<'_> {
    /// Its exports of its sends and of its receives.
    fn exports(&self, step: &Step) -> [Exports; 2] {
        let address = self.buffers.exports(step.number, step.arrays.len());
        let both = Exports::of_both_sides(address, self.layout.large_groups * step.arrays.len());
        if self.stamp.has(Stamp::HAS_EXPORTS) { both } else { [Exports::NONE; 2] }
    }
}

/// For each piece that `layout` stages in `step`, the GPU that it is on.
pub fn gpus_in<'a>(layout: &'a LaneLayout, step: &'a Step) -> impl Iterator<Item = Option<u32>> {
    step.gpus_of(&layout.packed).chain(step.gpus_of(&layout.optional))
}

pub struct GpuLink {
    team: Arc<Team>,
    engine: &'static Engine,
    /// The page lock on this PE's staging block.
    lock: PageLock,
    /// The addresses of this PE's words, and of the neighbour's.
    words: [usize; 2],
    /// Whether a receive may be written before the step is complete.
    may_land_in_place: bool,
    own_inbox: OwnInbox,
    peer_inbox: PeerInbox,
    copier: Copier,
    /// Where the inbox is copied to in a step whose receives are not all on the GPU, and the last such step.
    fetched: GrowingBlock,
    fetched_step: u64,
    /// The last step that has been started.
    step: u64,
}

/// # Safety
/// `address` is that of a block's words, and the block outlives the result.
unsafe fn words_at<'a>(address: usize) -> &'a GpuWords {
    // SAFETY: as the caller promises.
    unsafe { &*(address as *const GpuWords) }
}

impl GpuLink {
    /// `blocks` are the addresses of this PE's block and of the neighbour's, which must outlive the link. It is `None` if the driver
    /// can't page-lock the first.
    pub fn new(
        team: &Arc<Team>,
        ordinal: u32,
        blocks: [usize; 2],
        layouts: [&LaneLayout; 2],
        may_land_in_place: bool,
    ) -> Result<Option<Self>> {
        let engine = Engine::of(ordinal)?;
        Ok(PageLock::new(engine.stream.gpu, blocks[0]..blocks[0] + layouts[0].block.bytes()).map(|lock| Self {
            team: team.clone(),
            engine,
            lock,
            words: [0, 1].map(|end| blocks[end] + layouts[end].block.gpu_words()),
            may_land_in_place,
            own_inbox: OwnInbox::default(),
            peer_inbox: PeerInbox::default(),
            copier: Copier::default(),
            fetched: GrowingBlock::default(),
            fetched_step: 0,
            step: 0,
        }))
    }

    fn gpu(&self) -> Gpu {
        self.engine.stream.gpu
    }

    fn has_all(&self, layout: &LaneLayout, step: &Step) -> bool {
        gpus_in(layout, step).all(|gpu| gpu == Some(self.gpu().ordinal))
    }

    /// Makes room for `step`, which has pieces on the GPU. `incoming` is the lane of the receives.
    pub fn reserve(&mut self, step: &Step, buffers: &mut SendBuffers, incoming: &LaneLayout) {
        buffers.page_lock(self.gpu());
        if !at_load::disabled().peer_access {
            self.own_inbox.reserve(self.engine, incoming.block.buffer.packed_bytes, step.arrays.len());
        }
    }

    /// Offers the inbox that has been reserved at a commit, so that the first step can use it.
    pub fn offer_at_commit(&mut self) {
        // SAFETY: the block outlives the link.
        self.own_inbox.begin_step(unsafe { words_at(self.words[0]) }, 0);
    }

    /// Begins `step`, and writes the exports of its receives. The stamp of `theirs` is that of the step before. Gives the stamp of
    /// `ours` with the flags that follow from that.
    ///
    /// # Safety
    /// The buffers of `ours` are those of the step, and its stamp is yet to be written.
    pub unsafe fn begin_step(&mut self, step: &Step, ours: End, theirs: End) -> Stamp {
        self.step = step.number;
        // SAFETY: the blocks outlive the link.
        let [own_words, their_words] = self.words.map(|address| unsafe { words_at(address) });
        if theirs.stamp.has(Stamp::REFUSES_INBOX) {
            self.own_inbox.discard();
        }
        self.own_inbox.begin_step(own_words, step.number);
        self.copier.begin_step(own_words, step.number);
        let has_access =
            self.peer_inbox.begin_step(self.engine, their_words, ours.layout.block.buffer.packed_bytes, step.number);
        let stamp = ours
            .stamp
            .with(Stamp::MAKES_COPIES, has_access && !self.copier.cannot_map)
            .with(Stamp::REFUSES_INBOX, self.peer_inbox.is_refused);
        let stamp = stamp.with(Stamp::HAS_EXPORTS, has_access && ours.layout.block.buffer.exports > 0);
        if stamp.has(Stamp::HAS_EXPORTS) {
            let [_, receives] = End { stamp, ..ours }.exports(step);
            let are_wanted = self.may_land_in_place && self.has_all(theirs.layout, step);
            for group in theirs.layout.staged_groups(step) {
                // SAFETY: as the caller promises.
                unsafe { receives.write(&group, self.gpu(), are_wanted) };
            }
        }
        let has_room = has_access && self.peer_inbox.buffer(step.number, step.arrays.len()).is_some();
        let has_sends = gpus_in(ours.layout, step).next().is_some();
        stamp.with(Stamp::IS_IN_INBOX, has_room && has_sends && self.has_all(ours.layout, step))
    }

    /// Gives the `packer` the places of the sends, and packs those that are not on a GPU. Gives the final stamp. It is `None`, and
    /// nothing is done, if the CPU must pack all from their packed copies.
    ///
    /// # Safety
    /// As for [`Link::start`](super::link::Link::start), and the stamp of `ours` is from [`begin_step`](Self::begin_step).
    pub unsafe fn place_sends(
        &self,
        step: &Step,
        packer: &mut GpuPacker,
        buffers: &SendBuffers,
        ours: End,
        theirs: End,
    ) -> Option<Stamp> {
        let on_host = buffers.pair.data(step.number);
        let data = match self.peer_inbox.buffer(step.number, step.arrays.len()) {
            Some(inbox) if ours.stamp.has(Stamp::IS_IN_INBOX) => inbox,
            _ if gpus_in(ours.layout, step).flatten().any(|ordinal| ordinal != self.gpu().ordinal) => return None,
            _ if gpus_in(ours.layout, step).flatten().next().is_none() => return None,
            _ => buffers.lock(&self.lock)?.on_gpu(on_host),
        };
        // The receiver must be able to make the copies too.
        let may_defer_copies = ours.stamp.has(Stamp::IS_IN_INBOX) && theirs.stamp.has(Stamp::MAKES_COPIES);
        let [sends, _] = ours.exports(step);
        let mut stamp = ours.stamp;
        for group in ours.layout.staged_groups(step) {
            // SAFETY: as the caller promises.
            let is_deferred = unsafe { sends.write(&group, self.gpu(), may_defer_copies) };
            stamp = stamp.with(Stamp::HAS_DEFERRED_COPIES, is_deferred);
            for (piece, offset) in group.each_piece() {
                if group.array.gpu_of(piece).is_some() {
                    packer.place(group.array, piece, if is_deferred { NOT_PACKED } else { data + offset });
                } else {
                    // SAFETY: as the caller promises, and the buffer is free.
                    unsafe {
                        HostView::Contiguous(on_host + offset)
                            .copy_from(group.array.view_of(piece), piece.shape.bytes())
                    };
                }
            }
        }
        Some(stamp)
    }

    /// Has the stream complete the `stamp` at `address`, once the packing that has been queued is done.
    ///
    /// # Safety
    /// `address` is that of the step's stamp, in this PE's block.
    pub unsafe fn queue_stamp(&self, address: usize, stamp: Stamp) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { word_at(address) }.store(stamp.to_unfinished_word(), Release);
        // SAFETY: the block is page-locked, and an exchange that is under way keeps it.
        unsafe { self.engine.stream.store(self.lock.on_gpu(address), stamp.first_half()) }
    }

    /// The copies on this PE's `side` of a step that both PEs have started, if the sender has left any.
    fn direction<'a>(&self, side: PieceSide, step: &Step, ours: End<'a>, theirs: End<'a>) -> Option<LaneCopies<'a>> {
        let (sender, receiver) = if side == PieceSide::Send { (ours, theirs) } else { (theirs, ours) };
        if !sender.stamp.has(Stamp::HAS_DEFERRED_COPIES) {
            return None;
        }
        let inbox = match side {
            PieceSide::Send => self.peer_inbox.buffer(step.number, step.arrays.len())?,
            PieceSide::Receive => self.own_inbox.buffer(step.number),
        };
        // SAFETY: the blocks outlive the link, and so its layouts.
        let [own_words, their_words] = self.words.map(|address| unsafe { words_at(address) });
        let (sends, receives) = (sender.exports(step)[0], receiver.exports(step)[1]);
        Some(LaneCopies { side, layout: sender.layout, sends, receives, inbox, own_words, their_words })
    }

    /// Makes progress on the copies, and says whether they are done.
    ///
    /// # Safety
    /// Both PEs have started `step`, on equally many arrays.
    pub unsafe fn poll(&mut self, step: &Step, ours: End, theirs: End) -> Result<bool> {
        let mut are_done = true;
        for side in [PieceSide::Send, PieceSide::Receive] {
            if let Some(direction) = self.direction(side, step, ours, theirs) {
                // SAFETY: as the caller promises.
                unsafe { self.copier.advance(self.engine, &self.lock, &direction, step) }?;
                are_done &= direction.delivery(step.number).is_some();
            }
        }
        if are_done
            && theirs.stamp.has(Stamp::IS_IN_INBOX)
            && self.fetched_step != step.number
            && !self.has_all(theirs.layout, step)
        {
            let device = Device::Gpu(self.gpu().ordinal);
            let bytes = theirs.layout.block.buffer.packed_bytes * step.arrays.len();
            self.fetched.reserve(device, Location::Pinned, bytes)?;
            let inbox = self.own_inbox.buffer(step.number);
            // SAFETY: both have that size.
            unsafe { copy_with(&self.team.waiter, device, Towards::Host, self.fetched.address(), inbox, bytes) }?;
            self.fetched_step = step.number;
        }
        Ok(are_done)
    }

    /// Where the CPU finds the data of a complete `step` that has come to the inbox, unless the GPU unpacks all from there.
    pub fn fetched_data(&self, step: &Step) -> Option<usize> {
        (self.fetched_step == step.number).then(|| self.fetched.address())
    }

    /// Gives the `packer` the places of the receives of a complete `step`, if they are in the inbox.
    pub fn place_receives(&self, step: &Step, packer: &mut GpuPacker, ours: End, theirs: End) {
        if !theirs.stamp.has(Stamp::IS_IN_INBOX) || self.fetched_data(step).is_some() {
            return;
        }
        let inbox = self.own_inbox.buffer(step.number);
        let copies = self.direction(PieceSide::Receive, step, ours, theirs);
        let delivery = copies.as_ref().and_then(|copies| copies.delivery(step.number)).unwrap_or(Delivery::ToInbox);
        for group in theirs.layout.staged_groups(step) {
            let has_landed = copies.as_ref().is_some_and(|copies| copies.lands_in_place(&group, delivery));
            for (piece, offset) in group.each_piece() {
                packer.place(group.array, piece, if has_landed { NOT_PACKED } else { inbox + offset });
            }
        }
    }
}

impl Drop for GpuLink {
    fn drop(&mut self) {
        // After the team's end, the block may be unmapped, and no neighbour starts any more.
        if self.team.is_open() {
            // SAFETY: the block outlives the link.
            self.own_inbox.withdraw(unsafe { words_at(self.words[0]) }, self.step);
        }
    }
}
