//! Data of any length from one PE to another, while both are in the same collective call.
//!
//! Between nodes it goes by point-to-point messages, where the library has them. Otherwise it goes through two slots in the
//! sender's block, a chunk at a time. A slot's first word names the receiver and the length, and the receiver clears that word
//! when it has taken the chunk. So the memory is the same for any number of PEs.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::block::TeamBlock;
use super::members::Members;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::watchdog::Activity;
use crate::transport::point_to_point::{Envelope, MessageRequest, PointToPoint};
use crate::transport::wait::Waiter;
use crate::transport::{LARGEST_CHUNK, copy, word_at};

/// The most that a slot holds.
pub const CHUNK_BYTES: usize = 64 << 10;

/// A gather's message goes in pieces of this size. Open MPI on TCP sends those with no handshake, which would be one more round.
pub(super) const EAGER_BYTES: usize = 60 << 10;

const HEAD_BYTES: usize = 128;
const SLOT_BYTES: usize = HEAD_BYTES + CHUNK_BYTES;

/// What the slots take of each member's block.
pub const BYTES: usize = 2 * SLOT_BYTES;

/// Host memory that is sent to a peer, or received from it.
#[derive(Clone)]
pub struct PeerBuffer {
    pub pe: Pe,
    pub addresses: Range<usize>,
}

impl PeerBuffer {
    pub fn new(pe: Pe, addresses: Range<usize>) -> Self {
        Self { pe, addresses }
    }
}

/// The progress of a send or of a receive.
struct Flow<'a> {
    pe: Pe,
    is_send: bool,
    /// The library's messages, if they are the way to `pe`.
    messages: Option<&'a dyn PointToPoint>,
    /// The size of those messages. The first that is shorter ends the flow.
    message_bytes: usize,
    /// The addresses that are still to be sent or received.
    rest: Range<usize>,
    chunks_done: usize,
    is_over: bool,
    /// The point-to-point message that is under way.
    request: Option<MessageRequest>,
}

impl Flow<'_> {
    fn next_chunk(&self, chunk_bytes: usize) -> Range<usize> {
        self.rest.start..self.rest.start + self.rest.len().min(chunk_bytes)
    }

    /// Notes that a chunk of `bytes` is done.
    fn advance(&mut self, bytes: usize, is_last: bool) {
        self.rest.start += bytes;
        self.chunks_done += 1;
        self.is_over = is_last;
    }
}

/// The first word of a slot that holds a chunk. That of an empty slot is 0.
struct SlotHead {
    receiver: Pe,
    bytes: usize,
    is_last: bool,
}

impl SlotHead {
    fn to_word(&self) -> u64 {
        (self.receiver.0 as u64 + 1) << 32 | (self.bytes as u64) << 1 | u64::from(self.is_last)
    }

    /// The head in `word`, if the chunk is for `receiver`.
    fn for_receiver(receiver: Pe, word: u64) -> Option<Self> {
        let head = Self { receiver, bytes: word as u32 as usize >> 1, is_last: word & 1 == 1 };
        (word >> 32 == receiver.0 as u64 + 1).then_some(head)
    }
}

/// The ways by which data reaches the other members.
pub struct Sendrecv {
    pub members: Members,
    pub block: Arc<TeamBlock>,
    /// Where the slots are in each block.
    pub offset: usize,
    pub point_to_point: Option<Arc<dyn PointToPoint>>,
    pub waiter: Waiter,
}

impl Sendrecv {
    /// Empties the slots at `address`.
    ///
    /// # Safety
    /// They are this PE's, and no other is using them yet.
    pub unsafe fn clear(address: usize) {
        for chunk in 0..2 {
            // SAFETY: as the caller promises.
            unsafe { word_at(address + chunk * SLOT_BYTES) }.store(0, Release);
        }
    }

    /// The library's messages, if they are the way to `pe`.
    #[inline]
    fn messages_to(&self, pe: Pe) -> Option<&dyn PointToPoint> {
        self.point_to_point.as_deref().filter(|_| !self.block.is_direct(pe))
    }

    #[inline]
    fn flow(&self, buffer: Option<PeerBuffer>, is_send: bool) -> Flow<'_> {
        let is_over = buffer.is_none();
        let messages = buffer.as_ref().and_then(|buffer| self.messages_to(buffer.pe));
        let PeerBuffer { pe, addresses } = buffer.unwrap_or(PeerBuffer::new(Pe(0), 0..0));
        Flow {
            pe,
            is_send,
            messages,
            message_bytes: LARGEST_CHUNK,
            rest: addresses,
            chunks_done: 0,
            is_over,
            request: None,
        }
    }

    /// Sends and receives at the same time, and gives the number of bytes received. `activity` is for the watchdog.
    ///
    /// # Safety
    /// The CPU can read `outgoing` and write `incoming`. After an error a receive may still be posted, so the job must end.
    pub unsafe fn run(
        &self,
        outgoing: Option<PeerBuffer>,
        incoming: Option<PeerBuffer>,
        activity: Option<Activity>,
    ) -> Result<usize> {
        // SAFETY: as the caller promises.
        unsafe { self.run_flows([self.flow(incoming, false), self.flow(outgoing, true)], activity) }
    }

    /// As [`run`](Self::run), for one round of a gather.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn run_eagerly(
        &self,
        outgoing: Option<PeerBuffer>,
        incoming: Option<PeerBuffer>,
        activity: Option<Activity>,
    ) -> Result<usize> {
        let flow = |buffer, is_send| Flow { message_bytes: EAGER_BYTES, ..self.flow(buffer, is_send) };
        // SAFETY: as the caller promises.
        unsafe { self.run_flows([flow(incoming, false), flow(outgoing, true)], activity) }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    unsafe fn run_flows(&self, mut flows: [Flow; 2], activity: Option<Activity>) -> Result<usize> {
        let start = flows[0].rest.start;
        // SAFETY: as the caller promises.
        unsafe { self.begin_messages(&mut flows) }?;
        // SAFETY: as the caller promises.
        unsafe { self.complete(&mut flows, activity) }?;
        self.wait_for_inter_node_reader(&flows[1], activity);
        Ok(flows[0].rest.start - start)
    }

    /// For each pair, sends its first buffer to a peer and receives its second from the same peer. An empty buffer is left out.
    /// The pairs that are one of the library's messages each way all go at once. The others go in turn, so the PEs must list them
    /// in an order that can't deadlock.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn run_all(&self, pairs: &[[PeerBuffer; 2]], activity: Option<Activity>) -> Result<()> {
        let unless_empty = |buffer: &PeerBuffer| Some(buffer.clone()).filter(|buffer| !buffer.addresses.is_empty());
        let goes_at_once = |pair: &&[PeerBuffer; 2]| {
            self.messages_to(pair[0].pe).is_some() && pair.iter().all(|buffer| buffer.addresses.len() < LARGEST_CHUNK)
        };
        let by_messages = || pairs.iter().filter(goes_at_once);
        let receives = by_messages().map(|[_, incoming]| self.flow(unless_empty(incoming), false));
        let sends = by_messages().map(|[outgoing, _]| self.flow(unless_empty(outgoing), true));
        let mut flows: smallvec::SmallVec<[Flow; 2]> = receives.chain(sends).collect();
        // SAFETY: as the caller promises.
        unsafe {
            self.begin_messages(&mut flows)?;
            for [outgoing, incoming] in pairs.iter().filter(|pair| !goes_at_once(pair)) {
                self.run(unless_empty(outgoing), unless_empty(incoming), activity)?;
            }
            self.complete(&mut flows, activity)
        }
    }

    /// Starts the first message of each flow that goes by messages. Receives must come first in `flows`: one that is posted before
    /// its message comes spares that message a copy.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    unsafe fn begin_messages(&self, flows: &mut [Flow]) -> Result<()> {
        for flow in flows {
            if let Some(messages) = flow.messages {
                // SAFETY: as the caller promises.
                unsafe { self.begin_message(messages, flow) }?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    unsafe fn complete(&self, flows: &mut [Flow], activity: Option<Activity>) -> Result<()> {
        let waiter = Waiter { polls_progress: flows.iter().any(|flow| flow.messages.is_some()), ..self.waiter };
        // Each chunk starts a new wait, so the watchdog times a stall and not a long transfer.
        while !flows.iter().all(|flow| flow.is_over) {
            // SAFETY: as the caller promises.
            let step = || Some(unsafe { self.step(flows) }).filter(|has_moved| *has_moved != Ok(false));
            waiter.until(|| activity, step)?;
        }
        Ok(())
    }

    /// Moves the next chunk of each flow that can, and says whether any has.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    unsafe fn step(&self, flows: &mut [Flow]) -> Result<bool> {
        let mut has_moved = false;
        // A test that fails has made progress on all messages. Another is needed only to start a long flow's next message.
        let mut has_polled = false;
        for flow in flows.iter_mut().filter(|flow| !flow.is_over) {
            // SAFETY: as the caller promises.
            has_moved |= unsafe {
                match flow.messages {
                    Some(_) if has_polled && flow.request.is_some() && flow.rest.len() < flow.message_bytes => false,
                    Some(messages) => {
                        let is_complete = self.test_message(messages, flow)?;
                        has_polled |= !is_complete;
                        is_complete
                    }
                    None if flow.is_send => self.write_slot(flow),
                    None => self.read_slot(flow)?,
                }
            };
        }
        Ok(has_moved)
    }

    fn slot_offset(&self, chunk: usize) -> usize {
        self.offset + chunk % 2 * SLOT_BYTES
    }

    /// The first word of this PE's slot for the chunk with this number.
    fn own_slot(&self, chunk: usize) -> &AtomicU64 {
        let block = self.block.direct_address(self.members.my_pe).expect("a PE that uses slots has a block");
        // SAFETY: the slot is in the block.
        unsafe { word_at(block + self.slot_offset(chunk)) }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn write_slot(&self, flow: &mut Flow) -> bool {
        let slot = self.own_slot(flow.chunks_done);
        if slot.load(Acquire) != 0 {
            return false;
        }
        let chunk = flow.next_chunk(CHUNK_BYTES);
        let head = SlotHead { receiver: flow.pe, bytes: chunk.len(), is_last: chunk.end == flow.rest.end };
        // SAFETY: the slot is free and large enough, and the caller vouches for the chunk.
        unsafe { copy::copy_awaited(slot.as_ptr() as usize + HEAD_BYTES, chunk.start, chunk.len()) };
        slot.store(head.to_word(), Release);
        flow.advance(head.bytes, head.is_last);
        true
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn read_slot(&self, flow: &mut Flow) -> Result<bool> {
        let offset = self.slot_offset(flow.chunks_done);
        let direct_slot = self.block.direct_address(flow.pe).map(|block| block + offset);
        let mut word = 0u64;
        match direct_slot {
            // SAFETY: the word is the first of the sender's slot.
            Some(slot) => word = unsafe { word_at(slot) }.load(Acquire),
            // SAFETY: as above.
            None => unsafe { self.block.get(&raw mut word as usize, flow.pe, offset, size_of_val(&word)) }?,
        }
        let Some(head) = SlotHead::for_receiver(self.members.my_pe, word) else { return Ok(false) };
        assert!(head.bytes <= flow.rest.len(), "the PEs have agreed on the length");
        if let Some(slot) = direct_slot {
            // SAFETY: the chunk lies in the slot, and fits what is left of the caller's buffer.
            unsafe { copy::copy(flow.rest.start, slot + HEAD_BYTES, head.bytes) };
            // SAFETY: the word is the first of the sender's slot.
            unsafe { word_at(slot) }.store(0, Release);
        } else {
            // SAFETY: the chunk lies in the slot, and fits what is left of the caller's buffer.
            unsafe { self.block.get(flow.rest.start, flow.pe, offset + HEAD_BYTES, head.bytes) }?;
            self.block.post(flow.pe, offset, &[0])?;
            // Without this, the next get could overtake the put, and find the old word.
            self.block.in_window(flow.pe).0.window().quiet()?;
        }
        flow.advance(head.bytes, head.is_last);
        Ok(true)
    }

    /// Waits until a receiver on another node has read this PE's slots. Its gets may need this PE to make progress.
    fn wait_for_inter_node_reader(&self, outgoing: &Flow, activity: Option<Activity>) {
        if outgoing.chunks_done > 0 && outgoing.messages.is_none() && !self.block.is_direct(outgoing.pe) {
            let is_read = |chunk| SlotHead::for_receiver(outgoing.pe, self.own_slot(chunk).load(Acquire)).is_none();
            self.waiter.until(|| activity, || (is_read(0) && is_read(1)).then_some(()));
        }
    }

    /// Starts the next message of `flow`, unless one is under way.
    ///
    /// # Safety
    /// As for [`run`](Self::run), which returns only when the message is complete.
    #[inline]
    unsafe fn begin_message<'a>(
        &self,
        messages: &dyn PointToPoint,
        flow: &'a mut Flow,
    ) -> Result<&'a mut MessageRequest> {
        let addresses = flow.next_chunk(flow.message_bytes);
        match &mut flow.request {
            Some(request) => Ok(request),
            vacant => {
                let receiver = if flow.is_send { flow.pe } else { self.members.my_pe };
                let tag = self.members.get(receiver).tag;
                let envelope = Envelope { is_send: flow.is_send, pe: self.members.rank_of(flow.pe), tag, addresses };
                // SAFETY: as the caller promises.
                Ok(vacant.insert(unsafe { messages.begin(envelope) }?))
            }
        }
    }

    /// Says whether the next message of `flow` is complete.
    ///
    /// # Safety
    /// As for [`begin_message`](Self::begin_message).
    #[inline]
    unsafe fn test_message(&self, messages: &dyn PointToPoint, flow: &mut Flow) -> Result<bool> {
        let mut bytes = flow.next_chunk(flow.message_bytes).len();
        let received_bytes = (!flow.is_send).then_some(&mut bytes);
        // SAFETY: as the caller promises.
        let is_complete = messages.test(unsafe { self.begin_message(messages, flow) }?, received_bytes)?;
        if is_complete {
            flow.request = None;
            flow.advance(bytes, bytes < flow.message_bytes);
        }
        Ok(is_complete)
    }
}
