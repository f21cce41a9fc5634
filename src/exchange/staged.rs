//! The link with a neighbour on this node, and with any other where there are no messages.
//!
//! A start packs into one of two buffers in the sender's staging memory, and stamps it with the step. The receiver unpacks
//! from there, so its wait needs nothing more of the sender. A wait ends only once the neighbour has started too, and so
//! has finished with the other buffer. That is all the flow control there is.
//!
//! Large contiguous pieces that lie in the heap on both sides are not packed. They are copied straight across once both
//! PEs have started, by whichever of the two claims that first. Through the caches it is quicker for the receiver to do, and through
//! memory for the sender. So the stamp says which way the sender has chosen, and the other PE steps in only after a while.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::area::{Area, bytes_on, most_bytes};
use super::gauge::Gauge;
use super::handshake::{PeerParameters, Side};
use super::piece::{Piece, bytes_of, copy_all, copy_messages, in_a_row};
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::on_host::host_buffer;
use crate::team::Staging;
use crate::transport::{Completion, Direction, Rows, Segment, Transfer, copy, word_at};

/// Below this size, two copies are quicker than one copy and a second trip between the cores.
pub const DIRECT_BYTES: usize = 8 << 10;

/// A PE leaves its neighbour's copies to it for so many polls.
const PATIENCE: u32 = 16;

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
    packed_bytes: usize,
    direct_bytes: usize,
    /// Whether the sender has chosen to stream the direct copies of this step.
    is_streamed: bool,
}

impl Lane {
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the sender is this PE or a near one, and its area lives as long as the link.
        unsafe { word_at(self.start + offset) }
    }

    /// Packs by stores that go past the cache, and so by way of `spare`.
    ///
    /// # Safety
    /// As for [`copy_messages`].
    unsafe fn stream(&self, pieces: &[Piece], spare: &mut [u8], mut packed: usize) {
        for message in &self.packed {
            let (message, spare) = (&pieces[message.clone()], spare.as_mut_ptr() as usize);
            // SAFETY: as the caller promises, and the spare memory has room for any message that needs it.
            let row = in_a_row(message).unwrap_or_else(|| spare..unsafe { copy_all::<true>(message, spare) });
            // SAFETY: as the caller promises.
            unsafe { copy::stream(packed, row.start, row.len()) };
            packed += row.len();
        }
    }

    /// Says whether the direct copies of `step` are complete. If they are this PE's to make, or if it `is_impatient`, it makes
    /// them unless the neighbour has begun to.
    ///
    /// # Safety
    /// Both PEs have started that step.
    #[inline]
    unsafe fn copy_directly(&self, step: u64, side: Side, is_impatient: bool) -> bool {
        if self.copies.is_empty() {
            return true;
        }
        let (claim, helps) = (self.word(Area::CLAIM), is_impatient || self.is_streamed == (side == Side::Send));
        if helps && claim.load(Relaxed) < step && claim.compare_exchange(step - 1, step, Acquire, Relaxed).is_ok() {
            let copy = if self.is_streamed && side == Side::Send { copy::stream } else { copy::copy };
            // SAFETY: both PEs have given their pieces up, until the store below.
            self.copies.iter().for_each(|&(to, from, bytes)| unsafe { copy(to, from, bytes) });
            self.word(Area::DONE).store(step, Release);
            return true;
        }
        self.word(Area::DONE).load(Acquire) >= step
    }
}

/// Host memory that a link needs beside its areas. It is taken before the commit, which could not tell of a failure.
pub enum Spare {
    /// Where data is packed before it is streamed.
    Near(Box<[u8]>),
    /// Where the neighbour's data is fetched to.
    Far(Box<[u8]>),
}

impl Spare {
    pub fn new(is_near: bool, pieces: &[Piece], messages: &[Range<usize>]) -> Result<Self> {
        let messages = messages.iter().map(|message| &pieces[message.clone()]);
        let needs = |message: &&[Piece]| match is_near {
            true => message[0].side == Side::Send && in_a_row(message).is_none(),
            false => message[0].side == Side::Receive,
        };
        let buffer = host_buffer(messages.filter(needs).map(bytes_of).fold(0, usize::saturating_add))?;
        Ok(if is_near { Self::Near(buffer) } else { Self::Far(buffer) })
    }
}

pub struct StagedLink {
    outgoing: Lane,
    incoming: Lane,
    segment: &'static Segment,
    pe: Pe,
    spare: Spare,
    gauge: Option<Gauge>,
    /// The last step whose packed data has been received.
    received: u64,
    polls: u32,
}

impl StagedLink {
    /// `messages` has the pieces of each of the terms' messages.
    pub fn new(
        segment: &'static Segment,
        staging: &Staging,
        terms: &PeerParameters,
        messages: &[Range<usize>],
        spare: Spare,
    ) -> Self {
        let offset = staging.offset;
        let (ours, theirs) =
            (segment.own_address(Offset::ZERO), segment.direct_address(terms.peer, Offset::ZERO).unwrap_or(0));
        let lane = |side, start: usize| {
            let area = Area::of(&terms.messages, side);
            let (stamps, head) = ([0, 1].map(|buffer| start + area.stamp(buffer)), area.head());
            let (packed, copies, packed_bytes) = (Vec::new(), Vec::new(), area.packed_bytes);
            let direct_bytes = bytes_on(&terms.messages, side, |message| message.their_offset.is_some());
            let mut lane = Lane { stamps, head, packed, copies, start, packed_bytes, direct_bytes, is_streamed: false };
            for (message, pieces) in terms.messages.iter().zip(messages).filter(|(message, _)| message.side == side) {
                match (message.our_offset.zip(message.their_offset), side) {
                    (Some((here, there)), Side::Send) => lane.copies.push((theirs + there, ours + here, message.bytes)),
                    (Some((here, there)), Side::Receive) => {
                        lane.copies.push((ours + here, theirs + there, message.bytes))
                    }
                    (None, _) => lane.packed.push(pieces.clone()),
                }
            }
            (lane, start + area.stamp(2))
        };
        let (outgoing, our_samples) = lane(Side::Send, ours + offset + terms.our_place as usize);
        let (incoming, their_samples) = lane(Side::Receive, theirs + offset + terms.their_place as usize);
        let bytes = Some(most_bytes(&terms.messages))
            .filter(|&bytes| matches!(spare, Spare::Near(_)) && Gauge::is_needed(bytes));
        let gauge = bytes.map(|bytes| Gauge::new(our_samples, their_samples, bytes));
        Self { outgoing, incoming, segment, pe: terms.peer, spare, gauge, received: 0, polls: 0 }
    }

    /// # Safety
    /// These are the pieces that it was made for, their buffers are live, and the step before this one is complete.
    #[inline]
    pub unsafe fn start(&mut self, pieces: &[Piece], step: u64) -> Result<()> {
        let Self { outgoing, gauge, spare, .. } = self;
        let stamp = outgoing.stamps[step as usize % 2];
        let streams = |bytes| gauge.as_ref().is_some_and(|gauge| gauge.streams(bytes));
        // SAFETY: as the caller promises. The neighbour has started the step before, and so is done with this buffer.
        unsafe {
            match spare {
                Spare::Near(spare) if streams(outgoing.packed_bytes) => {
                    outgoing.stream(pieces, spare, stamp + outgoing.head)
                }
                _ => {
                    copy::own_cache_lines(stamp + outgoing.head, outgoing.packed_bytes);
                    copy_messages::<true>(pieces, &outgoing.packed, stamp + outgoing.head)
                }
            }
        }
        (outgoing.is_streamed, self.polls) = (streams(outgoing.direct_bytes), 0);
        if let Spare::Far(_) = spare {
            return self.segment.post(self.pe, Offset::new(self.incoming.start) + Area::posted(step), &[step]);
        }
        gauge.iter_mut().for_each(|gauge| gauge.write(step));
        // SAFETY: the stamp is in this PE's area.
        unsafe { word_at(stamp) }.store(step << 1 | u64::from(outgoing.is_streamed), Release);
        Ok(())
    }

    /// Says whether the step is complete, in both directions.
    ///
    /// # Safety
    /// As for [`start`](Self::start), which was called for this step.
    #[inline]
    pub unsafe fn poll(&mut self, pieces: &[Piece], step: u64) -> Result<bool> {
        if self.received < step {
            let Some(data) = self.arrival(step)? else { return Ok(false) };
            // SAFETY: as the caller promises.
            unsafe { copy_messages::<false>(pieces, &self.incoming.packed, data) };
            self.gauge.iter_mut().for_each(|gauge| gauge.read(step));
            self.received = step;
        }
        self.polls = self.polls.wrapping_add(1);
        let is_impatient = self.polls.is_multiple_of(PATIENCE);
        let lanes = [(&self.outgoing, Side::Send), (&self.incoming, Side::Receive)];
        // SAFETY: the neighbour's stamp has come.
        let [is_sent, is_received] = lanes.map(|(lane, side)| unsafe { lane.copy_directly(step, side, is_impatient) });
        Ok(is_sent && is_received)
    }

    /// The address of the neighbour's packed data, once it has started `step`.
    #[inline]
    fn arrival(&mut self, step: u64) -> Result<Option<usize>> {
        let stamp = self.incoming.stamps[step as usize % 2];
        let Spare::Far(landing) = &mut self.spare else {
            // SAFETY: the stamp is in the area of a near PE.
            let word = unsafe { word_at(stamp) }.load(Acquire);
            self.incoming.is_streamed = word & 1 == 1;
            return Ok((word >> 1 == step).then_some(stamp + self.incoming.head));
        };
        if self.outgoing.word(Area::posted(step)).load(Acquire) < step {
            return Ok(None);
        }
        let (offset, local, rows) =
            (Offset::new(stamp) + self.incoming.head, landing.as_mut_ptr() as usize, Rows::one(landing.len()));
        let get =
            Transfer { direction: Direction::Get, pe: self.pe, offset, local, rows, completion: Completion::Blocking };
        // SAFETY: the neighbour's buffer is as long as the landing.
        unsafe { self.segment.transfer(get) }.map(|()| Some(local))
    }
}
