//! Batched updates: each PE has a list of values to combine into elements of other PEs' tables.
//!
//! An update's *distance* is how far its target PE is ahead of the PE that made it, counting round the ring of PEs. In step
//! `n`, each PE passes the updates whose distance has bit `n` set to the PE that is 2^`n` ahead. After log2(PEs) steps every
//! update is on its target PE, which applies it. Between two PEs, a batch that fits travels with the comparison of the calls.

use bytemuck::Pod;

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::device::{self, Engine, Kernel, Location, Scratch};
use crate::diag::report;
use crate::lookup::Region;
use crate::lookup::on_host::OnHost;
use crate::operator::{CombiningLoop, Operator};
use crate::team::{
    CHUNK_BYTES, Collective, CollectiveGuard, MessageBuffer, Part, Payload, PeerBuffer, Signature, Team,
};
use crate::transport::copy::prepare_to_write;
use crate::transport::racy;

/// One update, as it travels. The first word holds its distance, above the [`INDEX_BITS`] of its index. The second is its value.
type Entry = [u64; 2];

const INDEX_BITS: u32 = 40;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
const CHUNK_ENTRIES: usize = CHUNK_BYTES / size_of::<Entry>();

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

/// A PE's entries, divided into those that stay on it in one step and those that leave.
#[derive(Default)]
struct Partition {
    staying: Vec<Entry>,
    leaving: Vec<Entry>,
}

impl Partition {
    /// Replaces the contents by `entries`. Those whose distance has bit `step` set leave.
    #[inline(always)]
    fn refill(&mut self, entries: impl ExactSizeIterator<Item = Entry>, step: u32) -> Result<()> {
        let count = entries.len();
        let no_memory =
            |_| Error::OutOfMemory(format!("there is no host memory for {count} updates. Send fewer at once."));
        let Self { staying, leaving } = self;
        staying.clear();
        leaving.clear();
        staying.try_reserve(count.saturating_add(CHUNK_ENTRIES)).map_err(no_memory)?;
        leaving.try_reserve(count).map_err(no_memory)?;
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
    parts: &mut Partition,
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
    parts.refill((0..updates.count).map(entry), 0)?;
    Ok(highest)
}

/// A PE's updates, checked as far as it can alone.
struct Batch {
    updates: Updates,
    parts: Partition,
    highest_index: u64,
}

/// Reads and checks this PE's updates.
///
/// # Safety
/// As for [`update`].
unsafe fn read(team: &Team, updates: Updates) -> Result<Batch> {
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
    let mut parts = Partition::default();
    // SAFETY: each list is on the host, with `count` elements of the width that was chosen above.
    let highest = unsafe { read_columns(team, &updates, columns, &mut parts) }?;
    team.members.check_pe(highest.pe as i64)?;
    if highest.index > INDEX_MASK {
        let index = (highest.index as i64).wrapping_add(first_index);
        return Err(Error::Argument(format!(
            "an update has the index {index}. Indices go from {first_index} to the end of the owner's table."
        )));
    }
    Ok(Batch { updates, parts, highest_index: highest.index })
}

/// Delivers every PE's updates to their target PEs, and applies those for this one. Collective.
///
/// # Safety
/// If they are plain memory, the table can be written, and the three lists read.
pub unsafe fn update(team: &Team, updates: Result<Updates>) -> Result<()> {
    // SAFETY: as the caller promises.
    let batch = updates.and_then(|updates| unsafe { read(team, updates) });
    let bytes = batch.as_ref().map_or(0, |batch| batch.updates.count * batch.updates.operator.bytes());
    CollectiveGuard::run(team, Collective::Update, bytes, |guard| {
        let mut batch = batch.map_err(|error| guard.refuse(error))?;
        let Beginning { fits_every_table, is_delivered } = begin(guard, &mut batch)?;
        let Updates { table, table_size, operator, .. } = batch.updates;
        let entries = if is_delivered { batch.parts.staying } else { deliver(guard, batch.parts) };
        if !fits_every_table {
            check_indices(guard, &entries, table_size.bytes(), operator.bytes())?;
        }
        if table.is_on_gpu() {
            // SAFETY: `read` has checked the alignment, and every index lies within the table.
            return unsafe { apply_on_gpu(team, table.address(), entries, operator) };
        }
        // SAFETY: the table has that size.
        let table = unsafe { OnHost::new(team, table, if entries.is_empty() { 0 } else { table_size.bytes() }) }?;
        // SAFETY: every index lies within the table.
        unsafe { operator.run(ApplyOnHost { table: table.address, entries: &entries }) };
        table.write_back(team)
    })
}

/// What the beginning of the call has shown. It is the same on every PE.
struct Beginning {
    /// Whether every PE's indices lie within the shortest table, and so need no further check.
    fits_every_table: bool,
    /// Whether the entries have come with the payload, so that those which stay are all of this PE's.
    is_delivered: bool,
}

/// The words that a payload starts with, which are merged by their maximum.
type Extremes = [u64; 5];

fn extremes_of(parts: &[Part]) -> Extremes {
    std::array::from_fn(|index| parts.iter().map(|part| part.words()[index]).max().unwrap_or(0))
}

/// Begins the collective call.
fn begin(guard: &mut CollectiveGuard, batch: &mut Batch) -> Result<Beginning> {
    let Updates { table, table_size, operator, count, .. } = batch.updates;
    let Partition { staying, leaving } = &mut batch.parts;
    let length = (table_size.bytes() / operator.bytes()) as u64;
    let is_known = table_size != TableSize::Unknown;
    // The messages of two PEs are never merged, and each has only entries for the other.
    let has_room = size_of::<Extremes>() + size_of_val(&leaving[..]) <= guard.max_payload_bytes();
    let carries_entries = guard.team.members.n_pes == 2 && has_room;
    // The length goes inverted, which finds the least.
    let own: Extremes = [batch.highest_index, !length, is_known.into(), count as u64, (!carries_entries).into()];
    let fill = |message: &mut MessageBuffer| {
        message.push_words(&own);
        message.push_words(if carries_entries { leaving.as_flattened() } else { &[] });
    };
    let merge = |merged: &mut MessageBuffer, parts: &mut [Part]| merged.push_words(&extremes_of(parts));
    let describe_arguments = &|| format!(", with a {operator}");
    let Pe(me) = guard.team.members.my_pe;
    let parts = guard.begin(Signature { digest: operator.code(), describe_arguments }, Payload { fill, merge })?;
    let [highest_index, inverted_least_length, any_is_known, most_updates, any_lacks_entries] = extremes_of(parts);
    let is_delivered = any_lacks_entries == 0;
    if is_delivered {
        staying.extend_from_slice(bytemuck::cast_slice(&parts[1 - me].words()[own.len()..]));
        guard.count_sent_to_all(|_| size_of_val(&leaving[..]));
    }
    if any_is_known == 0 && most_updates > 0 {
        return Err(Error::NotMapped(format!(
            "the table at {:#x} is not mapped, so its size is unknown. Pass the host address of a mapped buffer, or a \
             symmetric block, or NULL for an empty table.",
            table.address()
        )));
    }
    let least_length = !inverted_least_length;
    Ok(Beginning { fits_every_table: highest_index < least_length, is_delivered })
}

/// Routes the entries of all PEs, and gives those whose target is this PE. `parts` is divided for the first step.
fn deliver(guard: &mut CollectiveGuard, mut parts: Partition) -> Vec<Entry> {
    let Pe(me) = guard.team.members.my_pe;
    let n_pes = guard.team.members.n_pes;
    let mut earlier = Vec::new();
    for step in (0..usize::BITS).take_while(|step| 1 << step < n_pes) {
        if step > 0 {
            std::mem::swap(&mut earlier, &mut parts.staying);
            // A failure here ends the job, because the other PEs are already waiting for this one's entries.
            parts.refill(earlier.iter().copied(), step).unwrap_or_else(|error| report::fatal(&error));
        }
        let Partition { staying, leaving } = &mut parts;
        let to = Pe((me + (1 << step)) % n_pes);
        let from = Pe((me + n_pes - (1 << step)) % n_pes);

        // A chunk that is not full is the last. So if all are full, an empty one follows.
        let mut chunks = (0..=leaving.len())
            .step_by(CHUNK_ENTRIES)
            .map(|start| leaving[start..leaving.len().min(start + CHUNK_ENTRIES)].as_ptr_range());
        let mut expects_more = true;
        loop {
            let outgoing = chunks.next().map(|chunk| PeerBuffer::new(to, chunk.start as usize..chunk.end as usize));
            if outgoing.is_none() && !expects_more {
                break;
            }
            staying.reserve(CHUNK_ENTRIES);
            let end = staying.spare_capacity_mut().as_mut_ptr() as usize;
            let incoming = expects_more.then_some(PeerBuffer::new(from, end..end + CHUNK_BYTES));
            // SAFETY: the outgoing chunk is in `leaving`, and `staying` has capacity for the incoming one.
            let bytes = unsafe { guard.sendrecv(outgoing, incoming) };
            // SAFETY: that many bytes of entries have been received.
            unsafe { staying.set_len(staying.len() + bytes / size_of::<Entry>()) };
            expects_more = bytes == CHUNK_BYTES;
        }
    }
    parts.staying
}

/// Fails on every PE if any has an entry beyond its table. `bytes` is the size of an element. Collective.
fn check_indices(guard: &mut CollectiveGuard, entries: &[Entry], table_bytes: usize, bytes: usize) -> Result<()> {
    let coordinator = &mut *guard.coordinator;
    let beyond = entries.iter().map(|entry| entry[0] & INDEX_MASK).find(|&index| index >= (table_bytes / bytes) as u64);
    // The maximum of the inverted numbers finds the lowest PE that has such an entry.
    let mut first = [beyond.map_or(0, |_| !(coordinator.my_pe().0 as u64))];
    coordinator.max(&mut first);
    if first == [0] {
        return Ok(());
    }
    let pe = Pe(!first[0] as usize);
    let facts = coordinator.broadcast(pe, || vec![beyond.unwrap_or(0), table_bytes as u64]);
    let index = facts[0] as usize;
    let size = facts[1] as usize;
    let hint = match size {
        0 => " Map the table there, or correct the PE of that update. None has been applied.",
        _ => " Correct the index or the PE of that update. None has been applied.",
    };
    let buffer = "the table".into();
    Err(Error::OutOfBounds { buffer, offset: index * bytes, bytes, size, pe, hint })
}

/// The loop that applies `entries` to the host memory at `table`. All their indices lie within the table.
struct ApplyOnHost<'a> {
    table: usize,
    entries: &'a [Entry],
}

impl CombiningLoop for ApplyOnHost<'_> {
    unsafe fn run<T: Pod>(self, combine: impl Fn(T, T) -> T) {
        // The indices are scattered, so nearly every one misses the cache. The loop prefetches this many entries ahead.
        const AHEAD: usize = 24;
        for (position, [key, value]) in self.entries.iter().enumerate() {
            if let Some([later, _]) = self.entries.get(position + AHEAD) {
                prepare_to_write(self.table + (later & INDEX_MASK) as usize * size_of::<T>());
            }
            let element = self.table + (key & INDEX_MASK) as usize * size_of::<T>();
            let value = bytemuck::pod_read_unaligned(&value.to_le_bytes()[..size_of::<T>()]);
            // SAFETY: the index lies within the table.
            unsafe { racy::store(element, combine(racy::load(element), value)) };
        }
    }
}

/// Applies `entries` to a table in GPU memory, by a kernel.
///
/// # Safety
/// The table is aligned, and every index lies within it.
unsafe fn apply_on_gpu(team: &Team, table: usize, mut entries: Vec<Entry>, operator: Operator) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    for [key, _] in &mut entries {
        *key &= INDEX_MASK;
    }
    // Rounding depends on the order of an element's updates. The kernel keeps that order if they are adjacent.
    if operator.is_on_reals() {
        entries.sort_by_key(|[index, _]| *index);
    }
    let ordinal = device::ordinal_of(table)?;
    let engine = Engine::of(ordinal)?;
    let bytes = size_of_val(&entries[..]);
    let on_gpu = Scratch::new(ordinal, Location::Device, bytes)?;
    let [kind, op] = operator.numbers();
    let arguments = [table as u64, on_gpu.address as u64, entries.len() as u64, kind, op];
    let blocks = entries.len().div_ceil(device::THREADS);
    // SAFETY: the entries and their copy stay until the wait has ended.
    let copied = unsafe { engine.stream.copy(on_gpu.address, entries.as_ptr() as usize, bytes) };
    // SAFETY: as the caller promises.
    let queued = copied.and_then(|()| unsafe { engine.launch(Kernel::Apply, blocks, arguments) });
    let finished = team.waiter.for_stream(&engine.stream);
    queued.and(finished)
}
