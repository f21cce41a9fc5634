//! Reading and checking one PE's updates, and dividing them for a step of the routing.

use crate::base::error::{Error, Result};
use crate::diag::report;
use crate::lookup::Region;
use crate::lookup::on_host::OnHost;
use crate::operator::Operator;
use crate::team::{CHUNK_BYTES, Team};

/// One update, as it travels. The first word holds its distance, above the [`INDEX_BITS`] of its index. The second is its value.
pub type Entry = [u64; 2];

const INDEX_BITS: u32 = 40;
pub const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
pub const CHUNK_ENTRIES: usize = CHUNK_BYTES / size_of::<Entry>();

/// A list of signed integers, of 4 or 8 bytes each.
#[derive(Clone, Copy)]
pub struct Integers {
    pub region: Region,
    pub element_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableSize {
    Bytes(usize),
    /// The table's address is in no buffer. An empty table's may not be either, so this table counts as empty.
    Unknown,
}

impl TableSize {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Unknown => 0,
        }
    }
}

/// The arguments of a batch of `count` updates. The regions were checked for their sizes.
pub struct Updates {
    pub table: Region,
    pub table_size: TableSize,
    pub operator: Operator,
    pub count: usize,
    pub pes: Integers,
    pub indices: Integers,
    /// The index of the table's first element.
    pub first_index: i64,
    pub values: Region,
}

/// Reads element `index` of a list of signed integers, whose width is `bytes`.
///
/// # Safety
/// There are more than `index` such integers at `address`.
#[inline(always)]
pub unsafe fn integer_at(address: usize, bytes: usize, index: usize) -> i64 {
    let at = address + index * bytes;
    // SAFETY: as the caller promises.
    unsafe { if bytes == 4 { (at as *const i32).read_unaligned().into() } else { (at as *const i64).read_unaligned() } }
}

#[cold]
fn no_memory(count: usize) -> Error {
    Error::OutOfMemory(format!("there is no host memory for {count} updates. Send fewer at once."))
}

/// Makes room for `count` entries that are arriving. A failure ends the job, as the other PEs can no longer be told.
pub fn reserve_for_arrivals(entries: &mut Vec<Entry>, count: usize) {
    if entries.try_reserve(count).is_err() {
        report::fatal(&no_memory(entries.len() + count));
    }
}

/// A PE's entries, divided into those that stay on it in one step and those that leave.
#[derive(Default)]
pub struct Partition {
    pub staying: Vec<Entry>,
    pub leaving: Vec<Entry>,
}

impl Partition {
    /// Replaces the contents by `entries`. Those whose distance has bit `step` set leave.
    #[inline(always)]
    pub fn refill(&mut self, entries: impl ExactSizeIterator<Item = Entry>, step: u32) -> Result<()> {
        let count = entries.len();
        let Self { staying, leaving } = self;
        staying.clear();
        leaving.clear();
        staying.try_reserve(count.saturating_add(CHUNK_ENTRIES)).map_err(|_| no_memory(count))?;
        leaving.try_reserve(count).map_err(|_| no_memory(count))?;
        let mut stay = staying.as_mut_ptr();
        let mut leave = leaving.as_mut_ptr();
        // The targets are random, so a branch would be mispredicted half the time. Instead, each entry is written to both
        // vectors, and only one of them advances.
        for entry in entries.take(count) {
            let leaves = (entry[0] >> (INDEX_BITS + step) & 1) as usize;
            // SAFETY: the vector has capacity for all entries.
            unsafe { stay.write(entry) };
            // SAFETY: the vector has capacity for all entries.
            unsafe { leave.write(entry) };
            stay = stay.wrapping_add(1 - leaves);
            leave = leave.wrapping_add(leaves);
        }
        // SAFETY: the entries before `stay` have been written.
        unsafe { staying.set_len(stay.offset_from_unsigned(staying.as_ptr())) };
        // SAFETY: the entries before `leave` have been written.
        unsafe { leaving.set_len(leave.offset_from_unsigned(leaving.as_ptr())) };
        Ok(())
    }
}

/// The host addresses of the three lists of a batch.
struct Columns {
    pes: usize,
    indices: usize,
    values: usize,
}

/// The highest PE and the highest index of a batch. A negative number counts as higher than any other.
#[derive(Default)]
struct Highest {
    pe: u64,
    /// Counted from 0.
    index: u64,
}

/// Makes entries of the updates, and divides them for the first step. The widths of the three lists are constants, so that the
/// loop has no branch.
///
/// # Safety
/// Each of `columns` has `updates.count` elements of its width.
#[inline(never)]
unsafe fn read_columns<const PE_BYTES: usize, const INDEX_BYTES: usize, const VALUE_BYTES: usize>(
    team: &Team,
    updates: &Updates,
    Columns { pes, indices, values }: Columns,
    partition: &mut Partition,
) -> Result<Highest> {
    let me = team.members.my_pe.0 as u64;
    let n_pes = team.members.n_pes as u64;
    let first_index = updates.first_index;
    let mut highest = Highest::default();
    let entry = |position| {
        // SAFETY: as the caller promises.
        let pe = unsafe { integer_at(pes, PE_BYTES, position) } as u64;
        // SAFETY: as the caller promises.
        let index = unsafe { integer_at(indices, INDEX_BYTES, position) }.wrapping_sub(first_index) as u64;
        // SAFETY: as the caller promises.
        let value = unsafe { integer_at(values, VALUE_BYTES, position) } as u64;
        highest.pe = highest.pe.max(pe);
        highest.index = highest.index.max(index);
        // This is `(pe - me) mod n_pes`, without a division.
        let distance = pe.wrapping_sub(me).min(pe.wrapping_add(n_pes - me));
        [distance << INDEX_BITS | index, value]
    };
    partition.refill((0..updates.count).map(entry), 0)?;
    Ok(highest)
}

/// A PE's updates, checked as far as it can alone.
pub struct Batch {
    pub updates: Updates,
    pub partition: Partition,
    pub highest_index: u64,
}

/// Reads and checks this PE's updates.
///
/// # Safety
/// As for [`update`](super::update).
pub unsafe fn read(team: &Team, updates: Updates) -> Result<Batch> {
    let Updates { count, pes, indices, first_index, values, operator, table, .. } = updates;
    operator.check_not_complex()?;
    if table.is_on_gpu() && !table.address().is_multiple_of(operator.bytes()) {
        return Err(Error::Argument(format!(
            "the table's address on the GPU is not a multiple of {}. Use an aligned array of its type.",
            operator.bytes()
        )));
    }
    let read_columns = match (pes.element_bytes, indices.element_bytes, operator.bytes()) {
        (4, 4, 4) => read_columns::<4, 4, 4>,
        (4, 4, _) => read_columns::<4, 4, 8>,
        (4, _, 4) => read_columns::<4, 8, 4>,
        (4, _, _) => read_columns::<4, 8, 8>,
        (_, 4, 4) => read_columns::<8, 4, 4>,
        (_, 4, _) => read_columns::<8, 4, 8>,
        (_, _, 4) => read_columns::<8, 8, 4>,
        (_, _, _) => read_columns::<8, 8, 8>,
    };
    // SAFETY: as the caller promises.
    let on_host = |region, bytes| unsafe { OnHost::new(team, region, count * bytes) };
    let pes = on_host(pes.region, pes.element_bytes)?;
    let indices = on_host(indices.region, indices.element_bytes)?;
    let values = on_host(values, operator.bytes())?;
    let columns = Columns { pes: pes.address, indices: indices.address, values: values.address };
    let mut partition = Partition::default();
    // SAFETY: each list is on the host, with `count` elements of the width that was chosen above.
    let highest = unsafe { read_columns(team, &updates, columns, &mut partition) }?;
    team.members.check_pe(highest.pe as i64)?;
    if highest.index > INDEX_MASK {
        let index = (highest.index as i64).wrapping_add(first_index);
        return Err(Error::Argument(format!(
            "an update has the index {index}. Indices go from {first_index} to the end of the owner's table."
        )));
    }
    Ok(Batch { updates, partition, highest_index: highest.index })
}
