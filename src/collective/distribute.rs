//! The collective calls that only move data: broadcast, allgather and all-to-all.

use std::ops::Range;

use super::overlap::{addresses, check_disjoint};
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::lookup::Region;
use crate::lookup::on_host::{OnHost, host_buffer};
use crate::team::{Collective, CollectiveGuard, InlinePayload, MAX_INLINE_BYTES, PeerBuffer, Signature, Team};
use crate::transport::copy::copy;

/// The arguments of a broadcast. `data` was checked for `bytes`.
#[derive(Clone, Copy)]
pub struct CheckedBroadcast {
    pub data: Region,
    pub bytes: usize,
    pub root: Pe,
}

/// The arguments of an allgather or an all-to-all. `dest` was checked for one part from each PE. `source` was checked for one
/// part (allgather), or for one part for each PE (all-to-all).
#[derive(Clone, Copy)]
pub struct CheckedDistribution {
    pub dest: Region,
    pub source: Region,
    /// How many bytes each PE sends to each PE.
    pub part_bytes: usize,
}

/// How many of an all-to-all's `count` elements are for each PE.
pub fn part_of(count: usize, n_pes: usize) -> Result<usize> {
    if count.is_multiple_of(n_pes) {
        return Ok(count / n_pes);
    }
    Err(Error::Argument(format!("{count} elements can't be split evenly among {n_pes} PEs. Pass as many for each.")))
}

/// All the data of a call, to which each PE contributes a part of its own.
struct CombinedData {
    bytes: usize,
    /// The offset of this PE's part in the whole.
    own_offset: usize,
    /// The addresses from which this PE's part is read.
    own_part: Range<usize>,
}

/// Begins a call. If its `data` is small, it travels as the inline payload, and the result is the address of all of it.
///
/// # Safety
/// This PE's part can be read.
unsafe fn begin(guard: &mut CollectiveGuard, signature: Signature, data: CombinedData) -> Result<Option<usize>> {
    let CombinedData { bytes, own_offset, own_part } = data;
    if bytes > MAX_INLINE_BYTES {
        guard.begin(signature, InlinePayload::none())?;
        return Ok(None);
    }
    // SAFETY: the part lies within the payload.
    let fill =
        |words: &mut [u64]| unsafe { copy(words.as_mut_ptr() as usize + own_offset, own_part.start, own_part.len()) };
    // A PE's payload is zeros outside its own part, so a bitwise or puts the parts together.
    let merge = |ours: &mut [u64], theirs: &[u64]| {
        for (ours, theirs) in ours.iter_mut().zip(theirs) {
            *ours |= theirs;
        }
    };
    let words = bytes.div_ceil(size_of::<u64>());
    let address = guard.begin(signature, InlinePayload { words, fill, merge })?.as_ptr() as usize;
    guard.count_inline_payload(bytes);
    Ok(Some(address))
}

/// Copies the root's data to every other PE. Collective.
///
/// # Safety
/// If the data is plain memory, it can be read on the root, and written on the other PEs.
pub unsafe fn broadcast(team: &Team, arguments: Result<CheckedBroadcast>) -> Result<()> {
    let my_pe = team.members.my_pe;
    let prepared = arguments.and_then(|arguments| {
        let CheckedBroadcast { data, bytes, root } = arguments;
        // SAFETY: as the caller promises.
        let data =
            unsafe { if root == my_pe { OnHost::new(&team.waiter, data, bytes) } else { OnHost::blank(data, bytes) } };
        Ok((arguments, data?))
    });
    let bytes = prepared.as_ref().map_or(0, |(arguments, _)| arguments.bytes);
    CollectiveGuard::run(team, Collective::Broadcast, bytes, |guard| {
        let (CheckedBroadcast { root, .. }, data) = prepared.map_err(|error| guard.refuse(error))?;
        let is_root = root == my_pe;
        let signature = Signature {
            digest: mix(mix(0, bytes as u64), root.0 as u64),
            describe_arguments: &|| format!(", with {bytes} bytes from {root}"),
        };
        let own_part = data.address..data.address + if is_root { bytes } else { 0 };
        // SAFETY: every copy and message below is of the data.
        unsafe {
            match begin(guard, signature, CombinedData { bytes, own_offset: 0, own_part })? {
                Some(_) if is_root => {}
                Some(payload) => copy(data.address, payload, bytes),
                None => broadcast_by_tree(guard, root, data.address..data.address + bytes),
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

/// A distribution whose two sides the CPU can access.
struct HostDistribution {
    dest: OnHost,
    source: OnHost,
    part_bytes: usize,
}

impl HostDistribution {
    /// The source has `source_parts` parts. To work in place, it starts at part number `in_place_part` of the destination.
    ///
    /// # Safety
    /// As for [`allgather`].
    unsafe fn new(
        team: &Team,
        arguments: CheckedDistribution,
        source_parts: usize,
        in_place_part: usize,
    ) -> Result<Self> {
        let CheckedDistribution { dest, source, part_bytes } = arguments;
        let dest_bytes = part_bytes * team.members.n_pes;
        let source_bytes = part_bytes * source_parts;
        check_disjoint(addresses(dest, dest_bytes), addresses(source, source_bytes), part_bytes * in_place_part)?;
        // SAFETY: as the caller promises.
        let dest = unsafe { OnHost::blank(dest, dest_bytes) }?;
        // SAFETY: as the caller promises.
        let source = unsafe { OnHost::new(&team.waiter, source, source_bytes) }?;
        Ok(Self { dest, source, part_bytes })
    }
}

/// Fills every PE's destination with the sources of all PEs, in their order. Collective.
///
/// # Safety
/// If they are plain memory, the destination can be written and the source read.
pub unsafe fn allgather(team: &Team, arguments: Result<CheckedDistribution>) -> Result<()> {
    let Pe(me) = team.members.my_pe;
    // SAFETY: as the caller promises.
    let prepared = arguments.and_then(|arguments| unsafe { HostDistribution::new(team, arguments, 1, me) });
    let bytes = prepared.as_ref().map_or(0, |prepared| prepared.part_bytes);
    CollectiveGuard::run(team, Collective::Allgather, bytes, |guard| {
        let HostDistribution { dest, source, .. } = prepared.map_err(|error| guard.refuse(error))?;
        let describe_arguments = &|| format!(", with {bytes} bytes from each PE");
        let signature = Signature { digest: bytes as u64, describe_arguments };
        let total = bytes * team.members.n_pes;
        let data =
            CombinedData { bytes: total, own_offset: me * bytes, own_part: source.address..source.address + bytes };
        // SAFETY: every copy and message below is of the source, or of parts of the destination.
        unsafe {
            if let Some(payload) = begin(guard, signature, data)? {
                copy(dest.address, payload, total);
            } else {
                copy(dest.address + me * bytes, source.address, bytes);
                allgather_by_doubling(guard, dest.address, bytes);
            }
        }
        dest.write_back(&team.waiter)
    })
}

/// Recursive doubling: along each dimension of the hypercube, two PEs swap all the parts that they have so far. An extra rank
/// (see `team/hypercube.rs`) gives its part to its paired PE first, and gets the result from it at the end.
///
/// # Safety
/// The CPU can read and write `part_bytes` for each PE at `dest`. This PE's part is already there.
unsafe fn allgather_by_doubling(guard: &mut CollectiveGuard, dest: usize, part_bytes: usize) {
    let Pe(me) = guard.team.members.my_pe;
    let n_pes = guard.team.members.n_pes;
    let hypercube = guard.coordinator.hypercube;
    let parts = |pes: Range<usize>| dest + pes.start * part_bytes..dest + pes.end * part_bytes;
    let with_paired_pe = |pes| hypercube.paired_pe().map(|pe| PeerBuffer::new(pe, parts(pes)));
    // SAFETY: every message below is of parts of the destination.
    unsafe {
        let Some(corner) = hypercube.corner() else {
            guard.sendrecv(with_paired_pe(me..me + 1), None);
            guard.sendrecv(None, with_paired_pe(0..n_pes));
            return;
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
        guard.sendrecv(with_paired_pe(0..n_pes), None);
    }
}

/// Sends part number `n` of the source to PE `n`, and fills the destination with the parts from all PEs. Collective.
///
/// # Safety
/// As for [`allgather`].
pub unsafe fn alltoall(team: &Team, arguments: Result<CheckedDistribution>) -> Result<()> {
    let Pe(me) = team.members.my_pe;
    let n_pes = team.members.n_pes;
    let prepared = arguments.and_then(|arguments| {
        // SAFETY: as the caller promises.
        let sides = unsafe { HostDistribution::new(team, arguments, n_pes, 0) }?;
        // In place, a part is received beside the one that it replaces, which is still being sent.
        let is_in_place = sides.dest.address == sides.source.address;
        let scratch = if is_in_place { Some(host_buffer(sides.part_bytes)?) } else { None };
        Ok((sides, scratch))
    });
    let bytes = prepared.as_ref().map_or(0, |(sides, _)| sides.part_bytes);
    CollectiveGuard::run(team, Collective::Alltoall, bytes, |guard| {
        let (HostDistribution { dest, source, .. }, mut scratch) = prepared.map_err(|error| guard.refuse(error))?;
        let describe_arguments = &|| format!(", with {bytes} bytes for each pair");
        let signature = Signature { digest: bytes as u64, describe_arguments };
        // As an inline payload, the data is a matrix whose rows are the PEs' sources. Each PE reads one column.
        let row = bytes * n_pes;
        let own_part = source.address..source.address + row;
        let data = CombinedData { bytes: row.saturating_mul(n_pes), own_offset: me.wrapping_mul(row), own_part };
        // SAFETY: every copy and message below is of one PE's part of the two sides, or of the scratch memory.
        unsafe {
            if let Some(payload) = begin(guard, signature, data)? {
                for pe in 0..n_pes {
                    copy(dest.address + pe * bytes, payload + pe * row + me * bytes, bytes);
                }
                return dest.write_back(&team.waiter);
            }
            // In each round, the PEs pair up so that all pairs' numbers have the same sum.
            for peer in (0..n_pes).map(|sum| (sum + n_pes - me) % n_pes) {
                let to = dest.address + peer * bytes;
                let from = source.address + peer * bytes;
                let part_at = |start: usize| Some(PeerBuffer::new(Pe(peer), start..start + bytes));
                if peer == me {
                    copy(to, from, bytes);
                } else if let Some(scratch) = &mut scratch {
                    let scratch = scratch.as_mut_ptr() as usize;
                    guard.sendrecv(part_at(from), part_at(scratch));
                    copy(to, scratch, bytes);
                } else {
                    guard.sendrecv(part_at(from), part_at(to));
                }
            }
        }
        dest.write_back(&team.waiter)
    })
}
