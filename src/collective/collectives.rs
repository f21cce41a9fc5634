//! Broadcast, allgather and all-to-all.
//!
//! Each begins with the round in which the PEs compare their calls. Small data rides along with that, and is then done.
//! Every function takes its arguments as a result, so that one PE's mistake is told to all.

use std::ops::Range;

use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::lookup::Region;
use crate::lookup::on_host::{OnHost, host_buffer};
use crate::team::{CollectiveGuard, InlinePayload, MAX_INLINE_BYTES, PeerBuffer, Signature, Team};
use crate::transport::copy::copy;

/// The identity of each call starts from one of these.
const BROADCAST: u64 = mix(0, 1);
const ALLGATHER: u64 = mix(0, 2);
const ALLTOALL: u64 = mix(0, 3);
pub const ALLREDUCE: u64 = mix(0, 4);
pub const UPDATE: u64 = mix(0, 5);

pub fn words_for(bytes: usize) -> usize {
    bytes.div_ceil(size_of::<u64>())
}

/// How many of an all-to-all's `count` elements are for each PE.
pub fn part_of(count: usize, n_pes: usize) -> Result<usize> {
    let refusal =
        || Error::Argument(format!("{count} elements can't be split evenly among {n_pes} PEs. Pass as many for each."));
    count.is_multiple_of(n_pes).then_some(count / n_pes).ok_or_else(refusal)
}

/// Refuses two sides that overlap, unless the source is at `in_place` bytes into `dest`.
#[inline]
pub fn check_apart(dest: (Region, usize), source: (Region, usize), in_place: usize) -> Result<()> {
    let ((to, room), (from, bytes)) = ((dest.0.address(), dest.1), (source.0.address(), source.1));
    if from == to.wrapping_add(in_place) || from >= to.saturating_add(room) || to >= from.saturating_add(bytes) {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "`dest` and `source` overlap. Keep them apart or, to work in place, have `source` start {in_place} bytes into `dest`."
    )))
}

/// A table that the PEs put together, each with a part of its own.
struct Table {
    bytes: usize,
    /// Where this PE's part starts in it.
    own_offset: usize,
    /// The addresses of that part's data.
    own_part: Range<usize>,
}

/// Begins a call that puts `table` together. If that is small, it goes as the inline payload, and the result is its address.
///
/// # Safety
/// This PE's part can be read.
unsafe fn begin_with_table(guard: &mut CollectiveGuard, signature: Signature, table: Table) -> Result<Option<usize>> {
    let Table { bytes, own_offset, own_part } = table;
    if bytes > MAX_INLINE_BYTES {
        guard.begin(signature, InlinePayload::none())?;
        return Ok(None);
    }
    // SAFETY: the part lies within the table, which is zeros so far.
    let fill =
        |table: &mut [u64]| unsafe { copy(table.as_mut_ptr() as usize + own_offset, own_part.start, own_part.len()) };
    let merge =
        |ours: &mut [u64], theirs: &[u64]| ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs);
    let address = guard.begin(signature, InlinePayload { words: words_for(bytes), fill, merge })?.as_ptr() as usize;
    guard.count_inline_payload(bytes);
    Ok(Some(address))
}

/// # Safety
/// The region was checked for so many bytes. Where it is plain memory, they can be read on the root, and written elsewhere.
pub unsafe fn broadcast(team: &Team, arguments: Result<(Region, usize, Pe)>) -> Result<()> {
    let arguments = arguments.and_then(|(data, bytes, root)| {
        // SAFETY: as the caller promises.
        let data = unsafe {
            if root == team.members.my_pe { OnHost::new(&team.waiter, data, bytes) } else { OnHost::blank(data, bytes) }
        };
        Ok((data?, bytes, root))
    });
    CollectiveGuard::run(team, "symmap_broadcast", arguments.as_ref().map_or(0, |arguments| arguments.1), |guard| {
        let (data, bytes, root) = arguments.map_err(|error| guard.refuse(error))?;
        let (all, is_root) = (data.address..data.address + bytes, root == team.members.my_pe);
        let signature = Signature {
            digest: mix(mix(BROADCAST, bytes as u64), root.0 as u64),
            describe_arguments: &|| format!(", with {bytes} bytes from {root}"),
        };
        let own_part = if is_root { all.clone() } else { all.start..all.start };
        // SAFETY: every copy and message below is of the data.
        unsafe {
            match begin_with_table(guard, signature, Table { bytes, own_offset: 0, own_part })? {
                Some(_) if is_root => {}
                Some(table) => copy(all.start, table, bytes),
                None => broadcast_by_tree(guard, root, all),
            }
        }
        if is_root { Ok(()) } else { data.write_back(&team.waiter) }
    })
}

/// Sends `data` down a binomial tree, in which the PEs are counted from the root.
///
/// # Safety
/// The CPU can read `data` on the root, and write it elsewhere.
unsafe fn broadcast_by_tree(guard: &mut CollectiveGuard, root: Pe, data: Range<usize>) {
    let n_pes = guard.team.members.n_pes;
    let me = (guard.team.members.my_pe.0 + n_pes - root.0) % n_pes;
    let pe_at = |position: usize| Pe((position + root.0) % n_pes);
    let subtree_size = if me == 0 { n_pes.next_power_of_two() } else { 1 << me.trailing_zeros() };
    if let Some(parent) = me.checked_sub(subtree_size) {
        // SAFETY: as the caller promises.
        unsafe { guard.receive(pe_at(parent), data.clone()) };
    }
    for child in (0..subtree_size.ilog2()).rev().map(|level| me + (1 << level)).filter(|&child| child < n_pes) {
        // SAFETY: as the caller promises.
        unsafe { guard.send(pe_at(child), data.clone()) };
    }
}

/// Checks two sides, of `bytes` for each PE and of `parts` times that many, and brings them to the host.
unsafe fn sides(
    team: &Team,
    (dest, source, bytes): (Region, Region, usize),
    parts: usize,
    in_place: usize,
) -> Result<(OnHost, OnHost, usize)> {
    check_apart((dest, bytes * team.members.n_pes), (source, bytes * parts), bytes * in_place)?;
    // SAFETY: as the callers promise.
    unsafe {
        Ok((OnHost::blank(dest, bytes * team.members.n_pes)?, OnHost::new(&team.waiter, source, bytes * parts)?, bytes))
    }
}

/// The arguments are the destination, the source, and the bytes from each PE.
///
/// # Safety
/// The regions were checked for their sizes. Where they are plain memory, the first can be written and the second read.
pub unsafe fn allgather(team: &Team, arguments: Result<(Region, Region, usize)>) -> Result<()> {
    // SAFETY: as the caller promises.
    let arguments = arguments.and_then(|arguments| unsafe { sides(team, arguments, 1, team.members.my_pe.0) });
    CollectiveGuard::run(team, "symmap_allgather", arguments.as_ref().map_or(0, |arguments| arguments.2), |guard| {
        let (dest, source, bytes) = arguments.map_err(|error| guard.refuse(error))?;
        let (Pe(me), hypercube, total) = (team.members.my_pe, guard.coordinator.hypercube, bytes * team.members.n_pes);
        let parts = |pes: Range<usize>| dest.address + pes.start * bytes..dest.address + pes.end * bytes;
        let describe_arguments = &|| format!(", with {bytes} bytes from each PE");
        let signature = Signature { digest: mix(ALLGATHER, bytes as u64), describe_arguments };
        let table = Table { bytes: total, own_offset: me * bytes, own_part: source.address..source.address + bytes };
        // SAFETY: every copy and message below is of the source, or of parts of the destination.
        unsafe {
            if let Some(table) = begin_with_table(guard, signature, table)? {
                copy(dest.address, table, total);
                return dest.write_back(&team.waiter);
            }
            copy(parts(me..me).start, source.address, bytes);
            let with_paired_pe = |pes| hypercube.paired_pe().map(|pe| PeerBuffer::new(pe, parts(pes)));
            let Some(corner) = hypercube.corner() else {
                guard.sendrecv(with_paired_pe(me..me + 1), None);
                guard.sendrecv(None, with_paired_pe(0..team.members.n_pes));
                return dest.write_back(&team.waiter);
            };
            guard.sendrecv(None, with_paired_pe(me + 1..me + 2));
            for size in (0..hypercube.dimensions).map(|dimension| 1 << dimension) {
                let peer = hypercube.pe_at(corner ^ size);
                let known_to = |corner: usize| {
                    let first = corner / size * size;
                    PeerBuffer::new(peer, parts(hypercube.pe_at(first).0..hypercube.pe_at(first + size).0))
                };
                guard.sendrecv(Some(known_to(corner)), Some(known_to(corner ^ size)));
            }
            guard.sendrecv(with_paired_pe(0..team.members.n_pes), None);
        }
        dest.write_back(&team.waiter)
    })
}

/// The arguments are the destination, the source, and the bytes for each pair of PEs.
///
/// # Safety
/// As for [`allgather`].
pub unsafe fn alltoall(team: &Team, arguments: Result<(Region, Region, usize)>) -> Result<()> {
    // SAFETY: as the caller promises.
    let arguments = arguments.and_then(|arguments| unsafe { sides(team, arguments, team.members.n_pes, 0) }).and_then(
        |(dest, source, bytes)| {
            let spare = (dest.address == source.address).then(|| host_buffer(bytes)).transpose()?;
            Ok((dest, source, bytes, spare))
        },
    );
    CollectiveGuard::run(team, "symmap_alltoall", arguments.as_ref().map_or(0, |arguments| arguments.2), |guard| {
        let (dest, source, bytes, mut spare) = arguments.map_err(|error| guard.refuse(error))?;
        let (Pe(me), n_pes, row) = (team.members.my_pe, team.members.n_pes, bytes * team.members.n_pes);
        let describe_arguments = &|| format!(", with {bytes} bytes for each pair");
        let signature = Signature { digest: mix(ALLTOALL, bytes as u64), describe_arguments };
        let own_part = source.address..source.address + row;
        let table = Table { bytes: row.saturating_mul(n_pes), own_offset: me.wrapping_mul(row), own_part };
        // SAFETY: every copy and message below is of one PE's part of the two sides, or of the spare one.
        unsafe {
            if let Some(table) = begin_with_table(guard, signature, table)? {
                (0..n_pes).for_each(|pe| copy(dest.address + pe * bytes, table + pe * row + me * bytes, bytes));
                return dest.write_back(&team.waiter);
            }
            // In each round, the PEs whose numbers have the same sum meet.
            for peer in (0..n_pes).map(|sum| (sum + n_pes - me) % n_pes) {
                let (to, from) = (dest.address + peer * bytes, source.address + peer * bytes);
                if peer == me {
                    copy(to, from, bytes);
                    continue;
                }
                let landing = spare.as_mut().map_or(to, |spare| spare.as_mut_ptr() as usize);
                let part_at = |start: usize| Some(PeerBuffer::new(Pe(peer), start..start + bytes));
                guard.sendrecv(part_at(from), part_at(landing));
                copy(to, landing, if landing == to { 0 } else { bytes });
            }
        }
        dest.write_back(&team.waiter)
    })
}
