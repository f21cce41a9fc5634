//! The packer that runs symmap's own GPU kernels. One launch packs all of a GPU's sends, and one unpacks all of its receives,
//! however many pieces and arrays there are.
//!
//! In each step, each piece of each array has a *place* for its packed data. At first that is its packed copy in page-locked memory,
//! where the CPU finds it. A link that has a better place [moves it](GpuPacker::place) before the launch.

use std::collections::BTreeSet;

use super::arrays::StepArray;
use super::device_lists::{DeviceLists, ListCopy};
use super::gpu_table::GpuTable;
use super::packed_layout::PackedLayout;
use super::packed_offset::Slot;
use super::packer::StartedArrays;
use super::piece::{Piece, PieceSide};
use super::receipt::ReceiveMode;
use super::step::Step;
use crate::base::error::Result;
use crate::device::{Device, Engine, GrowingBlock, Kernel, Location, Scratch};
use crate::team::Team;
use crate::transport::wait::Waiter;

/// The place of a piece that the kernel leaves out, as it travels unpacked.
pub const NOT_PACKED: usize = 0;

/// The launch for one side's pieces on one GPU.
struct Launch {
    /// These are as in a [`GpuTable`].
    kernel: Kernel,
    table: Scratch,
    count: usize,
    blocks: usize,
    /// The indices of the pieces.
    pieces: Vec<usize>,
    /// This step's list, as kernels.c describes it.
    list: Vec<usize>,
    lists: Option<DeviceLists>,
}

impl Launch {
    /// Makes the table for those of `pieces` that have `indices`, which are on one side, and copies it to the GPU.
    fn new(
        team: &Team,
        engine: &Engine,
        pieces: &[Piece],
        indices: Vec<usize>,
        receipt: ReceiveMode,
    ) -> Result<Option<Self>> {
        let ours: Vec<_> = indices.iter().map(|&index| &pieces[index]).collect();
        let Some(first) = ours.first() else { return Ok(None) };
        let table @ GpuTable { kernel, count, blocks, .. } = GpuTable::new(first.side, &ours, receipt)?;
        let on_gpu = Scratch::new(engine.stream.gpu.ordinal, Location::Device, table.bytes())?;
        let words = table.into_words(on_gpu.address);
        // SAFETY: both sides have that length, and stay until the wait has ended.
        let queued = unsafe { engine.stream.copy(on_gpu.address, words.as_ptr() as usize, size_of_val(&words[..])) };
        queued.and(team.waiter.for_stream(&engine.stream))?;
        Ok(Some(Self { kernel, table: on_gpu, count, blocks, pieces: indices, list: Vec::new(), lists: None }))
    }

    fn words_per_array(&self) -> usize {
        1 + self.pieces.len()
    }

    /// Queues the kernel, unless every piece is left out.
    ///
    /// # Safety
    /// The arrays and the places in the list are live until the stream is idle, and the last launch has ended.
    unsafe fn queue(&mut self, engine: &Engine) -> Result<()> {
        let arrays = self.list.chunks(self.words_per_array());
        let n_arrays = arrays.len();
        let has_work = arrays.flat_map(|words| &words[1..]).any(|&place| place != NOT_PACKED);
        let Some(lists) = self.lists.as_mut().filter(|_| has_work) else { return Ok(()) };
        // SAFETY: both sides have that size, and stay as they are until the next launch.
        let copy = |ListCopy { on_host, on_device, bytes }| unsafe { engine.stream.copy(on_device, on_host, bytes) };
        let list = lists.address_of(&self.list, copy)?;
        let arguments = [self.table.address, self.count, list, n_arrays, self.pieces.len()].map(|word| word as u64);
        // SAFETY: as the caller promises.
        unsafe { engine.launch(self.kernel, self.blocks * n_arrays, arguments) }
    }
}

/// The work on one GPU.
struct OnGpu {
    ordinal: u32,
    engine: &'static Engine,
    layout: PackedLayout,
    /// For each side that has pieces.
    launches: [Option<Launch>; 2],
    /// Page-locked packed data, to and from other PEs.
    on_host: GrowingBlock,
    /// The lane of what the PE sends to itself.
    own_lane: GrowingBlock,
    /// This step's arrays on it.
    arrays: Vec<StepArray>,
}

impl OnGpu {
    fn new(
        team: &Team,
        ordinal: u32,
        pieces: &[Piece],
        indices: Vec<usize>,
        layout: PackedLayout,
        receipt: ReceiveMode,
    ) -> Result<Self> {
        let engine = Engine::of(ordinal)?;
        engine.load_kernels()?;
        let (sends, receives) = indices.into_iter().partition(|&index| pieces[index].side == PieceSide::Send);
        let launches =
            [Launch::new(team, engine, pieces, sends, receipt)?, Launch::new(team, engine, pieces, receives, receipt)?];
        let (on_host, own_lane) = Default::default();
        Ok(Self { ordinal, engine, layout, launches, on_host, own_lane, arrays: Vec::new() })
    }

    /// Makes room for so many `arrays`.
    fn reserve(&mut self, arrays: usize) -> Result<()> {
        let device = Device::Gpu(self.ordinal);
        let own_lane = self.layout.receives.end..self.layout.bytes;
        self.on_host.reserve(device, Location::Pinned, own_lane.start.saturating_mul(arrays))?;
        self.own_lane.reserve(device, Location::Device, own_lane.len().saturating_mul(arrays))?;
        for launch in self.launches.iter_mut().flatten() {
            let words = arrays * launch.words_per_array();
            DeviceLists::reserve(&mut launch.lists, device, words)?;
            launch.list.reserve(words.saturating_sub(launch.list.len()));
        }
        Ok(())
    }

    /// Gives each piece its first place. Says how many sends have theirs on the host.
    fn reset_places(&mut self, pieces: &[Piece]) -> usize {
        let mut sends_on_host = 0;
        for launch in self.launches.iter_mut().flatten() {
            launch.list.clear();
            for array in &self.arrays {
                launch.list.push(array.base);
                for piece in launch.pieces.iter().map(|&index| &pieces[index]) {
                    let offset = piece.packed.offset_in(array.slot);
                    let in_own_lane = offset.checked_sub(self.layout.receives.end * array.slot.count);
                    sends_on_host += usize::from(in_own_lane.is_none() && piece.side == PieceSide::Send);
                    launch
                        .list
                        .push(in_own_lane.map_or(self.on_host.address() + offset, |it| self.own_lane.address() + it));
                }
            }
        }
        sends_on_host
    }
}

#[derive(Default)]
pub struct GpuPacker {
    gpus: Vec<OnGpu>,
    /// How many of this step's sends have kept their places on the host.
    sends_on_host: usize,
    /// The last step for which the unpacking has been launched.
    pub unpacked_step: u64,
}

impl GpuPacker {
    /// The packer for those of `pieces` that have addresses of their own on GPUs, if any have. It gives each its packed copy.
    pub fn of_fixed_pieces(team: &Team, pieces: &mut [Piece], receipt: ReceiveMode) -> Result<Option<Self>> {
        let mut packer = Self::default();
        for ordinal in pieces.iter().filter_map(Piece::gpu).collect::<BTreeSet<_>>() {
            let (layout, indices) = PackedLayout::of_fixed_pieces(pieces, Device::Gpu(ordinal), team.members.my_pe);
            let mut gpu = OnGpu::new(team, ordinal, pieces, indices.clone(), layout, receipt)?;
            gpu.reserve(1)?;
            gpu.arrays.push(StepArray::WHOLE_MEMORY);
            indices.iter().for_each(|&index| pieces[index].packed.buffer.address = gpu.on_host.address());
            packer.gpus.push(gpu);
        }
        Ok((!packer.gpus.is_empty()).then_some(packer))
    }

    /// Makes those of the arrays that are on GPUs the arrays of the next step, and gives each its packed copy. The pieces have their
    /// places in `layout`.
    pub fn take_arrays(
        &mut self,
        team: &Team,
        layout: &PackedLayout,
        receipt: ReceiveMode,
        started: &mut StartedArrays,
    ) -> Result<()> {
        let StartedArrays { pieces, arrays, .. } = started;
        for ordinal in arrays.iter().filter_map(|array| array.device?.gpu()) {
            if self.gpus.iter().all(|gpu| gpu.ordinal != ordinal) {
                self.gpus.push(OnGpu::new(
                    team,
                    ordinal,
                    pieces,
                    (0..pieces.len()).collect(),
                    layout.clone(),
                    receipt,
                )?);
            }
        }
        for gpu in &mut self.gpus {
            let device = Some(Device::Gpu(gpu.ordinal));
            let count = arrays.iter().filter(|array| array.device == device).count();
            gpu.reserve(count)?;
            gpu.arrays.clear();
            for (index, array) in arrays.iter_mut().filter(|array| array.device == device).enumerate() {
                array.buffer.address = gpu.on_host.address();
                array.slot = Slot { index, count };
                gpu.arrays.push(*array);
            }
        }
        Ok(())
    }

    /// Gives every piece of `step` its first place.
    pub fn begin(&mut self, step: &Step) {
        self.sends_on_host = self.gpus.iter_mut().map(|gpu| gpu.reset_places(step.pieces)).sum();
    }

    /// Has the kernel find the packed data of `piece` in `array` at the GPU's address `place`. The piece is on a GPU, and is moved at
    /// most once in a step.
    pub fn place(&mut self, array: &StepArray, piece: &Piece, place: usize) {
        let gpu = self.gpus.iter_mut().find(|gpu| Some(gpu.ordinal) == array.gpu_of(piece));
        let launch =
            gpu.and_then(|gpu| gpu.launches[piece.side as usize].as_mut()).expect("the piece is on one of its GPUs");
        let word = array.slot.index * launch.words_per_array() + 1 + piece.packed.position;
        launch.list[word] = place;
        self.sends_on_host -= usize::from(piece.side == PieceSide::Send);
    }

    /// Whether the CPU is to read some of this step's sends from their packed copies.
    pub fn packs_for_cpu(&self) -> bool {
        self.sends_on_host > 0
    }

    /// Queues the packing or the unpacking.
    ///
    /// # Safety
    /// The arrays, the pieces' buffers and their places are live until the streams are idle. The last step is complete.
    pub unsafe fn launch(&mut self, side: PieceSide) -> Result<()> {
        for gpu in &mut self.gpus {
            if let Some(launch) = &mut gpu.launches[side as usize] {
                // SAFETY: as the caller promises, and an exchange that is under way keeps its packer.
                unsafe { launch.queue(gpu.engine) }?;
            }
        }
        Ok(())
    }

    fn busy_engines(&self) -> impl Iterator<Item = &Engine> {
        self.gpus.iter().filter(|gpu| !gpu.arrays.is_empty()).map(|gpu| gpu.engine)
    }

    /// Waits until all that has been queued is done.
    pub fn wait(&self, waiter: &Waiter) -> Result<()> {
        self.busy_engines().try_for_each(|engine| waiter.for_stream(&engine.stream))
    }

    /// The outcome of all that has been queued, once that is done.
    pub fn poll(&self) -> Option<Result<()>> {
        self.busy_engines().map(|engine| engine.stream.poll()).collect()
    }
}
