//! The packer that runs symmap's own GPU kernels. One launch packs all of a GPU's sends, and one unpacks all of its receives.
//! So a step waits for the GPU twice, however many pieces and arrays there are.

use super::arrays::StepArray;
use super::gpu_table::{GpuTable, PlacedPiece};
use super::packed_place::Slot;
use super::packer::{Packer, StartedArrays};
use super::piece::PieceSide;
use super::receipt::Receipt;
use super::step::Step;
use crate::base::error::Result;
use crate::device::{Device, Engine, Kernel, Location, Scratch};
use crate::transport::wait::Waiter;

/// The launch of a kernel for one side's pieces on one GPU. The fields are as in a [`GpuTable`].
struct Launch {
    kernel: Kernel,
    table: Scratch,
    count: usize,
    blocks: usize,
}

impl Launch {
    /// Copies `table` to the GPU.
    fn new(engine: &Engine, ordinal: u32, waiter: &Waiter, table: GpuTable) -> Result<Self> {
        let GpuTable { kernel, count, blocks, .. } = table;
        let on_gpu = Scratch::new(ordinal, Location::Device, table.bytes())?;
        let words = table.into_words(on_gpu.address);
        // SAFETY: both sides have that length, and stay until the wait has ended.
        let queued = unsafe { engine.stream.copy(on_gpu.address, words.as_ptr() as usize, size_of_val(&words[..])) };
        queued.and(waiter.for_stream(&engine.stream))?;
        Ok(Self { kernel, table: on_gpu, count, blocks })
    }
}

/// The kernels' `struct array`.
#[repr(C)]
struct ListedArray {
    base: u64,
    packed: u64,
}

/// The page-locked memory for the arrays of a start.
struct ArrayMemory {
    /// A [`ListedArray`] for each.
    list: Scratch,
    /// The packed copies of their pieces.
    copies: Scratch,
    capacity: usize,
}

/// The work on one GPU.
struct OnGpu {
    ordinal: u32,
    engine: &'static Engine,
    /// For each side that has pieces.
    launches: [Option<Launch>; 2],
    /// How many of this step's arrays are on it.
    arrays: usize,
    /// It has none if the pieces have addresses of their own.
    memory: Option<ArrayMemory>,
}

pub struct GpuPacker {
    receipt: Receipt,
    gpus: Vec<OnGpu>,
    /// The memory that holds the packed data of pieces with addresses of their own.
    _buffers: Vec<Scratch>,
    /// The size of an array's packed copies, in an exchange with a base.
    copy_bytes: usize,
    /// The last step for which the unpacking has been launched.
    unpacked_step: u64,
}

impl GpuPacker {
    pub fn new(receipt: Receipt, buffers: Vec<Scratch>, copy_bytes: usize) -> Self {
        Self { receipt, gpus: Vec::new(), _buffers: buffers, copy_bytes, unpacked_step: 0 }
    }

    /// Makes the tables for `pieces` on the GPU `ordinal`. They are in the order of PE, side and tag.
    pub fn add_gpu<'a>(
        &mut self,
        waiter: &Waiter,
        ordinal: u32,
        pieces: impl Iterator<Item = PlacedPiece<'a>>,
    ) -> Result<()> {
        let engine = Engine::of(ordinal)?;
        engine.load_kernels()?;
        let launch = |side, pieces: Vec<PlacedPiece>| {
            let table = (!pieces.is_empty()).then(|| GpuTable::new(side, &pieces, self.receipt)).transpose()?;
            table.map(|table| Launch::new(engine, ordinal, waiter, table)).transpose()
        };
        let (sends, receives) = pieces.partition(|placed| placed.piece.side == PieceSide::Send);
        let launches = [launch(PieceSide::Send, sends)?, launch(PieceSide::Receive, receives)?];
        self.gpus.push(OnGpu { ordinal, engine, launches, arrays: 1, memory: None });
        Ok(())
    }

    /// The GPUs that have work on `side` in this step, each with its launch.
    fn launches(&self, side: PieceSide) -> impl Iterator<Item = (&OnGpu, &Launch)> {
        let busy = self.gpus.iter().filter(|gpu| gpu.arrays > 0);
        busy.filter_map(move |gpu| Some((gpu, gpu.launches[side as usize].as_ref()?)))
    }

    /// # Safety
    /// The arrays and the pieces' buffers are live until the streams are idle.
    unsafe fn launch(&self, side: PieceSide, step: u64) -> Result<()> {
        for (gpu, Launch { kernel, table, count, blocks }) in self.launches(side) {
            let list = gpu.memory.as_ref().map_or(0, |memory| memory.list.address);
            let arguments = [table.address, *count, list, gpu.arrays, step as usize % 2].map(|word| word as u64);
            // SAFETY: the caller vouches for the pieces, and an exchange that is under way keeps its packer.
            unsafe { gpu.engine.launch(*kernel, blocks * gpu.arrays, arguments) }?;
        }
        Ok(())
    }
}

impl OnGpu {
    /// Adds `array`, which is one of `count` in the step, and whose pieces' copies take `copy_bytes`.
    fn take_array(&mut self, array: &mut StepArray, count: usize, copy_bytes: usize) -> Result<()> {
        let memory = match self.memory.take_if(|memory| memory.capacity >= count) {
            Some(memory) => memory,
            None => ArrayMemory {
                list: Scratch::new(self.ordinal, Location::Pinned, count * size_of::<ListedArray>())?,
                copies: Scratch::new(self.ordinal, Location::Pinned, count.saturating_mul(copy_bytes))?,
                capacity: count,
            },
        };
        array.buffer.address = memory.copies.address + self.arrays * copy_bytes;
        let entry = (memory.list.address as *mut ListedArray).wrapping_add(self.arrays);
        // SAFETY: the list has room for all of the step's arrays, and no kernel of the last step is still running.
        unsafe { entry.write(ListedArray { base: array.base as u64, packed: array.buffer.address as u64 }) };
        self.memory = Some(memory);
        self.arrays += 1;
        Ok(())
    }
}

impl Packer for GpuPacker {
    fn serves(&self, device: Device) -> bool {
        device.gpu().is_some()
    }

    fn take_arrays(&mut self, waiter: &Waiter, StartedArrays { pieces, arrays, .. }: &mut StartedArrays) -> Result<()> {
        self.gpus.iter_mut().for_each(|gpu| gpu.arrays = 0);
        let count = arrays.len();
        for array in arrays.iter_mut() {
            let Some(Device::Gpu(ordinal)) = array.device else { continue };
            let position = self.gpus.iter().position(|gpu| gpu.ordinal == ordinal).unwrap_or(self.gpus.len());
            if position == self.gpus.len() {
                let placed =
                    pieces.iter().map(|piece| PlacedPiece { piece, packed: [piece.packed.offset_in(Slot::ONLY); 2] });
                self.add_gpu(waiter, ordinal, placed)?;
                self.gpus[position].arrays = 0;
            }
            self.gpus[position].take_array(array, count, self.copy_bytes)?;
        }
        Ok(())
    }

    unsafe fn pack(&self, waiter: &Waiter, step: &Step) -> Result<()> {
        // SAFETY: as the caller promises.
        let launched = unsafe { self.launch(PieceSide::Send, step.number) };
        // Some kernels may be running even after a failure.
        let finished = self.launches(PieceSide::Send).try_for_each(|(gpu, _)| waiter.for_stream(&gpu.engine.stream));
        launched.and(finished)
    }

    unsafe fn poll_unpack(&mut self, &Step { number: step, .. }: &Step) -> Option<Result<()>> {
        if self.unpacked_step < step {
            // SAFETY: as the caller promises.
            if let Err(error) = unsafe { self.launch(PieceSide::Receive, step) } {
                return Some(Err(error));
            }
            self.unpacked_step = step;
        }
        self.launches(PieceSide::Receive).map(|(gpu, _)| gpu.engine.stream.poll()).collect()
    }
}
