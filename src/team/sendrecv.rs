//! Data of any length from one PE to another, while both are in the same collective call.
//!
//! Between nodes it goes by point-to-point messages, where the library has them. Otherwise it goes through two slots in the
//! sender's window, a chunk at a time. A slot's first word names the receiver and the length, and the receiver clears that word
//! when it has taken the chunk. So the memory is the same for any number of PEs.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::mailboxes;
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::watchdog::Activity;
use crate::transport::point_to_point::{COLLECTIVE_TAG, Envelope, MessageRequest, PointToPoint};
use crate::transport::wait::Waiter;
use crate::transport::{Completion, Direction, LARGEST_CHUNK, Rows, Segment, Transfer, copy, word_at};

/// Data up to this length is always one chunk, and so may be shorter than its receiver's buffer.
pub const CHUNK_BYTES: usize = 64 << 10;

const HEAD_BYTES: usize = 128;
const SLOT_BYTES: usize = HEAD_BYTES + CHUNK_BYTES;

/// What the slots take of the window. They follow the mailboxes.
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
struct Flow {
    pe: Pe,
    is_send: bool,
    /// The addresses that are still to be sent or received.
    rest: Range<usize>,
    chunks_done: usize,
    is_over: bool,
    /// The point-to-point message that is under way.
    request: Option<MessageRequest>,
}

impl Flow {
    fn new(buffer: Option<PeerBuffer>, is_send: bool) -> Self {
        let is_over = buffer.is_none();
        let PeerBuffer { pe, addresses } = buffer.unwrap_or(PeerBuffer::new(Pe(0), 0..0));
        Self { pe, is_send, rest: addresses, chunks_done: 0, is_over, request: None }
    }

    fn next_chunk(&self, chunk_bytes: usize) -> Range<usize> {
        self.rest.start..self.rest.start + self.rest.len().min(chunk_bytes)
    }

    /// Notes that a chunk of `bytes` is done. One that is not full is the last.
    fn advance(&mut self, bytes: usize, chunk_bytes: usize) {
        self.rest.start += bytes;
        self.chunks_done += 1;
        self.is_over = self.rest.is_empty() || bytes < chunk_bytes;
    }
}

fn slot_offset(chunk: usize) -> Offset {
    Offset::new(mailboxes::BYTES) + chunk % 2 * SLOT_BYTES
}

/// The first word of a slot that holds `bytes` for `receiver`. That of an empty slot is 0.
fn slot_head(receiver: Pe, bytes: usize) -> u64 {
    (receiver.0 as u64 + 1) << 32 | bytes as u64
}

/// How many bytes a slot with this first word holds for `receiver`, if it is for that PE.
fn bytes_for(receiver: Pe, head: u64) -> Option<usize> {
    (head >> 32 == receiver.0 as u64 + 1).then_some(head as u32 as usize)
}

/// The ways by which data reaches the other members.
pub struct Sendrecv {
    pub window: &'static Segment,
    pub point_to_point: Option<&'static dyn PointToPoint>,
    pub waiter: Waiter,
    pub my_pe: Pe,
}

impl Sendrecv {
    /// Empties this PE's slots in `window`, which no other PE may be using yet.
    pub fn clear(window: &Segment) {
        for chunk in 0..2 {
            window.word(slot_offset(chunk)).store(0, Release);
        }
    }

    /// The library's messages, if they are the way to `pe`.
    #[inline]
    pub fn messages_to(&self, pe: Pe) -> Option<&'static dyn PointToPoint> {
        self.point_to_point.filter(|_| !self.window.is_direct(pe))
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
        let uses_messages = outgoing.iter().chain(&incoming).any(|buffer| self.messages_to(buffer.pe).is_some());
        let waiter = Waiter { polls_progress: uses_messages, ..self.waiter };
        let mut outgoing = Flow::new(outgoing, true);
        let mut incoming = Flow::new(incoming, false);
        let start = incoming.rest.start;

        // A receive that is posted before its message comes spares that message a copy.
        if let Some(messages) = self.messages_to(incoming.pe).filter(|_| !incoming.is_over) {
            // SAFETY: as the caller promises.
            unsafe { begin_message(messages, &mut incoming) }?;
        }
        // Each chunk starts a new wait, so the watchdog times a stall and not a long transfer.
        while !(outgoing.is_over && incoming.is_over) {
            // SAFETY: as the caller promises.
            let mut step_both = || unsafe { Ok(self.step(&mut outgoing)? | self.step(&mut incoming)?) };
            waiter
                .until(|| activity, || Some(step_both()).filter(|has_moved: &Result<bool>| *has_moved != Ok(false)))?;
        }
        self.wait_for_inter_node_reader(&outgoing, activity);
        Ok(incoming.rest.start - start)
    }

    /// Moves the next chunk of `flow` if it can, and says whether it has.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    unsafe fn step(&self, flow: &mut Flow) -> Result<bool> {
        if flow.is_over {
            return Ok(false);
        }
        // SAFETY: as the caller promises.
        unsafe {
            match self.messages_to(flow.pe) {
                Some(messages) => test_message(messages, flow),
                None if flow.is_send => Ok(self.write_slot(flow)),
                None => self.read_slot(flow),
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn write_slot(&self, flow: &mut Flow) -> bool {
        let slot = slot_offset(flow.chunks_done);
        let head = self.window.word(slot);
        if head.load(Acquire) != 0 {
            return false;
        }
        let chunk = flow.next_chunk(CHUNK_BYTES);
        // SAFETY: the slot is free and large enough, and the caller vouches for the chunk.
        unsafe { copy::copy_awaited(self.window.own_address(slot + HEAD_BYTES), chunk.start, chunk.len()) };
        head.store(slot_head(flow.pe, chunk.len()), Release);
        flow.advance(chunk.len(), CHUNK_BYTES);
        true
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn read_slot(&self, flow: &mut Flow) -> Result<bool> {
        let slot = slot_offset(flow.chunks_done);
        let direct_head = self.window.direct_address(flow.pe, slot);
        let head = match direct_head {
            // SAFETY: the word is the first of the sender's slot.
            Some(address) => unsafe { word_at(address) }.load(Acquire),
            None => self.window.fetch_word(flow.pe, slot)?,
        };
        let Some(bytes) = bytes_for(self.my_pe, head) else { return Ok(false) };
        assert!(bytes <= flow.rest.len(), "the PEs have agreed on the length");
        let get = Transfer {
            direction: Direction::Get,
            pe: flow.pe,
            offset: slot + HEAD_BYTES,
            local: flow.rest.start,
            rows: Rows::one(bytes),
            completion: Completion::Blocking,
        };
        // SAFETY: the chunk lies in the slot, and fits what is left of the caller's buffer.
        unsafe { self.window.transfer(get) }?;
        self.window.post(flow.pe, slot, &[0])?;
        if direct_head.is_none() {
            // Without this, the next get could overtake the put, and find the old word.
            self.waiter.transport.quiet()?;
        }
        flow.advance(bytes, CHUNK_BYTES);
        Ok(true)
    }

    /// Waits until a receiver on another node has read this PE's slots. Its gets may need this PE to make progress.
    fn wait_for_inter_node_reader(&self, outgoing: &Flow, activity: Option<Activity>) {
        let is_read_by_gets = self.point_to_point.is_none() && !self.window.is_direct(outgoing.pe);
        if outgoing.chunks_done > 0 && is_read_by_gets {
            let is_read = |chunk| bytes_for(outgoing.pe, self.window.word(slot_offset(chunk)).load(Acquire)).is_none();
            self.waiter.until(|| activity, || (is_read(0) && is_read(1)).then_some(()));
        }
    }
}

/// Starts the next message of `flow`, unless one is under way.
///
/// # Safety
/// As for [`Sendrecv::run`], which returns only when the message is complete.
unsafe fn begin_message<'a>(messages: &dyn PointToPoint, flow: &'a mut Flow) -> Result<&'a mut MessageRequest> {
    let addresses = flow.next_chunk(LARGEST_CHUNK);
    let envelope = Envelope { is_send: flow.is_send, pe: flow.pe, tag: COLLECTIVE_TAG, addresses };
    match &mut flow.request {
        Some(request) => Ok(request),
        // SAFETY: as the caller promises.
        vacant => Ok(vacant.insert(unsafe { messages.begin(envelope) }?)),
    }
}

/// Says whether the next message of `flow` is complete.
///
/// # Safety
/// As for [`begin_message`].
unsafe fn test_message(messages: &dyn PointToPoint, flow: &mut Flow) -> Result<bool> {
    let mut bytes = flow.next_chunk(LARGEST_CHUNK).len();
    let received_bytes = (!flow.is_send).then_some(&mut bytes);
    // SAFETY: as the caller promises.
    let is_complete = messages.test(unsafe { begin_message(messages, flow) }?, received_bytes)?;
    if is_complete {
        flow.request = None;
        flow.advance(bytes, LARGEST_CHUNK);
    }
    Ok(is_complete)
}
