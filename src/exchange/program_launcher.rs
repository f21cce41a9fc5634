//! What the launches of the [program's kernel](crate::device::program_kernels) need on one device: tables, and lists of arrays.

use super::piece::{Piece, PieceSide};
use super::receipt::Receipt;
use super::run_table::{RunTable, alignment_bits, widest_element};
use crate::base::error::Result;
use crate::base::ids::DeviceId;
use crate::device::program_kernels::{self, Arguments, Work};
use crate::device::{Device, Location, Scratch, unhooked};
use crate::openmp::routines::{self, Towards};
use crate::operator::Op;

/// How many threads of a GPU share a run. On a CPU, a thread does best to take a whole run.
const GPU_THREADS_PER_RUN: usize = 128;

/// How many lists of arrays stay on the device, so that a program that swaps its arrays copies none in the long run.
const KEPT_LISTS: usize = 8;

/// One side's table, on the device. The fields are as in a [`RunTable`].
struct Launch {
    work: Work,
    entries: usize,
    lowest: usize,
    table: Scratch,
    element_bytes: usize,
}

/// The latest lists of arrays. Each has the arrays' distances from the lowest of them, in bytes.
struct ArrayLists {
    on_host: Vec<usize>,
    on_device: Scratch,
    /// How many lists have been copied to the device.
    copied: usize,
}

pub struct ProgramLauncher {
    device: DeviceId,
    threads: usize,
    receipt: Receipt,
    /// The widest element that the tables have been made for. It is 0 before the first.
    element_bytes: usize,
    /// For each side that has pieces.
    launches: [Option<Launch>; 2],
    lists: Option<ArrayLists>,
    /// This step's number of arrays, their lowest base, and the address of their list.
    arrays: usize,
    lowest_base: usize,
    list: usize,
}

/// # Safety
/// `address` has room for the `words`, on `device`.
unsafe fn copy_to_device<T>(words: &[T], address: usize, device: DeviceId) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { routines::copy(Towards::Device, words.as_ptr() as usize, address, size_of_val(words), device) }
}

impl ProgramLauncher {
    /// The kernel must be [linked](program_kernels::are_linked).
    pub fn new(device: DeviceId, receipt: Receipt) -> Result<Self> {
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
            arrays: 0,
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
        self.arrays = bases.len();
        self.lowest_base = bases.iter().copied().min().unwrap_or(0);
        self.list = self.list_of(bases, capacity)?;
        Ok(())
    }

    fn launch_for(&self, pieces: &[&Piece], widest: usize) -> Result<Option<Launch>> {
        let Some(first) = pieces.first() else { return Ok(None) };
        let element_bytes = match self.receipt.operator.filter(|_| first.side == PieceSide::Receive) {
            Some(operator) => operator.on_parts().bytes(),
            None => widest_element(pieces.iter().fold(widest, |bits, piece| bits | alignment_bits(piece))),
        };
        let RunTable { work, entries, lowest, words } = RunTable::new(pieces, element_bytes, self.receipt)?;
        let table = Scratch::on(Device::OpenMp(self.device), Location::Device, size_of_val(&words[..]))?;
        // SAFETY: the table was allocated for the words.
        unsafe { copy_to_device(&words, table.address, self.device) }?;
        Ok(Some(Launch { work, entries, lowest, table, element_bytes }))
    }

    /// The address of the list of `bases` on the device.
    fn list_of(&mut self, bases: &[usize], capacity: usize) -> Result<usize> {
        let words = KEPT_LISTS * capacity;
        let lists = match &mut self.lists {
            Some(lists) if lists.on_host.len() == words => lists,
            lists => {
                let on_device = Scratch::on(Device::OpenMp(self.device), Location::Device, words * size_of::<usize>())?;
                lists.insert(ArrayLists { on_host: vec![usize::MAX; words], on_device, copied: 0 })
            }
        };
        let distances = bases.iter().map(|base| base - self.lowest_base);
        let address_of = |index| lists.on_device.address + index * capacity * size_of::<usize>();
        let is_same = |list: &[usize]| distances.clone().eq(list[..bases.len()].iter().copied());
        if let Some(index) = lists.on_host.chunks(capacity).position(is_same) {
            return Ok(address_of(index));
        }
        let index = lists.copied % KEPT_LISTS;
        let list = &mut lists.on_host[index * capacity..][..bases.len()];
        list.iter_mut().zip(distances).for_each(|(word, distance)| *word = distance);
        // SAFETY: the device has room for as many lists as the host.
        unsafe { copy_to_device(list, address_of(index), self.device) }.inspect_err(|_| list.fill(usize::MAX))?;
        lists.copied += 1;
        Ok(address_of(index))
    }

    /// Packs or unpacks one `side`, and returns when that is done. The lanes at `packed` have so many `slots`.
    ///
    /// # Safety
    /// The arrays of the last [`take_arrays`](Self::take_arrays) are live, and the device has the lanes.
    pub unsafe fn launch(&self, side: PieceSide, packed: usize, slots: usize) -> Result<()> {
        let Some(launch) = &self.launches[side as usize] else { return Ok(()) };
        let operator = self.receipt.operator.map_or([0, Op::Replace as u64], |operator| operator.on_parts().numbers());
        // SAFETY: as the caller promises.
        unsafe {
            program_kernels::launch(&Arguments {
                device: self.device.0.into(),
                work: launch.work,
                table: launch.table.address,
                entries: launch.entries,
                memory: self.lowest_base.wrapping_add(launch.lowest),
                bases: self.list,
                arrays: self.arrays,
                packed,
                slots,
                threads: if launch.work == Work::UnpackTerms { 1 } else { self.threads },
                element_bytes: launch.element_bytes,
                operator,
            })
        }
    }
}
