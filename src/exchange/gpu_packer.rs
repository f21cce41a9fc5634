//! The packer that runs symmap's own GPU kernel. One launch packs all of a GPU's sends, and one unpacks all of its receives.
//! So a step waits for the GPU twice, however many pieces there are.

use std::collections::BTreeMap;

use super::move_table::MoveTable;
use super::packer::Packer;
use super::piece::{Piece, PieceSide, bytes_of};
use crate::base::error::Result;
use crate::device::{Engine, Kernel, Location, Scratch};
use crate::team::Team;
use crate::transport::mpi_library;
use crate::transport::wait::Waiter;

/// Where each piece on a GPU is packed. The links fill this in during the commit, and it then becomes the packer.
#[derive(Default)]
pub struct GpuLayout {
    /// A table for each side and each GPU's ordinal.
    tables: BTreeMap<(PieceSide, u32), MoveTable>,
    buffers: Vec<Scratch>,
    /// Where inter-node messages are packed: on the GPU if MPI can send from there, and else in pinned host memory.
    pub message_location: Location,
}

impl GpuLayout {
    pub fn new(team: &Team, pieces: &[Piece]) -> Self {
        let has_gpus = pieces.iter().any(|piece| piece.gpu.is_some());
        let is_gpu_aware = has_gpus && team.context.settings.gpu_mpi && mpi_library::takes_gpu_memory();
        Self { message_location: if is_gpu_aware { Location::Device } else { Location::Pinned }, ..Self::default() }
    }

    /// Allocates memory that lasts as long as the exchange, and that the kernels of the GPU `ordinal` can access.
    pub fn allocate(&mut self, ordinal: u32, location: Location, bytes: usize) -> Result<usize> {
        let buffer = Scratch::new(ordinal, location, bytes)?;
        let address = buffer.address;
        self.buffers.push(buffer);
        Ok(address)
    }

    /// Places the packed data of `pieces`, which are on the GPU `ordinal`, side by side. It starts at `packed[0]` in even steps,
    /// and at `packed[1]` in odd ones.
    pub fn place<'a>(&mut self, ordinal: u32, pieces: impl IntoIterator<Item = &'a Piece>, mut packed: [usize; 2]) {
        for Piece { side, shape, origin, .. } in pieces {
            self.tables.entry((*side, ordinal)).or_default().add(shape, *origin, packed);
            packed = packed.map(|address| address + shape.bytes());
        }
    }

    /// Places each of `pieces` that is on a GPU in pinned host memory. A link then treats it as a contiguous piece there.
    pub fn place_on_host(&mut self, pieces: &mut [Piece]) -> Result<()> {
        for on_one_gpu in pieces.chunk_by_mut(|a, b| a.gpu == b.gpu) {
            let Some(ordinal) = on_one_gpu[0].gpu else { continue };
            let mut address = self.allocate(ordinal, Location::Pinned, bytes_of(&*on_one_gpu))?;
            self.place(ordinal, &*on_one_gpu, [address; 2]);
            for piece in on_one_gpu {
                piece.contiguous_at = Some(address);
                address += piece.shape.bytes();
            }
        }
        Ok(())
    }

    /// Copies the tables to the GPUs. An exchange with no piece on a GPU needs no packer.
    pub fn into_packer(self, waiter: &Waiter) -> Result<Option<Box<dyn Packer>>> {
        if self.tables.is_empty() {
            return Ok(None);
        }
        let mut packer = GpuPacker { launches: Default::default(), _buffers: self.buffers, unpacked_step: 0 };
        for ((side, ordinal), table) in self.tables {
            let engine = Engine::of(ordinal)?;
            let on_gpu = Scratch::new(ordinal, Location::Device, table.bytes())?;
            engine.load_kernels()?;
            let address = on_gpu.address;
            let launch = Launch { engine, table: on_gpu, count: table.count(), tiles: table.tiles };
            let words = table.into_words(address);
            // SAFETY: both sides have that length, and stay until the wait has ended.
            let queued = unsafe { engine.stream.copy(address, words.as_ptr() as usize, size_of_val(&words[..])) };
            let finished = waiter.for_stream(&engine.stream);
            queued.and(finished)?;
            packer.launches[side as usize].push(launch);
        }
        Ok(Some(Box::new(packer)))
    }
}

/// The launch of the kernel for one side's pieces on one GPU.
struct Launch {
    engine: &'static Engine,
    /// The GPU's copy of a [`MoveTable`], with `count` pieces and `tiles` tiles.
    table: Scratch,
    count: usize,
    tiles: u64,
}

struct GpuPacker {
    /// For each side, a launch for each GPU.
    launches: [Vec<Launch>; 2],
    /// The memory that holds the packed data.
    _buffers: Vec<Scratch>,
    /// The last step for which the unpacking has been launched.
    unpacked_step: u64,
}

impl GpuPacker {
    /// # Safety
    /// The pieces' buffers are live until the streams are idle.
    unsafe fn launch(&self, side: PieceSide, step: u64) -> Result<()> {
        for Launch { engine, table, count, tiles } in &self.launches[side as usize] {
            let arguments = [table.address as u64, *count as u64, *tiles, (side == PieceSide::Send).into(), step % 2];
            // SAFETY: the caller vouches for the pieces, and an exchange that is under way keeps its packer.
            unsafe { engine.launch(Kernel::Move, *tiles as usize, arguments) }?;
        }
        Ok(())
    }
}

impl Packer for GpuPacker {
    unsafe fn pack(&self, waiter: &Waiter, step: u64) -> Result<()> {
        // SAFETY: as the caller promises.
        let launched = unsafe { self.launch(PieceSide::Send, step) };
        // Some kernels may be running even after a failure.
        let launches = &self.launches[PieceSide::Send as usize];
        let finished = launches.iter().try_for_each(|launch| waiter.for_stream(&launch.engine.stream));
        launched.and(finished)
    }

    unsafe fn poll_unpack(&mut self, step: u64) -> Option<Result<()>> {
        if self.unpacked_step < step {
            // SAFETY: as the caller promises.
            if let Err(error) = unsafe { self.launch(PieceSide::Receive, step) } {
                return Some(Err(error));
            }
            self.unpacked_step = step;
        }
        self.launches[PieceSide::Receive as usize].iter().map(|launch| launch.engine.stream.poll()).collect()
    }
}
