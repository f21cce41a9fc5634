//! Entry points for collective calls on Fortran arrays.
//!
//! `team` points to a team's handle. It is null where the module's caller has used a procedure that is for the world team.

use std::ffi::c_int;

use smallvec::SmallVec;

use super::descriptor::{ArrayArgument, ContiguousArray};
use super::layout::Descriptor;
use crate::base::error::{Error, Result};
use crate::collective::arguments::Caller;
use crate::collective::by_address::{
    self, Broadcast, Distribution, IntegerList, ReductionArguments, UnevenDistribution, UpdateArguments,
};
use crate::collective::update::{TableSize, integer_at};
use crate::collective::{PartLayout, part_of};
use crate::ffi::collectives::on_team;
use crate::ffi::constants::{self, NO_COPY};
use crate::ffi::handles::{TeamHandle, WORLD};
use crate::operator::Operator;

/// As [`on_team`], for a call that has one name on the world team and one on others.
///
/// # Safety
/// `team` is null, or points to a handle.
#[inline(always)]
unsafe fn on_either(names: [&str; 2], team: *const TeamHandle, call: impl FnOnce(Caller) -> Result<()>) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { on_team(names[usize::from(!team.is_null())], team.as_ref().copied().unwrap_or(WORLD), call) }
}

/// Reads a destination and a source of one type, whose lengths may differ.
fn read_uneven_pair(dest: ArrayArgument, source: ArrayArgument) -> Result<(ContiguousArray, ContiguousArray)> {
    let dest = dest.contiguous("dest")?;
    let source = source.contiguous("source")?;
    dest.check_type_of(source)?;
    Ok((dest, source))
}

/// The same, where `dest` must be `times` as long as `source`.
fn read_pair(dest: ArrayArgument, source: ArrayArgument, times: usize) -> Result<(ContiguousArray, ContiguousArray)> {
    let (dest, source) = read_uneven_pair(dest, source)?;
    dest.check_count(source.count * times)?;
    Ok((dest, source))
}

fn reduction(dest: ContiguousArray, source: ContiguousArray, op: c_int) -> Result<ReductionArguments> {
    let operator = Operator::new(dest.number_type()?, constants::op(op)?)?;
    Ok(ReductionArguments { dest: dest.address, source: source.address, count: source.count, operator })
}

#[inline(always)]
pub unsafe fn symmap_team_allreduce_f(
    team: *const TeamHandle,
    dest: *const Descriptor,
    source: *const Descriptor,
    op: c_int,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptors, and the sizes are the arrays' own.
    unsafe {
        let sides = read_pair(ArrayArgument::new(dest, dest_copy), ArrayArgument::new(source, copy), 1);
        let arguments = sides.and_then(|(dest, source)| reduction(dest, source, op));
        on_either(["symmap_allreduce", "symmap_team_allreduce"], team, |caller| {
            by_address::reduce(caller, arguments, None)
        })
    }
}

/// Only the root's `dest` is looked at.
#[inline(always)]
pub unsafe fn symmap_team_reduce_f(
    team: TeamHandle,
    dest: *const Descriptor,
    source: *const Descriptor,
    op: c_int,
    root: c_int,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptors, and the sizes are the arrays' own.
    unsafe {
        on_team("symmap_team_reduce", team, |caller| {
            let source = ArrayArgument::new(source, copy);
            let is_root = caller.team.members.my_pe.0 as c_int == root;
            let sides = match is_root {
                true => read_pair(ArrayArgument::new(dest, dest_copy), source, 1),
                false => source.contiguous("source").map(|source| (source, source)),
            };
            by_address::reduce(caller, sides.and_then(|(dest, source)| reduction(dest, source, op)), Some(root.into()))
        })
    }
}

/// Defines the two broadcasts, which the program calls directly, for one kind of default integer.
macro_rules! broadcasts {
    ($on_team:ident, $on_world:ident, $integer:ty) => {
        pub unsafe fn $on_team(
            team: *const TeamHandle,
            data: *const Descriptor,
            root: &$integer,
            stat: Option<&mut $integer>,
            copy: Option<&$integer>,
        ) {
            // A value that C's int can't hold stays out of range.
            let narrow = |&value: &$integer| i64::from(value).clamp(c_int::MIN.into(), c_int::MAX.into()) as c_int;
            // SAFETY: the compiler makes the descriptor.
            let status = unsafe { broadcast(team, data, narrow(root), copy.map_or(NO_COPY, narrow)) };
            if let Some(stat) = stat {
                *stat = status.into();
            }
        }

        pub unsafe fn $on_world(
            data: *const Descriptor,
            root: &$integer,
            stat: Option<&mut $integer>,
            copy: Option<&$integer>,
        ) {
            // SAFETY: the two functions have one contract.
            unsafe { $on_team(std::ptr::null(), data, root, stat, copy) }
        }
    };
}

broadcasts!(symmap_team_broadcast_f4, symmap_broadcast_f4, i32);
broadcasts!(symmap_team_broadcast_f8, symmap_broadcast_f8, i64);

pub(super) unsafe fn broadcast(team: *const TeamHandle, data: *const Descriptor, root: c_int, copy: c_int) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let data = unsafe { ArrayArgument::new(data, copy) }.contiguous("data");
    let arguments = data.map(|data| Broadcast { data: data.address, bytes: data.bytes(), root: root.into() });
    // SAFETY: the size is the array's own.
    unsafe {
        on_either(["symmap_broadcast", "symmap_team_broadcast"], team, |caller| {
            by_address::broadcast(caller, arguments)
        })
    }
}

#[inline(always)]
pub unsafe fn symmap_team_allgather_f(
    team: *const TeamHandle,
    dest: *const Descriptor,
    source: *const Descriptor,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    let distribution = |(dest, source): (ContiguousArray, ContiguousArray)| Distribution {
        dest: dest.address,
        source: source.address,
        part_bytes: source.bytes(),
    };
    // SAFETY: the compiler makes the descriptors, and the sizes are the arrays' own.
    unsafe {
        on_either(["symmap_allgather", "symmap_team_allgather"], team, |caller| {
            let n_pes = caller.team.members.n_pes;
            let sides = read_pair(ArrayArgument::new(dest, dest_copy), ArrayArgument::new(source, copy), n_pes);
            by_address::allgather(caller, sides.map(distribution))
        })
    }
}

#[inline(always)]
pub unsafe fn symmap_team_alltoall_f(
    team: *const TeamHandle,
    dest: *const Descriptor,
    source: *const Descriptor,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptors, and the sizes are the arrays' own.
    unsafe {
        on_either(["symmap_alltoall", "symmap_team_alltoall"], team, |caller| {
            let sides = read_pair(ArrayArgument::new(dest, dest_copy), ArrayArgument::new(source, copy), 1);
            let arguments = sides.and_then(|(dest, source)| {
                let part_bytes = part_of(source.count, caller.team.members.n_pes)? * source.element_bytes;
                Ok(Distribution { dest: dest.address, source: source.address, part_bytes })
            });
            by_address::alltoall(caller, arguments)
        })
    }
}

/// An array, with a count and an offset for each PE's part of it. Both are in elements, and the offsets count from 0, as MPI's do.
struct ArrayInParts {
    array: ContiguousArray,
    counts: SmallVec<[usize; 16]>,
    offsets: SmallVec<[usize; 16]>,
}

impl ArrayInParts {
    /// `lists` are the counts and the offsets, which are called `names`.
    ///
    /// # Safety
    /// As for [`ArrayArgument::new`].
    unsafe fn new(
        array: ContiguousArray,
        lists: [*const Descriptor; 2],
        names: [&'static str; 2],
        n_pes: usize,
    ) -> Result<Self> {
        let read = |which: usize| -> Result<SmallVec<[i64; 16]>> {
            // SAFETY: as the caller promises.
            let list = unsafe { ArrayArgument::new(lists[which], NO_COPY) }.contiguous(names[which])?;
            list.check_integers()?;
            list.check_count(n_pes)?;
            // SAFETY: the list has so many integers.
            Ok((0..n_pes).map(|pe| unsafe { integer_at(list.address, list.element_bytes, pe) }).collect())
        };
        let (counts, offsets) = (read(0)?, read(1)?);
        for (pe, (&count, &offset)) in counts.iter().zip(&offsets).enumerate() {
            if count < 0 || (count > 0 && (offset < 0 || offset.saturating_add(count) > array.count as i64)) {
                return Err(Error::Argument(format!(
                    "the part of `{}` for PE {pe} has {count} elements at offset {offset}, but the array has {}. Count the \
                     offsets from 0, and in elements.",
                    array.name, array.count
                )));
            }
        }
        let unsigned = |list: SmallVec<[i64; 16]>| list.iter().map(|&number| number as usize).collect();
        Ok(Self { array, counts: unsigned(counts), offsets: unsigned(offsets) })
    }

    fn layout(&self) -> PartLayout<'_> {
        PartLayout::Listed { sizes: &self.counts, offsets: &self.offsets, unit_bytes: self.array.element_bytes }
    }
}

#[inline(always)]
pub unsafe fn symmap_team_allgatherv_f(
    team: TeamHandle,
    dest: *const Descriptor,
    dest_counts: *const Descriptor,
    dest_offsets: *const Descriptor,
    source: *const Descriptor,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptors, and each part is checked against its array.
    unsafe {
        on_team("symmap_team_allgatherv", team, |caller| {
            let n_pes = caller.team.members.n_pes;
            let sides = read_uneven_pair(ArrayArgument::new(dest, dest_copy), ArrayArgument::new(source, copy));
            let sides = sides.and_then(|(dest, source)| {
                Ok((
                    ArrayInParts::new(dest, [dest_counts, dest_offsets], ["dest_counts", "dest_offsets"], n_pes)?,
                    source,
                ))
            });
            let arguments = sides.as_ref().map_err(Error::clone).map(|(dest, source)| UnevenDistribution {
                dest: dest.array.address,
                dest_layout: dest.layout(),
                source: source.address,
                source_layout: PartLayout::Single(source.bytes()),
            });
            by_address::allgatherv(caller, arguments)
        })
    }
}

#[inline(always)]
pub unsafe fn symmap_team_alltoallv_f(
    team: TeamHandle,
    dest: *const Descriptor,
    dest_counts: *const Descriptor,
    dest_offsets: *const Descriptor,
    source: *const Descriptor,
    source_counts: *const Descriptor,
    source_offsets: *const Descriptor,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptors, and each part is checked against its array.
    unsafe {
        on_team("symmap_team_alltoallv", team, |caller| {
            let n_pes = caller.team.members.n_pes;
            let sides = read_uneven_pair(ArrayArgument::new(dest, dest_copy), ArrayArgument::new(source, copy));
            let sides = sides.and_then(|(dest, source)| {
                let dest =
                    ArrayInParts::new(dest, [dest_counts, dest_offsets], ["dest_counts", "dest_offsets"], n_pes)?;
                let names = ["source_counts", "source_offsets"];
                Ok((dest, ArrayInParts::new(source, [source_counts, source_offsets], names, n_pes)?))
            });
            let arguments = sides.as_ref().map_err(Error::clone).map(|(dest, source)| UnevenDistribution {
                dest: dest.array.address,
                dest_layout: dest.layout(),
                source: source.array.address,
                source_layout: source.layout(),
            });
            by_address::alltoallv(caller, arguments)
        })
    }
}

/// The indices count from 1. `indices_copy` applies to both `pes` and `indices`.
#[inline(always)]
pub unsafe fn symmap_update_copy_f(
    table: *const Descriptor,
    op: c_int,
    pes: *const Descriptor,
    indices: *const Descriptor,
    values: *const Descriptor,
    dest_copy: c_int,
    copy: c_int,
    indices_copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes all four descriptors.
    let read = |descriptor, copy, name| unsafe { ArrayArgument::new(descriptor, copy) }.contiguous(name);
    let check = || {
        let table = read(table, dest_copy, "table")?;
        let values = read(values, copy, "values")?;
        let pes = read(pes, indices_copy, "pes")?;
        let indices = read(indices, indices_copy, "indices")?;
        pes.check_integers()?;
        indices.check_integers()?;
        table.check_type_of(values)?;
        pes.check_count(values.count)?;
        indices.check_count(values.count)?;
        Ok(UpdateArguments {
            table: table.address,
            table_size: TableSize::Bytes(table.bytes()),
            operator: Operator::new(table.number_type()?, constants::op(op)?)?,
            count: values.count,
            pes: IntegerList { address: pes.address, element_bytes: pes.element_bytes },
            indices: IntegerList { address: indices.address, element_bytes: indices.element_bytes },
            first_index: 1,
            values: values.address,
        })
    };
    // SAFETY: the sizes are the arrays' own.
    unsafe { on_team("symmap_update", WORLD, |caller| by_address::update(caller, check())) }
}
