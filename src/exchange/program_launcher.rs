//! What the launches of the [program's kernel](crate::device::program_kernels) need on one device: tables, and lists of arrays.

use super::device_lists::{DeviceLists, ListCopy};
use super::packer::operator_codes;
use super::piece::{Piece, PieceSide};
use super::receipt::ReceiveMode;
use super::run_table::{RunTable, alignment_bits, widest_element};
use crate::base::error::Result;
use crate::base::ids::DeviceId;
use crate::device::program_kernels::{self, Arguments, Work};
use crate::device::{Device, Location, Scratch, unhooked};
use crate::openmp::routines::{self, Towards};

/// How many threads of a GPU share a run. On a CPU, a thread does best to take a whole run.
const GPU_THREADS_PER_RUN: usize = 128;

/// One side's table, on the device. The fields are as in a [`RunTable`].
struct Launch {
    work: Work,
    entries: usize,
    lowest: usize,
    table: Scratch,
    element_bytes: usize,
}

pub struct ProgramLauncher {
    device: DeviceId,
    threads: usize,
    receipt: ReceiveMode,
    /// The widest element that the tables have been made for. It is 0 before the first.
    element_bytes: usize,
    /// For each side that has pieces.
    launches: [Option<Launch>; 2],
    lists: Option<DeviceLists>,
    /// This step's list: its arrays' distances from the lowest of them, in bytes.
    distances: Vec<usize>,
    /// The lowest base, and the address of the list on the device.
    lowest_base: usize,
    list: usize,
}

impl ProgramLauncher {
    /// The kernel must be [linked](program_kernels::are_linked).
    pub fn new(device: DeviceId, receipt: ReceiveMode) -> Result<Self> {
        program_kernels::probe(device)?;
        let threads = if unhooked::examine(device)?.is_cpu { 1 } else { GPU_THREADS_PER_RUN };
        let launches = [None, None];
        Ok(Self {
            device,
            threads,
            receipt,
            element_bytes: 0,
            launches,
            lists: None,
            distances: Vec::new(),
            lowest_base: 0,
            list: 0,
        })
    }

    /// Prepares the launches for `pieces` in the arrays at `bases`. No start has had more arrays than `capacity`.
    pub fn take_arrays<'a>(
        &mut self,
        pieces: impl Iterator<Item = &'a Piece>,
        bases: &[usize],
        capacity: usize,
    ) -> Result<()> {
        let widest = widest_element(bases.iter().fold(0, |bits, base| bits | base));
        if !(1..=widest).contains(&self.element_bytes) {
            let (sends, receives): (Vec<_>, Vec<_>) = pieces.partition(|piece| piece.side == PieceSide::Send);
            self.launches = [self.launch_for(&sends, widest)?, self.launch_for(&receives, widest)?];
            self.element_bytes = widest;
        }
        self.lowest_base = bases.iter().copied().min().unwrap_or(0);
        self.distances.clear();
        self.distances.extend(bases.iter().map(|base| base - self.lowest_base));
        let lists = DeviceLists::reserve(&mut self.lists, Device::OpenMp(self.device), capacity)?;
        // SAFETY: both sides have that size.
        self.list = lists.address_of(&self.distances, |ListCopy { on_host, on_device, bytes }| unsafe {
            routines::copy(Towards::Device, on_host, on_device, bytes, self.device)
        })?;
        Ok(())
    }

    fn launch_for(&self, pieces: &[&Piece], widest: usize) -> Result<Option<Launch>> {
        let Some(first) = pieces.first() else { return Ok(None) };
        let element_bytes = match self.receipt.operator.filter(|_| first.side == PieceSide::Receive) {
            Some(operator) => operator.on_components().bytes(),
            None => widest_element(pieces.iter().fold(widest, |bits, piece| bits | alignment_bits(piece))),
        };
        let RunTable { work, entries, lowest, words } = RunTable::new(pieces, element_bytes, self.receipt)?;
        let table = Scratch::on(Device::OpenMp(self.device), Location::Device, size_of_val(&words[..]))?;
        // SAFETY: the table was allocated for the words.
        unsafe {
            routines::copy(
                Towards::Device,
                words.as_ptr() as usize,
                table.address,
                size_of_val(&words[..]),
                self.device,
            )
        }?;
        Ok(Some(Launch { work, entries, lowest, table, element_bytes }))
    }

    /// Packs or unpacks one `side`, and returns when that is done. The lanes at `packed` have so many `slots`.
    ///
    /// # Safety
    /// The arrays of the last [`take_arrays`](Self::take_arrays) are live, and the device has the lanes.
    pub unsafe fn launch(&self, side: PieceSide, packed: usize, slots: usize) -> Result<()> {
        let Some(launch) = &self.launches[side as usize] else { return Ok(()) };
        let operator = operator_codes(self.receipt.operator);
        // SAFETY: as the caller promises.
        unsafe {
            program_kernels::launch(&Arguments {
                device: self.device.0.into(),
                work: launch.work,
                table: launch.table.address,
                entries: launch.entries,
                memory: self.lowest_base.wrapping_add(launch.lowest),
                bases: self.list,
                arrays: self.distances.len(),
                packed,
                slots,
                threads: if launch.work == Work::UnpackTerms { 1 } else { self.threads },
                element_bytes: launch.element_bytes,
                operator,
            })
        }
    }
}
