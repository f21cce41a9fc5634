//! The link of a PE with itself, as at a periodic boundary.

use super::host_view::can_be_copied;
use super::link::Link;
use super::piece::{Piece, PieceGroup, bytes_of, common_device, only_piece, pieces_in};
use super::receipt::ReceiveMode;
use super::step::Step;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::on_host::host_buffer;

/// A send that is copied straight to its receive, as indices of pieces.
struct SelfCopy {
    to: usize,
    from: usize,
}

pub struct SelfLink {
    me: Pe,
    copies: Vec<SelfCopy>,
    /// The other groups, which go through the buffer, and their size in each array.
    sends: Vec<PieceGroup>,
    receives: Vec<PieceGroup>,
    packed_bytes: usize,
    buffer: Box<[u8]>,
}

impl SelfLink {
    /// `groups` has the sends and then the receives. If those don't match, the commit fails, and the link is never started.
    ///
    /// Pieces that are all on one device need no link, since the packer unpacks from where it has packed. Nor do arrays on devices.
    pub fn new(pieces: &[Piece], groups: &[PieceGroup], receipt: ReceiveMode) -> Result<Option<Self>> {
        if common_device(pieces_in(pieces, groups)).is_some() {
            return Ok(None);
        }
        let me = pieces[groups[0].start].pe;
        let mut copies = Vec::new();
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        let (all_sends, all_receives) = groups.split_at(groups.len() / 2);
        for (send, receive) in all_sends.iter().zip(all_receives) {
            let pair = only_piece(pieces, send).zip(only_piece(pieces, receive));
            if receipt.may_land_in_place() && pair.is_some_and(|(from, to)| can_be_copied(&from.shape, &to.shape)) {
                copies.push(SelfCopy { to: receive.start, from: send.start });
            } else {
                sends.push(send.clone());
                receives.push(receive.clone());
            }
        }
        let packed_bytes = bytes_of(pieces_in(pieces, &sends));
        Ok(Some(Self { me, copies, sends, receives, packed_bytes, buffer: host_buffer(packed_bytes)? }))
    }

    /// For each array of `step` in host memory, the step of that array alone, and where the buffer has its packed data.
    #[inline(always)]
    fn on_host<'a>(&self, step: &'a Step) -> impl Iterator<Item = (Step<'a>, usize)> {
        let (buffer, bytes) = (self.buffer.as_ptr() as usize, self.packed_bytes);
        let arrays = step.arrays.chunks(1).enumerate().filter(|(_, arrays)| arrays[0].device.is_none());
        arrays.map(move |(index, arrays)| (Step { arrays, ..*step }, buffer + index * bytes))
    }
}

impl Link for SelfLink {
    fn peer(&self) -> Pe {
        self.me
    }

    fn reserve(&mut self, arrays: usize) -> Result<()> {
        let bytes = self.packed_bytes.saturating_mul(arrays);
        if bytes > self.buffer.len() {
            self.buffer = host_buffer(bytes)?;
        }
        Ok(())
    }

    unsafe fn start(&mut self, step: &Step) -> Result<()> {
        for (step, packed) in self.on_host(step) {
            let array = &step.arrays[0];
            for &SelfCopy { to, from } in &self.copies {
                let (to, from) = (&step.pieces[to], &step.pieces[from]);
                // SAFETY: the caller vouches for the pieces, and the commit has checked that both have one size.
                unsafe { array.view_of(to).copy_from(array.view_of(from), to.shape.bytes()) };
            }
            // SAFETY: the caller vouches for the pieces, and for the buffer's size.
            unsafe { step.pack(&self.sends, packed) };
        }
        Ok(())
    }

    unsafe fn poll(&mut self, step: &Step) -> Result<Option<usize>> {
        Ok(Some(step.arrays.len()))
    }

    unsafe fn unpack(&mut self, step: &Step) {
        // SAFETY: the caller vouches for the pieces, and the start has filled the buffer.
        self.on_host(step).for_each(|(step, packed)| unsafe { step.unpack(&self.receives, packed) })
    }
}
