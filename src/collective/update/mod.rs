//! Batched updates: each PE has a list of values to combine into elements of other PEs' tables.
//!
//! An update's *distance* is how far its target PE is ahead of the PE that made it, counting round the ring of PEs. In step
//! `n`, each PE passes the updates whose distance has bit `n` set to the PE that is 2^`n` ahead. After log2(PEs) steps every
//! update is on its target PE, which applies it. Between two PEs, a batch that fits travels with the comparison of the calls.

mod apply;
mod batch;

use apply::{ApplyOnHost, apply_on_gpu};
use batch::{Batch, CHUNK_ENTRIES, Entry, INDEX_MASK, Partition, read, reserve_for_arrivals};
pub use batch::{Integers, TableSize, Updates, integer_at};

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::report;
use crate::lookup::on_host::OnHost;
use crate::team::{
    CHUNK_BYTES, Collective, CollectiveGuard, MessageBuffer, Part, Payload, PeerBuffer, Signature, Team,
};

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
        let FirstRound { fits_every_table, is_delivered } = begin(guard, &mut batch)?;
        let Updates { table, table_size, operator, .. } = batch.updates;
        let entries = if is_delivered { batch.partition.staying } else { deliver(guard, batch.partition) };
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
struct FirstRound {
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
fn begin(guard: &mut CollectiveGuard, batch: &mut Batch) -> Result<FirstRound> {
    let Updates { table, table_size, operator, count, .. } = batch.updates;
    let Partition { staying, leaving } = &mut batch.partition;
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
        let arrived = bytemuck::cast_slice(&parts[1 - me].words()[own.len()..]);
        reserve_for_arrivals(staying, arrived.len());
        staying.extend_from_slice(arrived);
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
    Ok(FirstRound { fits_every_table: highest_index < least_length, is_delivered })
}

/// Routes the entries of all PEs, and gives those whose target is this PE. `partition` is divided for the first step.
fn deliver(guard: &mut CollectiveGuard, mut partition: Partition) -> Vec<Entry> {
    let Pe(me) = guard.team.members.my_pe;
    let n_pes = guard.team.members.n_pes;
    let mut earlier = Vec::new();
    for step in (0..usize::BITS).take_while(|step| 1 << step < n_pes) {
        if step > 0 {
            std::mem::swap(&mut earlier, &mut partition.staying);
            // A failure here ends the job, because the other PEs are already waiting for this one's entries.
            partition.refill(earlier.iter().copied(), step).unwrap_or_else(|error| report::fatal(&error));
        }
        let Partition { staying, leaving } = &mut partition;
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
            reserve_for_arrivals(staying, CHUNK_ENTRIES);
            let end = staying.spare_capacity_mut().as_mut_ptr() as usize;
            let incoming = expects_more.then_some(PeerBuffer::new(from, end..end + CHUNK_BYTES));
            // SAFETY: the outgoing chunk is in `leaving`, and `staying` has capacity for the incoming one.
            let bytes = unsafe { guard.sendrecv(outgoing, incoming) };
            // SAFETY: that many bytes of entries have been received.
            unsafe { staying.set_len(staying.len() + bytes / size_of::<Entry>()) };
            expects_more = bytes == CHUNK_BYTES;
        }
    }
    partition.staying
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
