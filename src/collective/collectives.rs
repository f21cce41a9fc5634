//! Broadcast, allgather and all-to-all.
//!
//! Each begins with the round in which the PEs compare their calls. Small data rides along with that, and is then done.
//! Every function takes its arguments as a result, so that one PE's mistake is told to all.

use std::ops::Range;

use super::on_host::{OnHost, host_buffer};
use crate::agreement::MAX_CARGO;
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::heap::{Gathering, Heap};
use crate::lookup::Region;
use crate::transport::copy::copy;

/// The identity of each call starts from one of these.
const BROADCAST: u64 = mix(0, 1);
const ALLGATHER: u64 = mix(0, 2);
const ALLTOALL: u64 = mix(0, 3);
pub const ALLREDUCE: u64 = mix(0, 4);
pub const UPDATE: u64 = mix(0, 5);
pub const COMMIT: u64 = mix(0, 6);

pub const CARGO_BYTES: usize = MAX_CARGO * size_of::<u64>();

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

impl Gathering {
    /// Begins a call in which the PEs put together a table of `bytes`. This PE has the `part` of it that starts at `at`.
    /// If the table is small, that is done here, and `read` gets its address. Says whether it is.
    ///
    /// # Safety
    /// `part` can be read.
    unsafe fn begin_with_table(
        &mut self,
        call: (u64, &dyn Fn() -> String),
        bytes: usize,
        (at, part): (usize, Range<usize>),
        read: impl FnOnce(usize),
    ) -> Result<bool> {
        if bytes > CARGO_BYTES {
            return self.begin(call, (0, |_| ()), |_, _| (), |_| false);
        }
        // SAFETY: the part lies within the table, which is zeros so far.
        let fill = |table: &mut [u64]| unsafe { copy(table.as_mut_ptr() as usize + at, part.start, part.len()) };
        let merge =
            |ours: &mut [u64], theirs: &[u64]| ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs);
        self.begin(call, (words_for(bytes), fill), merge, |table| read(table.as_ptr() as usize))?;
        self.count_cargo(bytes);
        Ok(true)
    }
}

/// # Safety
/// The region was checked for so many bytes. Where it is plain memory, they can be read on the root, and written elsewhere.
pub unsafe fn broadcast(heap: &'static Heap, arguments: Result<(Region, usize, Pe)>) -> Result<()> {
    let arguments = arguments.and_then(|(data, bytes, root)| {
        // SAFETY: as the caller promises.
        let data =
            unsafe { if root == heap.my_pe { OnHost::new(heap, data, bytes) } else { OnHost::blank(data, bytes) } };
        Ok((data?, bytes, root))
    });
    heap.gather("symmap_broadcast", arguments.as_ref().map_or(0, |arguments| arguments.1), |gathering| {
        let (data, bytes, root) = arguments.map_err(|error| gathering.refuse(error))?;
        let (all, is_root) = (data.address..data.address + bytes, root == heap.my_pe);
        let (identity, describe) =
            (mix(mix(BROADCAST, bytes as u64), root.0 as u64), || format!(", with {bytes} bytes from {root}"));
        // SAFETY: every copy and swap below is of the data.
        unsafe {
            let read = |table| copy(all.start, table, if is_root { 0 } else { bytes });
            let part = if is_root { all.clone() } else { all.start..all.start };
            if !gathering.begin_with_table((identity, &describe), bytes, (0, part), read)? {
                // A binomial tree, in which the PEs are counted from the root.
                let (n_pes, me) = (heap.n_pes, (heap.my_pe.0 + heap.n_pes - root.0) % heap.n_pes);
                let with = |other: usize| Some((Pe((other + root.0) % n_pes), all.clone()));
                let span = if is_root { n_pes.next_power_of_two() } else { 1 << me.trailing_zeros() };
                gathering.swap(None, me.checked_sub(span).and_then(with));
                for child in (0..span.ilog2()).rev().map(|level| me + (1 << level)).filter(|&child| child < n_pes) {
                    gathering.swap(with(child), None);
                }
            }
        }
        if is_root { Ok(()) } else { data.write_back(heap) }
    })
}

/// Checks two sides, of `bytes` for each PE and of `parts` times that many, and brings them to the host.
unsafe fn sides(
    heap: &Heap,
    (dest, source, bytes): (Region, Region, usize),
    parts: usize,
    in_place: usize,
) -> Result<(OnHost, OnHost, usize)> {
    check_apart((dest, bytes * heap.n_pes), (source, bytes * parts), bytes * in_place)?;
    // SAFETY: as the callers promise.
    unsafe { Ok((OnHost::blank(dest, bytes * heap.n_pes)?, OnHost::new(heap, source, bytes * parts)?, bytes)) }
}

/// The arguments are the destination, the source, and the bytes from each PE.
///
/// # Safety
/// The regions were checked for their sizes. Where they are plain memory, the first can be written and the second read.
pub unsafe fn allgather(heap: &'static Heap, arguments: Result<(Region, Region, usize)>) -> Result<()> {
    // SAFETY: as the caller promises.
    let arguments = arguments.and_then(|arguments| unsafe { sides(heap, arguments, 1, heap.my_pe.0) });
    heap.gather("symmap_allgather", arguments.as_ref().map_or(0, |arguments| arguments.2), |gathering| {
        let (dest, source, bytes) = arguments.map_err(|error| gathering.refuse(error))?;
        let (Pe(me), cube, total) = (heap.my_pe, gathering.cube(), bytes * heap.n_pes);
        let parts = |pes: Range<usize>| dest.address + pes.start * bytes..dest.address + pes.end * bytes;
        let describe = || format!(", with {bytes} bytes from each PE");
        // SAFETY: every copy and swap below is of the source, or of parts of the destination.
        unsafe {
            let (part, read) = (source.address..source.address + bytes, |table| copy(dest.address, table, total));
            if gathering.begin_with_table((mix(ALLGATHER, bytes as u64), &describe), total, (me * bytes, part), read)? {
                return dest.write_back(heap);
            }
            copy(parts(me..me).start, source.address, bytes);
            let with_twin = |pes| cube.twin().map(|twin| (twin, parts(pes)));
            let Some(corner) = cube.corner() else {
                gathering.swap(with_twin(me..me + 1), None);
                gathering.swap(None, with_twin(0..heap.n_pes));
                return dest.write_back(heap);
            };
            gathering.swap(None, with_twin(me + 1..me + 2));
            for size in (0..cube.dimensions).map(|dimension| 1 << dimension) {
                let known_to =
                    |corner: usize| parts(cube.pe_at(corner / size * size).0..cube.pe_at((corner / size + 1) * size).0);
                let peer = cube.pe_at(corner ^ size);
                gathering.swap(Some((peer, known_to(corner))), Some((peer, known_to(corner ^ size))));
            }
            gathering.swap(with_twin(0..heap.n_pes), None);
        }
        dest.write_back(heap)
    })
}

/// The arguments are the destination, the source, and the bytes for each pair of PEs.
///
/// # Safety
/// As for [`allgather`].
pub unsafe fn alltoall(heap: &'static Heap, arguments: Result<(Region, Region, usize)>) -> Result<()> {
    // SAFETY: as the caller promises.
    let arguments = arguments.and_then(|arguments| unsafe { sides(heap, arguments, heap.n_pes, 0) }).and_then(
        |(dest, source, bytes)| {
            let spare = (dest.address == source.address).then(|| host_buffer(bytes)).transpose()?;
            Ok((dest, source, bytes, spare))
        },
    );
    heap.gather("symmap_alltoall", arguments.as_ref().map_or(0, |arguments| arguments.2), |gathering| {
        let (dest, source, bytes, mut spare) = arguments.map_err(|error| gathering.refuse(error))?;
        let (Pe(me), n_pes, row) = (heap.my_pe, heap.n_pes, bytes * heap.n_pes);
        let describe = || format!(", with {bytes} bytes for each pair");
        // SAFETY: every copy and swap below is of one PE's part of the two sides, or of the spare one.
        unsafe {
            let read =
                |table| (0..n_pes).for_each(|pe| copy(dest.address + pe * bytes, table + pe * row + me * bytes, bytes));
            let (call, part) = ((mix(ALLTOALL, bytes as u64), &describe as _), source.address..source.address + row);
            if gathering.begin_with_table(call, row.saturating_mul(n_pes), (me.wrapping_mul(row), part), read)? {
                return dest.write_back(heap);
            }
            // In each round, the PEs whose numbers have the same sum meet.
            for peer in (0..n_pes).map(|sum| (sum + n_pes - me) % n_pes) {
                let (to, from) = (dest.address + peer * bytes, source.address + peer * bytes);
                if peer == me {
                    copy(to, from, bytes);
                    continue;
                }
                let landing = spare.as_mut().map_or(to, |spare| spare.as_mut_ptr() as usize);
                gathering.swap(Some((Pe(peer), from..from + bytes)), Some((Pe(peer), landing..landing + bytes)));
                copy(to, landing, if landing == to { 0 } else { bytes });
            }
        }
        dest.write_back(heap)
    })
}
