//! The pieces that are on a GPU. One kernel packs all the sends before the links start, and one fills all the receives
//! once the links are complete. So a link sees only bytes in a row, and a step waits for the GPU twice.

use std::collections::BTreeMap;

use super::handshake::Side;
use super::move_table::MoveTable as Moves;
use super::piece::{Piece, bytes_of};
use crate::base::error::Result;
use crate::device::{Engine, Kernel, Location, Scratch};
use crate::team::Team;
use crate::transport::mpi_library;

/// Where each piece is packed, as the commit decides that.
#[derive(Default)]
pub struct Layout {
    /// For each side and GPU.
    moves: BTreeMap<(Side, u32), Moves>,
    buffers: Vec<Scratch>,
    /// Where the messages to other nodes are.
    pub messages: Location,
}

impl Layout {
    pub fn new(team: &Team, pieces: &[Piece]) -> Self {
        let has_gpus = pieces.iter().any(|piece| piece.gpu.is_some());
        let is_direct = has_gpus && team.settings.gpu_mpi && mpi_library::takes_gpu_memory();
        Self { messages: if is_direct { Location::Device } else { Location::Pinned }, ..Self::default() }
    }

    /// Memory that lasts as long as the exchange, and that the kernels of the GPU `ordinal` reach.
    pub fn buffer(&mut self, ordinal: u32, location: Location, bytes: usize) -> Result<usize> {
        self.buffers.push(Scratch::new(ordinal, location, bytes)?);
        Ok(self.buffers[self.buffers.len() - 1].address)
    }

    /// Lays `pieces`, which are on the GPU `ordinal`, side by side: from one address in even steps, and from the other in odd ones.
    pub fn place<'a>(&mut self, ordinal: u32, pieces: impl IntoIterator<Item = &'a Piece>, mut packed: [usize; 2]) {
        for Piece { side, shape, origin, .. } in pieces {
            self.moves.entry((*side, ordinal)).or_default().add(shape, *origin, packed);
            packed = packed.map(|address| address + shape.bytes());
        }
    }

    /// Gives each of `pieces` that is on a GPU a copy in page-locked memory, which the CPU then takes for the piece.
    pub fn bring_to_host(&mut self, pieces: &mut [Piece]) -> Result<()> {
        for alike in pieces.chunk_by_mut(|a, b| a.gpu == b.gpu) {
            let Some(ordinal) = alike[0].gpu else { continue };
            let mut address = self.buffer(ordinal, Location::Pinned, bytes_of(alike))?;
            self.place(ordinal, &*alike, [address; 2]);
            for piece in alike {
                piece.in_a_row = Some(address);
                address += piece.shape.bytes();
            }
        }
        Ok(())
    }

    /// Puts the tables on the GPUs. An exchange with no piece on one needs no packer.
    pub fn finish(self, team: &Team) -> Result<Option<Box<Packer>>> {
        if self.moves.is_empty() {
            return Ok(None);
        }
        let mut packer = Box::new(Packer { launches: Default::default(), buffers: self.buffers, filled: 0 });
        for ((side, ordinal), moves) in self.moves {
            let (engine, table) = (Engine::of(ordinal)?, Scratch::new(ordinal, Location::Device, moves.bytes())?);
            engine.load_kernels()?;
            let launch = Launch { engine, table: table.address, count: moves.count(), tiles: moves.tiles };
            let words = moves.into_words(table.address);
            // SAFETY: both sides have that length, and stay until the wait has ended.
            let queued = unsafe { engine.stream.copy(table.address, words.as_ptr() as usize, size_of_val(&words[..])) };
            queued.and(team.waiter.for_stream(&engine.stream))?;
            packer.buffers.push(table);
            packer.launches[side as usize].push(launch);
        }
        Ok(Some(packer))
    }
}

struct Launch {
    engine: &'static Engine,
    table: usize,
    count: usize,
    tiles: u64,
}

pub struct Packer {
    /// For each side, one for each GPU.
    launches: [Vec<Launch>; 2],
    buffers: Vec<Scratch>,
    /// The last step for which the receives' kernels have been launched.
    filled: u64,
}

impl Packer {
    unsafe fn launch(&self, side: Side, step: u64) -> Result<()> {
        self.launches[side as usize].iter().try_for_each(|&Launch { engine, table, count, tiles }| {
            let arguments = [table as u64, count as u64, tiles, (side == Side::Send).into(), step % 2];
            // SAFETY: the callers vouch for the pieces, and an exchange that is under way keeps the rest.
            unsafe { engine.launch(Kernel::Move, tiles as usize, arguments) }
        })
    }

    /// Packs the sends, and waits for that.
    ///
    /// # Safety
    /// The pieces' buffers are live, and the step before this one is complete.
    pub unsafe fn pack(&self, team: &Team, step: u64) -> Result<()> {
        // SAFETY: as the caller promises.
        let launched = unsafe { self.launch(Side::Send, step) };
        let mut streams = self.launches[Side::Send as usize].iter().map(|launch| &launch.engine.stream);
        launched.and(streams.try_for_each(|stream| team.waiter.for_stream(stream)))
    }

    /// Fills the receives, and gives the outcome once they have their data.
    ///
    /// # Safety
    /// The pieces' buffers are live until then, and every link has completed this step.
    pub unsafe fn fill(&mut self, step: u64) -> Option<Result<()>> {
        if self.filled < step
            // SAFETY: as the caller promises.
            && let Err(error) = unsafe { self.launch(Side::Receive, step) }
        {
            return Some(Err(error));
        }
        self.filled = step;
        self.launches[Side::Receive as usize].iter().map(|launch| launch.engine.stream.poll()).collect()
    }
}
