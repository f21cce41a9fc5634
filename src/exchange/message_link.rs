//! The link with an inter-node neighbour, by point-to-point messages.

use std::sync::Arc;

use super::gpu_packer::GpuPacker;
use super::handshake::PeerParameters;
use super::link::Link;
use super::message_lane::{LaneOptions, Message, MessageLane};
use super::piece::{Piece, PieceGroup, PieceSide};
use super::step::Step;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device::Engine;
use crate::lookup::on_host::host_buffer;
use crate::team::Team;
use crate::transport::point_to_point::{Envelope, MessageRequest, PointToPoint};

/// Makes a `call` of the library with the context of `gpu` current, which a library that accesses GPU memory expects.
#[inline(always)]
fn in_context<T>(gpu: Option<&Engine>, call: impl FnOnce() -> Result<T>) -> Result<T> {
    match gpu {
        None => call(),
        Some(engine) => engine.for_library(call),
    }
}

/// The messages of one step, with one neighbour.
struct Requests {
    point_to_point: Arc<dyn PointToPoint>,
    /// The neighbour's number in the library.
    rank: Pe,
    /// The tags of the sends and of the receives.
    tags: [u16; 2],
    /// In the order of their starts, each with the GPU that its memory is on.
    all: Vec<(MessageRequest, Option<&'static Engine>)>,
    /// How many of them are complete.
    complete: usize,
}

impl Requests {
    /// # Safety
    /// The message's memory stays valid until [`test`](Self::test) has found all complete.
    #[inline]
    unsafe fn begin(&mut self, side: PieceSide, Message { addresses, gpu }: Message) -> Result<()> {
        let envelope =
            Envelope { is_send: side == PieceSide::Send, pe: self.rank, tag: self.tags[side as usize], addresses };
        // SAFETY: as the caller promises.
        self.all.push((in_context(gpu, || unsafe { self.point_to_point.begin(envelope) })?, gpu));
        Ok(())
    }

    /// Says whether the first `count` are complete.
    #[inline]
    fn test(&mut self, count: usize) -> Result<bool> {
        while self.complete < count {
            let (request, gpu) = &mut self.all[self.complete];
            // A test makes progress on all requests, so the first that fails ends the poll.
            if !in_context(*gpu, || self.point_to_point.test(request, None))? {
                return Ok(false);
            }
            self.complete += 1;
        }
        Ok(true)
    }
}

pub struct MessageLink {
    peer: Pe,
    outgoing: MessageLane,
    incoming: MessageLane,
    requests: Requests,
    /// This step's number of arrays, and the neighbour's once that is known.
    arrays: usize,
    their_arrays: Option<usize>,
    /// Takes the messages of a neighbour's surplus arrays.
    discarded: Box<[u8]>,
    /// How many of those messages have got their partner in this step.
    surplus_answered: usize,
}

impl MessageLink {
    /// `groups` correspond to those of `parameters`, which the handshake has completed.
    pub fn new(
        team: &Team,
        point_to_point: Arc<dyn PointToPoint>,
        pieces: &[Piece],
        groups: &[PieceGroup],
        parameters: &PeerParameters,
        options: LaneOptions,
    ) -> Result<Self> {
        let rank = team.members.rank_of(parameters.peer);
        let tags = [parameters.their_endpoint as u16, parameters.our_endpoint as u16];
        let mut link = Self {
            peer: parameters.peer,
            outgoing: MessageLane::new(PieceSide::Send, pieces, groups, parameters, options)?,
            incoming: MessageLane::new(PieceSide::Receive, pieces, groups, parameters, options)?,
            requests: Requests { point_to_point, rank, tags, all: Vec::new(), complete: 0 },
            arrays: 0,
            their_arrays: None,
            discarded: Box::default(),
            surplus_answered: 0,
        };
        link.reserve(1)?;
        Ok(link)
    }

    /// Makes room on the GPU that has the pieces of `step`. The link must have room for its arrays.
    pub fn prepare_gpu(&mut self, step: &Step) -> Result<()> {
        self.outgoing.prepare_gpu(step)?;
        self.incoming.prepare_gpu(step)
    }

    /// Tells the `packer` where the messages of `step` are.
    pub fn place_on_gpu(&self, step: &Step, packer: &mut GpuPacker) {
        self.outgoing.place_on_gpu(step, packer);
        self.incoming.place_on_gpu(step, packer);
    }

    /// Starts the receives of `step`. It comes before [`Link::start`] on any link, so that early data finds its receive posted.
    ///
    /// # Safety
    /// As for [`Link::start`].
    pub unsafe fn start_receives(&mut self, step: &Step) -> Result<()> {
        self.requests.all.clear();
        self.requests.complete = 0;
        self.arrays = step.arrays.len();
        self.their_arrays = None;
        self.surplus_answered = 0;
        // SAFETY: the caller vouches for the pieces, and an exchange that is under way keeps its links.
        self.incoming.for_each_message(step, |message| unsafe { self.requests.begin(PieceSide::Receive, message) })
    }

    /// Makes progress on the messages. The result is as for [`Link::poll`].
    pub fn advance(&mut self) -> Result<Option<usize>> {
        if self.their_arrays.is_none() {
            // The first request receives the header, if there is one.
            if !self.requests.test(1)? {
                return Ok(None);
            }
            let their_arrays = self.incoming.header().unwrap_or(1);
            if their_arrays > self.arrays {
                self.answer_surplus(their_arrays)?;
            } else if their_arrays == self.arrays {
                self.outgoing.agree_on(self.arrays);
                self.incoming.agree_on(self.arrays);
            }
            self.their_arrays = Some(their_arrays);
        }
        Ok(if self.requests.test(self.requests.all.len())? { self.their_arrays } else { None })
    }

    /// Gives the neighbour's messages for its surplus arrays their partners, so that its step ends too, and the next one finds
    /// both PEs in step.
    #[cold]
    fn answer_surplus(&mut self, their_arrays: usize) -> Result<()> {
        let surplus = self.arrays..their_arrays;
        // A wait that has failed here may be repeated, and must then go on where it stopped.
        if self.surplus_answered == 0 {
            self.discarded = host_buffer(self.incoming.later_sizes(surplus.clone()).max().unwrap_or(0))?;
        }
        let start = self.discarded.as_mut_ptr() as usize;
        let receives = self.incoming.later_sizes(surplus.clone()).map(|bytes| (PieceSide::Receive, bytes));
        let sends = self.outgoing.later_sizes(surplus).map(|_| (PieceSide::Send, 0));
        for (side, bytes) in receives.chain(sends).skip(self.surplus_answered) {
            // SAFETY: the link keeps that memory, and nothing reads it.
            unsafe { self.requests.begin(side, Message { addresses: start..start + bytes, gpu: None }) }?;
            self.surplus_answered += 1;
        }
        Ok(())
    }
}

impl Link for MessageLink {
    fn peer(&self) -> Pe {
        self.peer
    }

    fn reserve(&mut self, arrays: usize) -> Result<()> {
        self.outgoing.reserve(arrays)?;
        self.incoming.reserve(arrays)?;
        self.requests.all.clear();
        self.requests.all.reserve(self.outgoing.most_messages(arrays) + self.incoming.most_messages(arrays));
        Ok(())
    }

    unsafe fn start(&mut self, step: &Step) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.outgoing.pack(step) };
        // SAFETY: the caller vouches for the pieces, and an exchange that is under way keeps its links.
        self.outgoing.for_each_message(step, |message| unsafe { self.requests.begin(PieceSide::Send, message) })
    }

    unsafe fn poll(&mut self, _: &Step) -> Result<Option<usize>> {
        self.advance()
    }

    unsafe fn unpack(&mut self, step: &Step) {
        // SAFETY: as the caller promises.
        unsafe { self.incoming.unpack(step) }
    }
}
