//! Batched updates. They travel to their owner in log2(PEs) steps, each of which is one message, and the owner applies them.

use bytemuck::Pod;

use super::collectives::UPDATE;
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::device::{self, Engine, Kernel, Location, Scratch};
use crate::diag::report;
use crate::lookup::Region;
use crate::lookup::on_host::OnHost;
use crate::operator::{CombiningLoop, Operator};
use crate::team::{CHUNK_BYTES, CollectiveGuard, InlinePayload, PeerBuffer, Signature, Team};
use crate::transport::copy::prepare_to_write;
use crate::transport::racy;

/// The first word holds how many PEs further on the owner is, above the index. The second holds the value.
type Entry = [u64; 2];

const INDEX_BITS: u32 = 40;
const INDEX: u64 = (1 << INDEX_BITS) - 1;
const CHUNK_ENTRIES: usize = CHUNK_BYTES / size_of::<Entry>();

/// Signed integers of 4 bytes or of 8.
#[derive(Clone, Copy)]
pub struct Integers {
    pub region: Region,
    pub bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableSize {
    Bytes(usize),
    /// The table's address is in no buffer. So is that of an empty one, which is what it is taken for.
    Unknown,
}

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

/// # Safety
/// There are more than `index` integers of so many `bytes` at `address`.
#[inline(always)]
pub unsafe fn integer_at(address: usize, bytes: usize, index: usize) -> i64 {
    let at = address + index * bytes;
    // SAFETY: as the caller promises.
    unsafe { if bytes == 4 { (at as *const i32).read_unaligned().into() } else { (at as *const i64).read_unaligned() } }
}

/// Entries, parted by one bit of their distance.
#[derive(Default)]
struct Parts {
    staying: Vec<Entry>,
    leaving: Vec<Entry>,
}

impl Parts {
    /// Replaces them by `entries`, of which those with bit `step` leave.
    #[inline(always)]
    fn sort(&mut self, entries: impl ExactSizeIterator<Item = Entry>, step: u32) -> Result<()> {
        let count = entries.len();
        let no_room =
            |_| Error::OutOfMemory(format!("there is no host memory for {count} updates. Send fewer at once."));
        let Self { staying, leaving } = self;
        staying.clear();
        leaving.clear();
        staying.try_reserve(count.saturating_add(CHUNK_ENTRIES)).and(leaving.try_reserve(count)).map_err(no_room)?;
        let (mut stay, mut leave) = (staying.as_mut_ptr(), leaving.as_mut_ptr());
        // The owners are random, so a branch here would be guessed wrong half the time.
        for entry in entries.take(count) {
            let leaves = (entry[0] >> (INDEX_BITS + step) & 1) as usize;
            // SAFETY: either vector has room for all.
            unsafe { (stay.write(entry), leave.write(entry)) };
            (stay, leave) = (stay.wrapping_add(1 - leaves), leave.wrapping_add(leaves));
        }
        // SAFETY: so many have been written.
        unsafe { staying.set_len(stay.offset_from_unsigned(staying.as_ptr())) };
        // SAFETY: as above.
        unsafe { leaving.set_len(leave.offset_from_unsigned(leaving.as_ptr())) };
        Ok(())
    }
}

/// Sorts the updates for their first step. The widths of the three columns are constants, so that the loop has no branch.
/// Gives the highest PE and the highest index, with negative ones counting as the highest.
#[inline(never)]
unsafe fn read_columns<const PE: usize, const AT: usize, const VALUE: usize>(
    team: &Team,
    updates: &Updates,
    [pes, indices, values]: [usize; 3],
    parts: &mut Parts,
) -> Result<(u64, u64)> {
    let (me, n_pes, first_index, mut highest) =
        (team.members.my_pe.0 as u64, team.members.n_pes as u64, updates.first_index, (0, 0));
    let entry = |place| {
        // SAFETY: as the caller promises.
        let [pe, index, value] =
            unsafe { [integer_at(pes, PE, place), integer_at(indices, AT, place), integer_at(values, VALUE, place)] };
        let (pe, index) = (pe as u64, index.wrapping_sub(first_index) as u64);
        highest = (pe.max(highest.0), index.max(highest.1));
        [pe.wrapping_sub(me).min(pe.wrapping_add(n_pes - me)) << INDEX_BITS | index, value as u64]
    };
    parts.sort((0..updates.count).map(entry), 0).map(|()| highest)
}

/// Checks the updates, and gives them with their highest index.
unsafe fn read(team: &Team, updates: &Updates) -> Result<(Parts, u64)> {
    let &Updates { count, pes, indices, first_index, values, operator, table, .. } = updates;
    if table.is_on_gpu() && !table.address().is_multiple_of(operator.bytes()) {
        return Err(Error::Argument(format!(
            "the table's address on the GPU is not a multiple of {}. Use an aligned array of its type.",
            operator.bytes()
        )));
    }
    let read_columns = match (pes.bytes, indices.bytes, operator.bytes()) {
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
    let on_host = |region, bytes| unsafe { OnHost::new(&team.waiter, region, count * bytes) };
    let columns =
        [on_host(pes.region, pes.bytes)?, on_host(indices.region, indices.bytes)?, on_host(values, operator.bytes())?];
    let mut parts = Parts::default();
    // SAFETY: as above.
    let (highest_pe, highest) =
        unsafe { read_columns(team, updates, columns.each_ref().map(|column| column.address), &mut parts) }?;
    team.members.check_pe(highest_pe as i64)?;
    if highest > INDEX {
        let index = (highest as i64).wrapping_add(first_index);
        return Err(Error::Argument(format!(
            "an update has the index {index}. Indices go from {first_index} to the end of the owner's table."
        )));
    }
    Ok((parts, highest))
}

/// # Safety
/// The regions were checked for their sizes. Where they are plain memory, the table can be written, and the others read.
pub unsafe fn update(team: &Team, updates: Result<Updates>) -> Result<()> {
    // SAFETY: as the caller promises.
    let updates = updates.and_then(|updates| Ok((unsafe { read(team, &updates) }?, updates)));
    CollectiveGuard::run(
        team,
        "symmap_update",
        updates.as_ref().map_or(0, |(_, it)| it.count * it.operator.bytes()),
        |guard| {
            let ((parts, highest), Updates { table, table_size, operator, count, .. }) =
                updates.map_err(|error| guard.refuse(error))?;
            let table_bytes = if let TableSize::Bytes(bytes) = table_size { bytes } else { 0 };
            let (length, is_known) = ((table_bytes / operator.bytes()) as u64, table_size != TableSize::Unknown);
            let describe = || format!(", with a {operator}");
            // The largest of the inverted lengths is the least.
            let fill = |words: &mut [u64]| words.copy_from_slice(&[highest, !length, is_known.into(), count as u64]);
            let merge =
                |ours: &mut [u64], theirs: &[u64]| ours.iter_mut().zip(theirs).for_each(|(a, b)| *a = *b.max(a));
            let signature = Signature { digest: mix(UPDATE, operator.code()), describe_arguments: &describe };
            let &[highest, inverted_least_length, any_is_known, most_updates] =
                guard.begin(signature, InlinePayload { words: 4, fill, merge })?
            else {
                unreachable!("the payload has four words")
            };
            let fits_every_table = highest < !inverted_least_length;
            let lacks_every_table = any_is_known == 0 && most_updates > 0;
            if lacks_every_table {
                return Err(Error::NotMapped(format!(
                    "the table at {:#x} is not mapped, so its size is unknown. Pass the host address of a mapped buffer, or a \
                 symmetric block, or NULL for an empty table.",
                    table.address()
                )));
            }
            let entries = deliver(team, guard, parts);
            if !fits_every_table {
                check_indices(guard, &entries, table_bytes, operator.bytes())?;
            }
            // SAFETY: every index lies within the table.
            unsafe {
                if table.is_on_gpu() {
                    return apply_on_gpu(team, table.address(), entries, operator);
                }
                operator.run(Apply(table.address(), &entries));
            }
            Ok(())
        },
    )
}

/// Gives the entries of all PEs that are for this one. Step `n` takes those whose distance has bit `n` so many PEs further.
fn deliver(team: &Team, guard: &mut CollectiveGuard, mut parts: Parts) -> Vec<Entry> {
    let (Pe(me), n_pes, mut earlier) = (team.members.my_pe, team.members.n_pes, Vec::new());
    for step in (0..usize::BITS).take_while(|step| 1 << step < n_pes) {
        if step > 0 {
            std::mem::swap(&mut earlier, &mut parts.staying);
            // The other PEs are waiting for this one's part.
            parts.sort(earlier.iter().copied(), step).unwrap_or_else(|error| report::fatal(&error));
        }
        let (leave, Parts { staying: entries, leaving }) = (parts.leaving.len(), &mut parts);

        // A chunk that is not full is the last.
        let (to, from) = (Pe((me + (1 << step)) % n_pes), Pe((me + n_pes - (1 << step)) % n_pes));
        let mut chunks = (0..=leave)
            .step_by(CHUNK_ENTRIES)
            .map(|start| leaving[start..leave.min(start + CHUNK_ENTRIES)].as_ptr_range());
        let mut expects_more = true;
        loop {
            let outgoing = chunks.next().map(|chunk| PeerBuffer::new(to, chunk.start as usize..chunk.end as usize));
            if outgoing.is_none() && !expects_more {
                break;
            }
            entries.reserve(CHUNK_ENTRIES);
            let end = entries.spare_capacity_mut().as_mut_ptr() as usize;
            // SAFETY: the chunk is in `leaving`, and there is room for another after the entries.
            let bytes = unsafe {
                guard.sendrecv(outgoing, expects_more.then_some(PeerBuffer::new(from, end..end + CHUNK_BYTES)))
            };
            // SAFETY: so many have been written.
            unsafe { entries.set_len(entries.len() + bytes / size_of::<Entry>()) };
            expects_more = bytes == CHUNK_BYTES;
        }
    }
    parts.staying
}

/// Fails on every PE if any has an entry beyond its table. Collective.
fn check_indices(guard: &mut CollectiveGuard, entries: &[Entry], table_bytes: usize, bytes: usize) -> Result<()> {
    let coordinator = &mut *guard.coordinator;
    let beyond = entries.iter().map(|entry| entry[0] & INDEX).find(|&index| index >= (table_bytes / bytes) as u64);
    let mut first = [beyond.map_or(0, |_| !(coordinator.my_pe().0 as u64))];
    coordinator.max(&mut first);
    if first == [0] {
        return Ok(());
    }
    let pe = Pe(!first[0] as usize);
    let facts = coordinator.broadcast(pe, || vec![beyond.unwrap_or(0), table_bytes as u64]);
    let hint = match facts[1] {
        0 => " Map the table there, or correct the PE of that update. None has been applied.",
        _ => " Correct the index or the PE of that update. None has been applied.",
    };
    let buffer = "the table".into();
    Err(Error::OutOfBounds { buffer, offset: facts[0] as usize * bytes, bytes, size: facts[1] as usize, pe, hint })
}

/// The table's address, and entries whose indices all lie within it.
struct Apply<'a>(usize, &'a [Entry]);

impl CombiningLoop for Apply<'_> {
    unsafe fn run<T: Pod>(self, combine: impl Fn(T, T) -> T) {
        // The indices are anywhere, so nearly each misses the cache.
        const AHEAD: usize = 24;
        for (place, [key, value]) in self.1.iter().enumerate() {
            if let Some([later, _]) = self.1.get(place + AHEAD) {
                prepare_to_write(self.0 + (later & INDEX) as usize * size_of::<T>());
            }
            let element = self.0 + (key & INDEX) as usize * size_of::<T>();
            let value = bytemuck::pod_read_unaligned(&value.to_le_bytes()[..size_of::<T>()]);
            // SAFETY: as the type states.
            unsafe { racy::store(element, combine(racy::load(element), value)) };
        }
    }
}

/// # Safety
/// The table is aligned, and every index lies within it.
unsafe fn apply_on_gpu(team: &Team, table: usize, mut entries: Vec<Entry>, operator: Operator) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    entries.iter_mut().for_each(|[key, _]| *key &= INDEX);
    // The kernel keeps the order of each element's updates, if they lie side by side.
    if operator.is_on_reals() {
        entries.sort_by_key(|[index, _]| *index);
    }
    let (ordinal, bytes, [kind, op]) = (device::ordinal_of(table)?, size_of_val(&entries[..]), operator.numbers());
    let (engine, on_gpu) = (Engine::of(ordinal)?, Scratch::new(ordinal, Location::Device, bytes)?);
    let arguments = [table as u64, on_gpu.address as u64, entries.len() as u64, kind, op];
    // SAFETY: as the caller promises. The entries and their copy stay until the wait has ended.
    let queued = unsafe {
        (engine.stream.copy(on_gpu.address, entries.as_ptr() as usize, bytes))
            .and_then(|()| engine.launch(Kernel::Apply, entries.len().div_ceil(device::THREADS), arguments))
    };
    queued.and(team.waiter.for_stream(&engine.stream))
}
