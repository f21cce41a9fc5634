//! The packer for a device that only OpenMP reaches. Each call of OpenMP's returns when its work is done.

use super::arrays::StepArray;
use super::host_view::HostView;
use super::packed_layout::PackedLayout;
use super::packed_offset::{PackedBuffer, Slot};
use super::packer::{StartedArrays, misaligned};
use super::piece::{Piece, PieceSide};
use super::program_launcher::ProgramLauncher;
use super::receipt::ReceiveMode;
use super::step::Step;
use crate::base::error::Result;
use crate::base::ids::DeviceId;
use crate::device::{Device, GrowingBlock, Location, program_kernels};
use crate::openmp::routines::{self, Towards};
use crate::team::Team;

/// A launch and the copy after it take as long as this many copies.
const COPIES_PER_LAUNCH: usize = 2;

/// How a step's data gets to the links, and back from them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// Each piece is contiguous, and is copied to the host by itself.
    Copies,
    /// The kernel packs, and one copy takes all to the host.
    ThroughHost,
    /// The kernel packs, and MPI sends from there.
    OnDevice,
}

pub struct OpenMpPacker {
    device: DeviceId,
    receipt: ReceiveMode,
    layout: PackedLayout,
    /// The indices of the pieces that it packs.
    indices: Vec<usize>,
    /// How many pieces the side with more has, if all are contiguous.
    contiguous_pieces: Option<usize>,
    has_kernel: bool,
    mpi_takes_memory: bool,
    launcher: Option<ProgramLauncher>,
    on_host: GrowingBlock,
    on_device: GrowingBlock,
    /// Where the CPU combines a piece, in a program that has no kernel.
    combined: GrowingBlock,
    /// This step's route, the bases of its arrays on this device, and the number of each lane's slots.
    route: Route,
    bases: Vec<usize>,
    slots: usize,
    /// The last step that has been unpacked.
    unpacked_step: u64,
}

impl OpenMpPacker {
    /// A packer for those of `pieces` that have `indices`, and that have their places in `layout`.
    pub fn new(
        team: &Team,
        device: DeviceId,
        pieces: &[Piece],
        indices: Vec<usize>,
        layout: PackedLayout,
        receipt: ReceiveMode,
    ) -> Result<Self> {
        let ours = || indices.iter().map(|&index| &pieces[index]);
        let has_kernel = program_kernels::are_linked();
        let scattered = ours().find(|piece| !piece.shape.is_contiguous());
        if let Some(piece) = scattered.filter(|_| !has_kernel) {
            return Err(program_kernels::missing(piece, device));
        }
        let receives = || ours().filter(|piece| piece.side == PieceSide::Receive);
        let mut combined = GrowingBlock::default();
        if let Some(operator) = receipt.operator {
            let is_aligned = |piece: &Piece| piece.alignment_bits().is_multiple_of(operator.on_components().bytes());
            if let Some(piece) = receives().find(|piece| !is_aligned(piece)) {
                return Err(misaligned(piece, operator));
            }
            let longest = receives().map(|piece| piece.shape.bytes()).filter(|_| !has_kernel).max();
            combined.reserve(Device::OpenMp(device), Location::Pinned, longest.unwrap_or(0))?;
        }
        let contiguous_pieces = scattered.is_none().then(|| receives().count().max(indices.len() - receives().count()));
        Ok(Self {
            device,
            receipt,
            layout,
            indices,
            contiguous_pieces,
            has_kernel,
            mpi_takes_memory: team.context.sends_memory_of(device)?,
            launcher: None,
            on_host: GrowingBlock::default(),
            on_device: GrowingBlock::default(),
            combined,
            route: Route::Copies,
            bases: Vec::new(),
            slots: 0,
            unpacked_step: 0,
        })
    }

    /// The packer for those of `pieces` that have addresses of their own on `device`. It gives each its place.
    pub fn of_fixed_pieces(team: &Team, device: DeviceId, pieces: &mut [Piece], receipt: ReceiveMode) -> Result<Self> {
        let is_ours = |piece: &Piece| piece.device == Some(Device::OpenMp(device));
        let (layout, indices) = PackedLayout::of_fixed_pieces(pieces, Device::OpenMp(device), team.members.my_pe);
        let has_all = indices.len() == pieces.len();
        let mut packer = Self::new(team, device, pieces, indices, layout, receipt)?;
        packer.bases.push(StepArray::WHOLE_MEMORY.base);
        let buffer = packer.prepare(pieces, has_all, 1)?;
        pieces.iter_mut().filter(|piece| is_ours(piece)).for_each(|piece| piece.packed.buffer = buffer);
        Ok(packer)
    }

    /// Chooses the route for the arrays at `self.bases`, and makes room for it. A message is never partly on the device, so it can
    /// be there only if the packer `has_all` of the step's data. Gives the buffer that the links use.
    fn prepare(&mut self, pieces: &[Piece], has_all: bool, capacity: usize) -> Result<PackedBuffer> {
        let takes_few_copies =
            self.contiguous_pieces.is_some_and(|count| count * self.bases.len() <= COPIES_PER_LAUNCH);
        self.route = match self.has_kernel {
            false => Route::Copies,
            true if self.mpi_takes_memory && has_all => Route::OnDevice,
            true if takes_few_copies && self.receipt.operator.is_none() => Route::Copies,
            true => Route::ThroughHost,
        };
        // A neighbour that has started on more arrays may send as many as any start has had.
        self.slots = if self.route == Route::OnDevice { capacity } else { self.bases.len() };
        let bytes = self.layout.bytes.saturating_mul(capacity);
        if self.route != Route::Copies {
            self.on_device.reserve(Device::OpenMp(self.device), Location::Device, bytes)?;
            let launcher = match &mut self.launcher {
                Some(launcher) => launcher,
                none => none.insert(ProgramLauncher::new(self.device, self.receipt)?),
            };
            launcher.take_arrays(self.indices.iter().map(|&index| &pieces[index]), &self.bases, capacity)?;
        }
        if self.route == Route::OnDevice {
            return Ok(PackedBuffer { address: self.on_device.address(), is_on_device: true });
        }
        self.on_host.reserve(Device::OpenMp(self.device), Location::Pinned, bytes)?;
        Ok(PackedBuffer { address: self.on_host.address(), is_on_device: false })
    }

    /// Copies each piece of one `side` between its array and the host.
    ///
    /// # Safety
    /// The arrays and the pieces' buffers are live, and the pieces are contiguous.
    unsafe fn copy_pieces(&self, pieces: &[Piece], side: PieceSide) -> Result<()> {
        for (index, base) in self.bases.iter().enumerate() {
            for piece in self.indices.iter().map(|&index| &pieces[index]).filter(|piece| piece.side == side) {
                let packed = self.on_host.address() + piece.packed.offset_in(Slot { index, count: self.slots });
                let in_array = base.wrapping_add(piece.lowest_byte());
                let bytes = piece.shape.bytes();
                // SAFETY: as the caller promises, and both buffers on the host have room for the piece.
                unsafe {
                    let copy = |towards, on_host| routines::copy(towards, on_host, in_array, bytes, self.device);
                    match (side, self.receipt.operator) {
                        (PieceSide::Send, _) => copy(Towards::Host, packed)?,
                        (PieceSide::Receive, None) => copy(Towards::Device, packed)?,
                        (PieceSide::Receive, Some(operator)) => {
                            copy(Towards::Host, self.combined.address())?;
                            HostView::Contiguous(self.combined.address()).combine_with(operator, packed, bytes);
                            copy(Towards::Device, self.combined.address())?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Packs the sends, or unpacks the receives.
    ///
    /// # Safety
    /// The arrays and the pieces' buffers are live.
    unsafe fn run(&self, pieces: &[Piece], side: PieceSide) -> Result<()> {
        let Some(launcher) = self.launcher.as_ref().filter(|_| self.route != Route::Copies && !self.bases.is_empty())
        else {
            // SAFETY: as the caller promises, and only contiguous pieces take this route.
            return unsafe { self.copy_pieces(pieces, side) };
        };
        let copy_lanes = |towards, lanes: &std::ops::Range<usize>| {
            let [on_host, on_device] =
                [&self.on_host, &self.on_device].map(|it| it.address() + lanes.start * self.slots);
            let bytes = if self.route == Route::ThroughHost { lanes.len() * self.slots } else { 0 };
            // SAFETY: both buffers have room for the lanes.
            unsafe { routines::copy(towards, on_host, on_device, bytes, self.device) }
        };
        // SAFETY: as the caller promises, and the buffer has room for the lanes.
        let launch = || unsafe { launcher.launch(side, self.on_device.address(), self.slots) };
        match side {
            PieceSide::Send => launch().and_then(|()| copy_lanes(Towards::Host, &self.layout.sends)),
            PieceSide::Receive => copy_lanes(Towards::Device, &self.layout.receives).and_then(|()| launch()),
        }
    }

    pub fn serves(&self, device: Device) -> bool {
        device == Device::OpenMp(self.device)
    }

    /// Makes those of the arrays that are on its device the arrays of the next step, and gives each its place in a buffer.
    pub fn take_arrays(&mut self, StartedArrays { pieces, arrays, capacity }: &mut StartedArrays) -> Result<()> {
        let device = Some(Device::OpenMp(self.device));
        self.bases.clear();
        self.bases.extend(arrays.iter().filter(|array| array.device == device).map(|array| array.base));
        if self.bases.is_empty() {
            return Ok(());
        }
        let buffer = self.prepare(pieces, self.bases.len() == arrays.len(), *capacity)?;
        for (index, array) in arrays.iter_mut().filter(|array| array.device == device).enumerate() {
            (array.buffer, array.slot) = (buffer, Slot { index, count: self.slots });
        }
        Ok(())
    }

    /// Packs the sends of `step`.
    ///
    /// # Safety
    /// The pieces' buffers are live, and the step before this one is complete.
    pub unsafe fn pack(&self, step: &Step) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.run(step.pieces, PieceSide::Send) }
    }

    /// Unpacks the receives of `step`, unless an earlier call has.
    ///
    /// # Safety
    /// Every link has completed this step, and the pieces' buffers are live.
    pub unsafe fn unpack(&mut self, step: &Step) -> Result<()> {
        let is_due = std::mem::replace(&mut self.unpacked_step, step.number) < step.number;
        // SAFETY: as the caller promises.
        if is_due { unsafe { self.run(step.pieces, PieceSide::Receive) } } else { Ok(()) }
    }
}
