//! The link with an inter-node neighbour, by persistent point-to-point messages.

use std::ops::Range;
use std::sync::Arc;

use super::gpu_packer::GpuLayout;
use super::handshake::PeerParameters;
use super::link::Link;
use super::piece::{Group, Piece, PieceSide, as_contiguous, bytes_of, common_gpu, pack, pieces_in, unpack};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device::{Engine, Location};
use crate::lookup::on_host::host_buffer;
use crate::team::{ContextStatus, Team};
use crate::transport::LARGEST_CHUNK;
use crate::transport::point_to_point::{Envelope, MessageRequest, PointToPoint};

/// A group of this size or more is a message of its own, which may then need no packing. Smaller groups share one message.
const LEAST_OWN_MESSAGE_BYTES: usize = 64 << 10;

/// Contiguous data that is sent, or received, in every step.
#[derive(Default)]
struct PersistentMessage {
    addresses: Range<usize>,
    /// The groups that the CPU packs there. There are none if the message is a contiguous piece, or if a GPU packs it.
    packed: Vec<Group>,
    /// The memory of `addresses`, if the CPU packs.
    _buffer: Box<[u8]>,
    /// The GPU that `addresses` are on, if they are not host memory.
    gpu: Option<&'static Engine>,
    /// One request for each [`LARGEST_CHUNK`] of the data.
    requests: Vec<MessageRequest>,
    /// How many of the requests are complete in this step.
    complete: usize,
}

impl PersistentMessage {
    fn new(pieces: &mut [Piece], groups: Vec<Group>, layout: &mut GpuLayout) -> Result<Self> {
        let bytes = bytes_of(pieces_in(pieces, &groups));
        if let Some(ordinal) = common_gpu(pieces_in(pieces, &groups)) {
            let location = layout.message_location;
            let start = layout.allocate(ordinal, location, bytes)?;
            layout.place(ordinal, pieces_in(pieces, &groups), [start; 2]);
            let gpu = if location == Location::Device { Some(Engine::of(ordinal)?) } else { None };
            return Ok(Self { addresses: start..start + bytes, gpu, ..Self::default() });
        }
        for group in &groups {
            layout.place_on_host(&mut pieces[group.clone()])?;
        }
        if let [group] = &groups[..]
            && let Some(addresses) = as_contiguous(&pieces[group.clone()])
        {
            return Ok(Self { addresses, ..Self::default() });
        }
        let mut buffer = host_buffer(bytes)?;
        let start = buffer.as_mut_ptr() as usize;
        Ok(Self { addresses: start..start + bytes, packed: groups, _buffer: buffer, ..Self::default() })
    }

    /// Divides the groups of one `side` into messages. The neighbour divides its matching groups in the same way.
    fn all_of(side: PieceSide, pieces: &mut [Piece], groups: &[Group], layout: &mut GpuLayout) -> Result<Vec<Self>> {
        let on_side = groups.iter().filter(|group| pieces[group.start].side == side).cloned();
        let (large, small): (Vec<_>, Vec<_>) =
            on_side.partition(|group| bytes_of(&pieces[group.clone()]) >= LEAST_OWN_MESSAGE_BYTES);
        let mut messages = Vec::new();
        if !small.is_empty() {
            messages.push(Self::new(pieces, small, layout)?);
        }
        for group in large {
            messages.push(Self::new(pieces, vec![group], layout)?);
        }
        Ok(messages)
    }

    fn start(&mut self, point_to_point: &dyn PointToPoint) -> Result<()> {
        self.complete = 0;
        in_context(self.gpu, || self.requests.iter_mut().try_for_each(|request| point_to_point.start(request)))
    }
}

/// Makes a `call` of the library with the context of `gpu` current, which a library that accesses GPU memory expects.
#[inline(always)]
fn in_context<T>(gpu: Option<&Engine>, call: impl FnOnce() -> Result<T>) -> Result<T> {
    match gpu {
        None => call(),
        Some(engine) => engine.for_library(call),
    }
}

pub struct MessageLink {
    peer: Pe,
    /// The neighbour's number in the library.
    rank: Pe,
    status: &'static ContextStatus,
    point_to_point: Arc<dyn PointToPoint>,
    /// The messages of each side.
    messages: [Vec<PersistentMessage>; 2],
}

impl MessageLink {
    /// Lays out the messages for `groups`, which are those of one neighbour. [`connect`](Self::connect) must follow.
    pub fn new(
        team: &Team,
        point_to_point: Arc<dyn PointToPoint>,
        pieces: &mut [Piece],
        groups: &[Group],
        layout: &mut GpuLayout,
    ) -> Result<Self> {
        let sends = PersistentMessage::all_of(PieceSide::Send, pieces, groups, layout)?;
        let receives = PersistentMessage::all_of(PieceSide::Receive, pieces, groups, layout)?;
        let peer = pieces[groups[0].start].pe;
        Ok(Self {
            peer,
            rank: team.members.rank_of(peer),
            status: team.context.status,
            point_to_point,
            messages: [sends, receives],
        })
    }

    /// Makes the persistent requests, once the handshake has told the tag under which the neighbour receives.
    ///
    /// # Safety
    /// The pieces' buffers are live whenever the link is under way.
    pub unsafe fn connect(&mut self, parameters: &PeerParameters) -> Result<()> {
        for side in [PieceSide::Send, PieceSide::Receive] {
            let is_send = side == PieceSide::Send;
            let tag = if is_send { parameters.their_endpoint } else { parameters.our_endpoint } as u16;
            for PersistentMessage { addresses, requests, gpu, .. } in &mut self.messages[side as usize] {
                for start in addresses.clone().step_by(LARGEST_CHUNK) {
                    let addresses = start..addresses.end.min(start + LARGEST_CHUNK);
                    let envelope = Envelope { is_send, pe: self.rank, tag, addresses };
                    // SAFETY: as the caller promises.
                    requests.push(in_context(*gpu, || unsafe { self.point_to_point.prepare(envelope) })?);
                }
            }
        }
        Ok(())
    }

    /// Fails if this thread may not use the library.
    pub fn check_thread(&self) -> Result<()> {
        self.point_to_point.check_thread()
    }

    /// Starts the receives of a step. It comes before [`Link::start`] on any link, so that early data finds its receive posted.
    pub fn start_receives(&mut self) -> Result<()> {
        self.messages[PieceSide::Receive as usize]
            .iter_mut()
            .try_for_each(|message| message.start(&*self.point_to_point))
    }
}

impl Link for MessageLink {
    fn peer(&self) -> Pe {
        self.peer
    }

    unsafe fn start(&mut self, pieces: &[Piece], _step: u64) -> Result<()> {
        for message in &mut self.messages[PieceSide::Send as usize] {
            // SAFETY: the caller vouches for the pieces, and the message's last send is complete.
            unsafe { pack(pieces, &message.packed, message.addresses.start) };
            message.start(&*self.point_to_point)?;
        }
        Ok(())
    }

    unsafe fn poll(&mut self, pieces: &[Piece], _step: u64) -> Result<bool> {
        for side in [PieceSide::Receive, PieceSide::Send] {
            for PersistentMessage { packed, addresses, requests, complete, gpu, .. } in
                &mut self.messages[side as usize]
            {
                while let Some(request) = requests.get_mut(*complete) {
                    // A test makes progress on all requests, so the first that fails ends the poll.
                    if !in_context(*gpu, || self.point_to_point.test(request, None))? {
                        return Ok(false);
                    }
                    *complete += 1;
                    if side == PieceSide::Receive && *complete == requests.len() {
                        // SAFETY: the caller vouches for the pieces, and all of the message has arrived.
                        unsafe { unpack(pieces, packed, addresses.start) };
                    }
                }
            }
        }
        Ok(true)
    }
}

impl Drop for MessageLink {
    fn drop(&mut self) {
        // Once the team is closed, MPI may have been finalized, or this may be a forked child. Neither may call it.
        if !self.status.is_open() {
            return;
        }
        for request in self.messages.iter_mut().flatten().flat_map(|message| &mut message.requests) {
            self.point_to_point.free(request);
        }
    }
}
