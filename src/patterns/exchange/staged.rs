//! The link with a neighbour on this node, and with any other where there are no messages.
//!
//! A start packs into one of two buffers in the sender's staging memory, and stamps it with the step. The receiver unpacks
//! from there, so its wait needs nothing more of the sender. A wait ends only once the neighbour has started too, and so
//! has finished with the other buffer. That is all the flow control there is.
//!
//! Large contiguous pieces that lie in the heap on both sides are not packed. They are copied straight across once both
//! PEs have started, by whichever of the two claims that first.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::piece::{Piece, bytes_of, copy_messages};
use crate::agreement::matching::{Message, Side, Terms};
use crate::error::Result;
use crate::heap::{Heap, Staging};
use crate::ids::Pe;
use crate::patterns::gpu::host_buffer;
use crate::transport::{Completion, Direction, Rows, Segment, Transfer, copy, word_at};

/// Below this size, two copies are quicker than one copy and a second trip between the cores.
pub const DIRECT_BYTES: usize = 16 << 10;

/// A core fetches cache lines in pairs.
const APART: usize = 128;

/// A PE leaves its neighbour's copies to it for so many polls.
const PATIENCE: u32 = 16;

/// What a sender sets aside for one link, as offsets from its start. The claim and the completion of the direct copies
/// come first. Where the receiver is far, the first word is where that posts its own step.
#[derive(Clone, Copy)]
pub struct Area {
    packed_bytes: usize,
}

impl Area {
    const CLAIM: usize = 0;
    const DONE: usize = APART;

    pub fn of(messages: &[Message], side: Side) -> Self {
        let packed = messages.iter().filter(|message| message.side == side && message.their_offset.is_none());
        Self { packed_bytes: packed.map(|message| message.bytes).fold(0, usize::saturating_add) }
    }

    /// From a stamp to its data. Little data shares its cache line, and so comes with it.
    fn head(self) -> usize {
        if self.packed_bytes <= 56 { size_of::<u64>() } else { APART }
    }

    fn stamp(self, buffer: usize) -> usize {
        2 * APART + buffer * (self.head() + self.packed_bytes).next_multiple_of(APART)
    }

    pub fn bytes(self) -> usize {
        if self.packed_bytes > usize::MAX / 8 { usize::MAX } else { self.stamp(2) }
    }

    /// # Safety
    /// The area lies at `start`, and no neighbour knows of it yet.
    pub unsafe fn clear(self, start: usize) {
        for offset in [Self::CLAIM, Self::DONE, self.stamp(0), self.stamp(1)] {
            // SAFETY: as the caller promises.
            unsafe { word_at(start + offset) }.store(0, Relaxed);
        }
    }
}

/// One direction of the link.
struct Lane {
    /// The addresses of the two stamps or, for a far sender, their offsets in its window.
    stamps: [usize; 2],
    head: usize,
    /// The messages that are packed, as ranges of the exchange's pieces.
    packed: Vec<Range<usize>>,
    /// The target, the source and the length of each direct copy.
    copies: Vec<(usize, usize, usize)>,
    start: usize,
}

impl Lane {
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the sender is this PE or a near one, and its area lives as long as the link.
        unsafe { word_at(self.start + offset) }
    }

    /// Says whether the direct copies of `step` are complete. With `helps`, it makes them unless the neighbour has begun to.
    ///
    /// # Safety
    /// Both PEs have started that step.
    #[inline]
    unsafe fn copy_directly(&self, step: u64, helps: bool) -> bool {
        if self.copies.is_empty() {
            return true;
        }
        let claim = self.word(Area::CLAIM);
        if helps && claim.load(Relaxed) < step && claim.compare_exchange(step - 1, step, Acquire, Relaxed).is_ok() {
            // SAFETY: both PEs have given their pieces up, until the store below.
            self.copies.iter().for_each(|&(to, from, bytes)| unsafe { copy::copy_out(to, from, bytes) });
            self.word(Area::DONE).store(step, Release);
            return true;
        }
        self.word(Area::DONE).load(Acquire) >= step
    }
}

/// What it takes to reach a neighbour by puts and gets.
struct Far {
    segment: &'static Segment,
    pe: Pe,
    landing: Box<[u8]>,
}

pub struct StagedLink {
    outgoing: Lane,
    incoming: Lane,
    far: Option<Far>,
    /// The last step whose packed data has been received.
    received: u64,
    polls: u32,
}

impl StagedLink {
    /// Where a far neighbour's data is fetched to. It is made before the commit, which could not tell of a failure.
    pub fn landing(pieces: &[Piece], messages: &[Range<usize>]) -> Result<Box<[u8]>> {
        let received =
            messages.iter().map(|message| &pieces[message.clone()]).filter(|message| message[0].side == Side::Receive);
        host_buffer(received.map(bytes_of).fold(0, usize::saturating_add))
    }

    /// `messages` has the pieces of each of the terms' messages.
    pub fn new(staging: &Staging, terms: &Terms, messages: &[Range<usize>], landing: Option<Box<[u8]>>) -> Self {
        let Staging { segment, offset, .. } = *staging;
        let (ours, theirs) = (segment.base(), segment.direct_address(terms.peer, 0).unwrap_or(0));
        let lane = |side, start: usize| {
            let area = Area::of(&terms.messages, side);
            let (stamps, head) = ([0, 1].map(|buffer| start + area.stamp(buffer)), area.head());
            let mut lane = Lane { stamps, head, packed: Vec::new(), copies: Vec::new(), start };
            for (message, pieces) in terms.messages.iter().zip(messages).filter(|(message, _)| message.side == side) {
                match (message.our_offset.zip(message.their_offset), side) {
                    (Some((here, there)), Side::Send) => lane.copies.push((theirs + there, ours + here, message.bytes)),
                    (Some((here, there)), Side::Receive) => {
                        lane.copies.push((ours + here, theirs + there, message.bytes))
                    }
                    (None, _) => lane.packed.push(pieces.clone()),
                }
            }
            lane
        };
        Self {
            outgoing: lane(Side::Send, ours + offset + terms.our_place as usize),
            incoming: lane(Side::Receive, theirs + offset + terms.their_place as usize),
            far: landing.map(|landing| Far { segment, pe: terms.peer, landing }),
            received: 0,
            polls: 0,
        }
    }

    /// # Safety
    /// These are the pieces that it was made for, their buffers are live, and the step before this one is complete.
    #[inline]
    pub unsafe fn start(&mut self, heap: &Heap, pieces: &[Piece], step: u64) -> Result<()> {
        let stamp = self.outgoing.stamps[step as usize % 2];
        // SAFETY: as the caller promises. The neighbour has started the step before, and so is done with this buffer.
        unsafe { copy_messages::<true>(heap, pieces, &self.outgoing.packed, stamp + self.outgoing.head) }?;
        self.polls = 0;
        if let Some(Far { segment, pe, .. }) = self.far {
            return segment.post(pe, self.incoming.start + Area::CLAIM, &[step]);
        }
        // SAFETY: the stamp is in this PE's area.
        unsafe { word_at(stamp) }.store(step, Release);
        Ok(())
    }

    /// Says whether the step is complete, in both directions.
    ///
    /// # Safety
    /// As for [`start`](Self::start), which was called for this step.
    #[inline]
    pub unsafe fn poll(&mut self, heap: &Heap, pieces: &[Piece], step: u64) -> Result<bool> {
        if self.received < step {
            let Some(data) = self.arrival(step)? else { return Ok(false) };
            // SAFETY: as the caller promises.
            unsafe { copy_messages::<false>(heap, pieces, &self.incoming.packed, data) }?;
            self.received = step;
        }
        self.polls = self.polls.wrapping_add(1);
        let is_impatient = self.polls.is_multiple_of(PATIENCE);
        // SAFETY: the neighbour's stamp has come.
        Ok(unsafe { self.outgoing.copy_directly(step, true) && self.incoming.copy_directly(step, is_impatient) })
    }

    /// The address of the neighbour's packed data, once it has started `step`.
    #[inline]
    fn arrival(&mut self, step: u64) -> Result<Option<usize>> {
        let stamp = self.incoming.stamps[step as usize % 2];
        let Some(Far { segment, pe, landing }) = &mut self.far else {
            // SAFETY: the stamp is in the area of a near PE.
            return Ok((unsafe { word_at(stamp) }.load(Acquire) >= step).then_some(stamp + self.incoming.head));
        };
        if self.outgoing.word(Area::CLAIM).load(Acquire) < step {
            return Ok(None);
        }
        let (offset, local, rows) =
            (stamp + self.incoming.head, landing.as_mut_ptr() as usize, Rows::one(landing.len()));
        let get =
            Transfer { direction: Direction::Get, pe: *pe, offset, local, rows, completion: Completion::Blocking };
        // SAFETY: the neighbour's buffer is as long as the landing.
        unsafe { segment.transfer(get) }.map(|()| Some(local))
    }
}
