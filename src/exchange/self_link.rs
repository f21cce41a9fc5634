//! The link of a PE with itself, as at a periodic boundary. It needs no polling, and so is no [`Link`](super::link::Link).

use super::gpu_packer::GpuLayout;
use super::piece::{Group, Piece, PieceSide, as_contiguous, bytes_of, common_gpu, pack, unpack};
use crate::base::error::Result;
use crate::device::Location;
use crate::lookup::on_host::host_buffer;

pub struct SelfLink {
    copies: Vec<SelfCopy>,
    /// Holds a tag's packed data, if neither its send nor its receive is contiguous.
    scratch: Box<[u8]>,
}

/// The copy for one tag. A contiguous side serves as the packed data of the other, and so is left out here.
struct SelfCopy {
    to_pack: Option<Group>,
    to_unpack: Option<Group>,
    /// The address of the contiguous side, or `None` for the scratch memory.
    packed: Option<usize>,
}

impl SelfLink {
    /// `groups` has the sends and then the receives. If those don't match, the commit fails, and the link is never started.
    ///
    /// Pieces that are all on one GPU need no link, since the packer unpacks from where it has packed.
    pub fn new(pieces: &mut [Piece], groups: &[Group], layout: &mut GpuLayout) -> Result<Option<Self>> {
        let own = &mut pieces[groups[0].start..groups[groups.len() - 1].end];
        if let Some(ordinal) = common_gpu(&*own) {
            let (sent, received) = own.split_at(own.partition_point(|piece| piece.side == PieceSide::Send));
            let packed = layout.allocate(ordinal, Location::Device, bytes_of(sent))?;
            layout.place(ordinal, sent, [packed; 2]);
            layout.place(ordinal, received, [packed; 2]);
            return Ok(None);
        }
        layout.place_on_host(own)?;

        let (sends, receives) = groups.split_at(groups.len() / 2);
        let mut copies = Vec::new();
        let mut scratch_bytes = 0;
        for (send, receive) in sends.iter().cloned().zip(receives.iter().cloned()) {
            copies.push(if let Some(source) = as_contiguous(&pieces[send.clone()]) {
                SelfCopy { to_pack: None, to_unpack: Some(receive), packed: Some(source.start) }
            } else if let Some(target) = as_contiguous(&pieces[receive.clone()]) {
                SelfCopy { to_pack: Some(send), to_unpack: None, packed: Some(target.start) }
            } else {
                scratch_bytes = scratch_bytes.max(bytes_of(&pieces[send.clone()]));
                SelfCopy { to_pack: Some(send), to_unpack: Some(receive), packed: None }
            });
        }
        Ok(Some(Self { copies, scratch: host_buffer(scratch_bytes)? }))
    }

    /// Does a step's copies.
    ///
    /// # Safety
    /// As for [`Link::start`](super::link::Link::start).
    pub unsafe fn copy(&mut self, pieces: &[Piece]) {
        for SelfCopy { to_pack, to_unpack, packed } in &self.copies {
            let packed = packed.unwrap_or(self.scratch.as_mut_ptr() as usize);
            // SAFETY: the caller vouches for the pieces, and the commit has checked that both sides have one size.
            unsafe { pack(pieces, to_pack.as_slice(), packed) };
            // SAFETY: as for the packing.
            unsafe { unpack(pieces, to_unpack.as_slice(), packed) };
        }
    }
}
