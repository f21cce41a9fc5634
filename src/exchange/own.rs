//! The link of a PE with itself.

use std::ops::Range;

use super::handshake::Side;
use super::packer::Layout;
use super::piece::{Piece, bytes_of, copy_all, in_a_row, one_gpu};
use crate::base::error::Result;
use crate::device::Location;
use crate::lookup::on_host::host_buffer;

/// For each tag: its sends and its receives among the pieces, and where the data is between the two.
pub struct OwnLink {
    copies: Vec<(Range<usize>, Range<usize>, usize)>,
    _buffer: Box<[u8]>,
}

impl OwnLink {
    /// `messages` has the sends and then the receives. If they don't match, the commit fails.
    /// Pieces on one GPU need no link, as the kernel that fills reads what the other has packed.
    pub fn new(pieces: &mut [Piece], messages: &[Range<usize>], layout: &mut Layout) -> Result<Option<Self>> {
        let own = &mut pieces[messages[0].start..messages[messages.len() - 1].end];
        if let Some(ordinal) = one_gpu(&*own) {
            let (sent, received) = own.split_at(own.partition_point(|piece| piece.side == Side::Send));
            let between = layout.buffer(ordinal, Location::Device, bytes_of(sent))?;
            [sent, received].into_iter().for_each(|side| layout.place(ordinal, side, [between; 2]));
            return Ok(None);
        }
        layout.bring_to_host(own)?;
        let (sends, receives) = messages.split_at(messages.len() / 2);
        let pairs = || sends.iter().cloned().zip(receives.iter().cloned());
        let row = |(sent, received): &(Range<usize>, Range<usize>)| {
            in_a_row(&pieces[sent.clone()]).or(in_a_row(&pieces[received.clone()]))
        };
        let most = pairs().filter(|pair| row(pair).is_none()).map(|(sent, _)| bytes_of(&pieces[sent])).max();
        let mut _buffer = host_buffer(most.unwrap_or(0))?;
        let spare = _buffer.as_mut_ptr() as usize;
        let copy = |pair: (Range<usize>, Range<usize>)| match (in_a_row(&pieces[pair.0.clone()]), row(&pair)) {
            (Some(source), _) => (0..0, pair.1, source.start),
            (_, Some(target)) => (pair.0, 0..0, target.start),
            _ => (pair.0, pair.1, spare),
        };
        Ok(Some(Self { copies: pairs().map(copy).collect(), _buffer }))
    }

    /// # Safety
    /// These are the pieces that it was made for, their buffers are live, and the commit has succeeded.
    pub unsafe fn run(&self, pieces: &[Piece]) {
        for (sent, received, between) in &self.copies {
            // SAFETY: as the caller promises.
            unsafe { copy_all::<true>(&pieces[sent.clone()], *between) };
            // SAFETY: as above.
            unsafe { copy_all::<false>(&pieces[received.clone()], *between) };
        }
    }
}
