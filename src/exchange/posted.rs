//! The link with a neighbour on another node, by persistent messages.

use std::ops::Range;

use super::handshake::Side;
use super::packer::Layout;
use super::piece::{Piece, bytes_of, copy_messages, in_a_row, one_gpu};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::device::{Engine, Location};
use crate::lookup::on_host::host_buffer;
use crate::team::Team;
use crate::transport::LARGEST_PIECE;
use crate::transport::point_to_point::{Envelope, MessageRequest, PointToPoint};

/// All that goes one way is packed into one message. From this size on, a tag's data goes by itself, as it may then need no packing.
const ALONE_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Parcel {
    /// The pieces that are packed, as ranges of the exchange's.
    packed: Vec<Range<usize>>,
    addresses: Range<usize>,
    _buffer: Box<[u8]>,
    /// The GPU whose memory the library is given.
    gpu: Option<&'static Engine>,
    requests: Vec<MessageRequest>,
    /// How many of the requests are complete.
    done: usize,
}

pub struct PostedLink {
    team: &'static Team,
    messenger: &'static dyn PointToPoint,
    /// For each side.
    parcels: [Vec<Parcel>; 2],
}

impl Parcel {
    fn new(pieces: &mut [Piece], messages: Vec<Range<usize>>, layout: &mut Layout) -> Result<Self> {
        let bytes = messages.iter().map(|message| bytes_of(&pieces[message.clone()])).fold(0, usize::saturating_add);
        let at = |addresses| Self { addresses, ..Self::default() };
        let all = || messages.iter().flat_map(|message| &pieces[message.clone()]);
        if let Some(ordinal) = one_gpu(all()) {
            let is_direct = layout.messages == Location::Device;
            let start = layout.buffer(ordinal, layout.messages, bytes)?;
            layout.place(ordinal, all(), [start; 2]);
            return Ok(Self { gpu: is_direct.then(|| Engine::of(ordinal)).transpose()?, ..at(start..start + bytes) });
        }
        messages.iter().try_for_each(|message| layout.bring_to_host(&mut pieces[message.clone()]))?;
        if let [message] = &messages[..]
            && let Some(addresses) = in_a_row(&pieces[message.clone()])
        {
            return Ok(at(addresses));
        }
        let mut _buffer = host_buffer(bytes)?;
        let start = _buffer.as_mut_ptr() as usize;
        Ok(Self { packed: messages, _buffer, ..at(start..start + bytes) })
    }

    fn start(&mut self, messenger: &dyn PointToPoint) -> Result<()> {
        self.done = 0;
        in_context(self.gpu, || self.requests.iter_mut().try_for_each(|request| messenger.start(request)))
    }
}

/// A library that reads a GPU's memory expects its context to be current.
#[inline(always)]
fn in_context<T>(gpu: Option<&Engine>, call: impl FnOnce() -> Result<T>) -> Result<T> {
    match gpu {
        None => call(),
        Some(engine) => engine.for_library(call),
    }
}

impl PostedLink {
    pub fn new(
        team: &'static Team,
        messenger: &'static dyn PointToPoint,
        pieces: &mut [Piece],
        messages: &[Range<usize>],
        layout: &mut Layout,
    ) -> Result<Self> {
        let mut parcels = |side| {
            let on_side = messages.iter().filter(|message| pieces[message.start].side == side).cloned();
            let (alone, joined): (Vec<_>, Vec<_>) =
                on_side.partition(|message| bytes_of(&pieces[message.clone()]) >= ALONE_BYTES);
            let all = Some(joined)
                .filter(|joined| !joined.is_empty())
                .into_iter()
                .chain(alone.into_iter().map(|message| vec![message]));
            all.map(|messages| Parcel::new(pieces, messages, layout)).collect::<Result<_>>()
        };
        Ok(Self { team, messenger, parcels: [parcels(Side::Send)?, parcels(Side::Receive)?] })
    }

    /// `tags` has that of the neighbour's receives, and that of ours.
    ///
    /// # Safety
    /// The pieces' buffers are live whenever the link is under way.
    pub unsafe fn connect(&mut self, pe: Pe, tags: [u16; 2]) -> Result<()> {
        for (side, parcels) in [Side::Send, Side::Receive].into_iter().zip(&mut self.parcels) {
            for Parcel { addresses, requests, gpu, .. } in parcels {
                for start in addresses.clone().step_by(LARGEST_PIECE) {
                    let addresses = start..addresses.end.min(start + LARGEST_PIECE);
                    let envelope = Envelope { is_send: side == Side::Send, pe, tag: tags[side as usize], addresses };
                    // SAFETY: as the caller promises.
                    requests.push(in_context(*gpu, || unsafe { self.messenger.prepare(envelope) })?);
                }
            }
        }
        Ok(())
    }

    pub fn check_thread(&self) -> Result<()> {
        self.messenger.check_thread()
    }

    pub fn start_receives(&mut self) -> Result<()> {
        self.parcels[Side::Receive as usize].iter_mut().try_for_each(|parcel| parcel.start(self.messenger))
    }

    /// # Safety
    /// These are the pieces that it was made for, and their buffers are live.
    pub unsafe fn start_sends(&mut self, pieces: &[Piece]) -> Result<()> {
        self.parcels[Side::Send as usize].iter_mut().try_for_each(|parcel| {
            // SAFETY: as the caller promises.
            unsafe { copy_messages::<true>(pieces, &parcel.packed, parcel.addresses.start) };
            parcel.start(self.messenger)
        })
    }

    /// Says whether all is sent and received.
    ///
    /// # Safety
    /// As for [`start_sends`](Self::start_sends).
    pub unsafe fn poll(&mut self, pieces: &[Piece]) -> Result<bool> {
        // One failed test is progress enough for all.
        for side in [Side::Receive, Side::Send] {
            for Parcel { packed, addresses, requests, done, gpu, .. } in &mut self.parcels[side as usize] {
                while let Some(request) = requests.get_mut(*done) {
                    if !in_context(*gpu, || self.messenger.test(request, None))? {
                        return Ok(false);
                    }
                    *done += 1;
                    if side == Side::Receive && *done == requests.len() {
                        // SAFETY: as the caller promises.
                        unsafe { copy_messages::<false>(pieces, packed, addresses.start) };
                    }
                }
            }
        }
        Ok(true)
    }
}

impl Drop for PostedLink {
    fn drop(&mut self) {
        // After the finalize, MPI may have ended unseen. A forked child has no business with it.
        if self.team.is_open() {
            self.parcels
                .iter_mut()
                .flatten()
                .flat_map(|parcel| &mut parcel.requests)
                .for_each(|request| self.messenger.free(request));
        }
    }
}
