//! Where each piece on a GPU is packed. The links fill this in during the commit, and it then becomes the packer.
//!
//! That is for pieces with addresses of their own. Where a start names the arrays, the commit can't know if they will be on a GPU.
//! Each piece then gets an offset in the page-locked copy that such an array will have.

use std::collections::BTreeMap;
use std::ops::Range;

use super::gpu_packer::GpuPacker;
use super::gpu_table::PlacedPiece;
use super::packed_layout::PackedLayout;
use super::packed_place::Slot;
use super::packer::Packer;
use super::piece::{Piece, split_by};
use super::receipt::Receipt;
use crate::base::error::Result;
use crate::device::{Location, Scratch};
use crate::team::Team;
use crate::transport::mpi_library::{self, GpuMemory};
use crate::transport::wait::Waiter;

#[derive(Default)]
pub struct GpuLayout {
    /// For each GPU's ordinal and each piece's index, where the packed data is in even and in odd steps.
    placed: BTreeMap<u32, BTreeMap<usize, [usize; 2]>>,
    buffers: Vec<Scratch>,
    /// Where inter-node messages are packed: on the GPU if MPI can send from there, and else in pinned host memory.
    pub message_location: Location,
}

impl GpuLayout {
    pub fn new(team: &Team, pieces: &[Piece]) -> Self {
        let has_gpus = pieces.iter().any(|piece| piece.gpu().is_some());
        let is_gpu_aware = has_gpus && mpi_library::takes(GpuMemory::Nvidia, team.context.settings.gpu_mpi);
        Self { message_location: if is_gpu_aware { Location::Device } else { Location::Pinned }, ..Self::default() }
    }

    /// Allocates memory that lasts as long as the exchange, and that the kernels of the GPU `ordinal` can access.
    pub fn allocate(&mut self, ordinal: u32, location: Location, bytes: usize) -> Result<usize> {
        let buffer = Scratch::new(ordinal, location, bytes)?;
        let address = buffer.address;
        self.buffers.push(buffer);
        Ok(address)
    }

    /// Places the packed data of the pieces that have `indices`, and are on the GPU `ordinal`, side by side. It starts at
    /// `packed[0]` in even steps, and at `packed[1]` in odd ones.
    pub fn place(
        &mut self,
        ordinal: u32,
        pieces: &[Piece],
        indices: impl Iterator<Item = usize>,
        mut packed: [usize; 2],
    ) {
        for index in indices {
            self.placed.entry(ordinal).or_default().insert(index, packed);
            packed = packed.map(|address| address + pieces[index].shape.bytes());
        }
    }

    /// Gives each of the pieces that have `indices` a copy in pinned host memory, if it is on a GPU. A link then treats it as a
    /// contiguous piece there.
    pub fn place_on_host(&mut self, pieces: &mut [Piece], indices: Range<usize>) -> Result<()> {
        for on_one_gpu in split_by(pieces, indices, Piece::gpu) {
            let Some(ordinal) = pieces[on_one_gpu.start].gpu() else { continue };
            let bytes = PackedLayout::new(&mut pieces[on_one_gpu.clone()], None).bytes;
            let start = self.allocate(ordinal, Location::Pinned, bytes)?;
            for index in on_one_gpu {
                pieces[index].packed.buffer.address = start;
                self.place(
                    ordinal,
                    pieces,
                    [index].into_iter(),
                    [start + pieces[index].packed.offset_in(Slot::ONLY); 2],
                );
            }
        }
        Ok(())
    }

    /// Copies the tables to the GPUs. An exchange with no piece on a GPU needs no packer.
    pub fn into_packer(self, waiter: &Waiter, pieces: &[Piece], receipt: Receipt) -> Result<Option<Box<dyn Packer>>> {
        if self.placed.is_empty() {
            return Ok(None);
        }
        let mut packer = GpuPacker::new(receipt, self.buffers, 0);
        for (ordinal, placed) in self.placed {
            let placed = placed.into_iter().map(|(index, packed)| PlacedPiece { piece: &pieces[index], packed });
            packer.add_gpu(waiter, ordinal, placed)?;
        }
        Ok(Some(Box::new(packer)))
    }
}
