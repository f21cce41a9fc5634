//! Data of any length from one PE to another, while both are in the same collective call.
//!
//! Where there are no messages, it goes through two slots of the sender's control window, a chunk at a time. A slot's
//! first word names the receiver and the length, and the receiver clears it. So the memory is the same for any number of PEs.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::Pod;

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report;
use crate::diag::watchdog::Activity;
use crate::transport::messenger::{COLLECTIVE_TAG, Envelope, Messenger, Request};
use crate::transport::wait::Waiter;
use crate::transport::{Completion, Direction, LARGEST_PIECE, Rows, Segment, Transfer, copy, word_at};

/// Data up to this length is always one chunk, and so may be shorter than its receiver's room.
pub const CHUNK_BYTES: usize = 64 << 10;

const HEAD_BYTES: usize = 128;
const SLOT_BYTES: usize = HEAD_BYTES + CHUNK_BYTES;
pub const BYTES: usize = 2 * SLOT_BYTES;

#[derive(Clone, Copy)]
pub struct Pipes {
    pub control: &'static Segment,
    /// Where the slots are in it.
    pub slots: usize,
    pub messenger: Option<&'static dyn Messenger>,
    pub waiter: Waiter,
    pub my_pe: Pe,
    /// What a slow wait tells the watchdog, unless its caller has.
    pub activity: Option<Activity>,
}

/// Ends the job, whatever the error mode, for a message of a collective call that can't be sent or received. The other PEs
/// are waiting for it, and there is no way left to tell them.
#[cold]
pub(super) fn end_job_for_lost_message(error: Error) -> ! {
    report::fatal(&error.while_doing(format_args!("a collective call can't reach the other PEs, which ends the job")))
}

/// One direction of a swap.
struct Flow {
    pe: Pe,
    rest: Range<usize>,
    chunks: usize,
    is_over: bool,
    request: Option<Request>,
}

impl Flow {
    fn new(part: Option<(Pe, Range<usize>)>) -> Self {
        let (is_over, (pe, rest)) = (part.is_none(), part.unwrap_or((Pe(0), 0..0)));
        Self { pe, rest, chunks: 0, is_over, request: None }
    }

    fn next_chunk(&self, most: usize) -> Range<usize> {
        self.rest.start..self.rest.start + self.rest.len().min(most)
    }

    fn advance(&mut self, bytes: usize, most: usize) {
        (self.rest.start, self.chunks) = (self.rest.start + bytes, self.chunks + 1);
        self.is_over = self.rest.is_empty() || bytes < most;
    }
}

impl Pipes {
    #[inline]
    pub fn messenger_to(&self, pe: Pe) -> Option<&'static dyn Messenger> {
        self.messenger.filter(|_| self.control.direct_address(pe, 0).is_none())
    }

    /// Frees this PE's slots, which no other PE may be looking at yet.
    pub fn clear(&self) {
        (0..2).for_each(|chunk| self.control.word(self.slot(chunk)).store(0, Release));
    }

    /// [`swap`](Self::swap) for slices. Gives the number of elements received.
    pub fn swap_slices<T: Pod>(&self, outgoing: Option<(Pe, &[T])>, incoming: Option<(Pe, &mut [T])>) -> usize {
        let addresses = |elements: Range<*const T>| elements.start as usize..elements.end as usize;
        let outgoing = outgoing.map(|(pe, elements)| (pe, addresses(elements.as_ptr_range())));
        let incoming = incoming.map(|(pe, elements)| (pe, elements.as_mut_ptr_range()));
        let incoming = incoming.map(|(pe, elements)| (pe, addresses(elements.start..elements.end)));
        // SAFETY: both slices are borrowed until the swap is over.
        unsafe { self.swap(outgoing, incoming) / size_of::<T>() }
    }

    /// Sends to one other PE and receives from one, at the same time. Gives the number of bytes received.
    ///
    /// # Safety
    /// The one range can be read and the other written by the CPU.
    pub unsafe fn swap(&self, outgoing: Option<(Pe, Range<usize>)>, incoming: Option<(Pe, Range<usize>)>) -> usize {
        // SAFETY: as the caller promises. After a failure a receive may still be posted, so that doesn't return.
        unsafe { self.try_swap(outgoing, incoming) }.unwrap_or_else(|error| end_job_for_lost_message(error))
    }

    unsafe fn try_swap(
        &self,
        outgoing: Option<(Pe, Range<usize>)>,
        incoming: Option<(Pe, Range<usize>)>,
    ) -> Result<usize> {
        let polls_progress =
            [&outgoing, &incoming].into_iter().flatten().any(|(pe, _)| self.messenger_to(*pe).is_some());
        let (mut outgoing, mut incoming) = (Flow::new(outgoing), Flow::new(incoming));
        let start = incoming.rest.start;
        // A receive that is posted first spares its message a copy.
        // SAFETY: as the caller promises.
        unsafe { self.by_message(&mut incoming, false, false) }?;
        // SAFETY: as the caller promises.
        let mut step = || unsafe {
            let moved = [(&mut outgoing, true), (&mut incoming, false)].map(|(flow, is_send)| self.step(flow, is_send));
            let [sent, received] = moved;
            Ok((sent? | received?, outgoing.is_over && incoming.is_over))
        };
        let waiter = Waiter { polls_progress, ..self.waiter };
        // Each chunk starts the wait anew.
        let mut poll = || Some(step()).filter(|result: &Result<_>| *result != Ok((false, false)));
        while !waiter.until(|| self.activity, &mut poll)?.1 {}
        self.wait_for_far_reader(&outgoing);
        Ok(incoming.rest.start - start)
    }

    /// Says whether it has moved a chunk.
    #[inline]
    unsafe fn step(&self, flow: &mut Flow, is_send: bool) -> Result<bool> {
        // SAFETY: as the callers promise.
        unsafe {
            match (flow.is_over, self.messenger_to(flow.pe), is_send) {
                (true, ..) => Ok(false),
                (_, Some(_), _) => self.by_message(flow, is_send, true),
                (_, None, true) => Ok(self.fill_slot(flow)),
                (_, None, false) => self.empty_slot(flow),
            }
        }
    }

    unsafe fn by_message(&self, flow: &mut Flow, is_send: bool, tests: bool) -> Result<bool> {
        let Some(messenger) = self.messenger_to(flow.pe).filter(|_| !flow.is_over) else { return Ok(false) };
        let addresses = flow.next_chunk(LARGEST_PIECE);
        let mut bytes = addresses.len();
        let request = match &mut flow.request {
            Some(request) => request,
            // SAFETY: the swap returns only when the message is complete.
            none => none
                .insert(unsafe { messenger.begin(Envelope { is_send, pe: flow.pe, tag: COLLECTIVE_TAG, addresses }) }?),
        };
        let is_done = tests && messenger.test(request, (!is_send).then_some(&mut bytes))?;
        if is_done {
            flow.request = None;
            flow.advance(bytes, LARGEST_PIECE);
        }
        Ok(is_done)
    }

    fn slot(&self, chunk: usize) -> usize {
        self.slots + chunk % 2 * SLOT_BYTES
    }

    unsafe fn fill_slot(&self, flow: &mut Flow) -> bool {
        let (slot, chunk) = (self.slot(flow.chunks), flow.next_chunk(CHUNK_BYTES));
        let head = self.control.word(slot);
        if head.load(Acquire) != 0 {
            return false;
        }
        // SAFETY: the slot is free and large enough, and the caller vouches for the chunk.
        unsafe { copy::hand_over(self.control.base() + slot + HEAD_BYTES, chunk.start, chunk.len()) };
        head.store((flow.pe.0 as u64 + 1) << 32 | chunk.len() as u64, Release);
        flow.advance(chunk.len(), CHUNK_BYTES);
        true
    }

    unsafe fn empty_slot(&self, flow: &mut Flow) -> Result<bool> {
        let (slot, pe) = (self.slot(flow.chunks), flow.pe);
        let get = |offset, local, bytes| {
            let (direction, completion) = (Direction::Get, Completion::Blocking);
            // SAFETY: the range lies in the slot, and the callers below have room for it.
            unsafe {
                self.control.transfer(Transfer { direction, pe, offset, local, rows: Rows::one(bytes), completion })
            }
        };
        let (near, mut head) = (self.control.direct_address(pe, slot), 0u64);
        match near {
            // SAFETY: the word is the slot's first.
            Some(address) => head = unsafe { word_at(address) }.load(Acquire),
            None => get(slot, &raw mut head as usize, size_of::<u64>())?,
        }
        if head >> 32 != self.my_pe.0 as u64 + 1 {
            return Ok(false);
        }
        let bytes = head as u32 as usize;
        assert!(bytes <= flow.rest.len(), "the PEs have agreed on the length");
        get(slot + HEAD_BYTES, flow.rest.start, bytes)?;
        self.control.post(pe, slot, &[0])?;
        if near.is_none() {
            // Or the next get could find the old word.
            self.waiter.transport.quiet()?;
        }
        flow.advance(bytes, CHUNK_BYTES);
        Ok(true)
    }

    /// A get may need this PE's progress, so it stays until its slots are read.
    fn wait_for_far_reader(&self, Flow { pe, chunks, .. }: &Flow) {
        if *chunks > 0 && self.messenger.is_none() && self.control.direct_address(*pe, 0).is_none() {
            let is_read = |chunk| self.control.word(self.slot(chunk)).load(Acquire) >> 32 != pe.0 as u64 + 1;
            self.waiter.until(|| self.activity, || (is_read(0) && is_read(1)).then_some(()));
        }
    }
}
