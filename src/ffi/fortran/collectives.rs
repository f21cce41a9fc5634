//! Entry points for collective calls on Fortran arrays.

use std::ffi::c_int;

use super::descriptor::{ArrayArgument, ContiguousArray, Descriptor};
use crate::base::error::Result;
use crate::collective::by_address::{self, Broadcast, Distribution, IntegerList, Reduction, UpdateArguments};
use crate::collective::part_of;
use crate::collective::update::TableSize;
use crate::ffi::{constants, status};
use crate::job::PROCESS;
use crate::operator::Operator;

/// Reads a destination and a source, and checks that they have one type, and that `dest` is `times` as long.
fn read_pair(dest: ArrayArgument, source: ArrayArgument, times: usize) -> Result<(ContiguousArray, ContiguousArray)> {
    let dest = dest.contiguous("dest")?;
    let source = source.contiguous("source")?;
    dest.check_type_of(source)?;
    dest.check_count(source.count * times)?;
    Ok((dest, source))
}

#[inline(always)]
pub unsafe fn symmap_allreduce_copy_f(
    dest: *const Descriptor,
    source: *const Descriptor,
    op: c_int,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let dest = unsafe { ArrayArgument::new(dest, dest_copy) };
    // SAFETY: the compiler makes the descriptor.
    let source = unsafe { ArrayArgument::new(source, copy) };
    let arguments = read_pair(dest, source, 1).and_then(|(dest, source)| {
        let operator = Operator::new(dest.number_type()?, constants::op(op)?)?;
        Ok(Reduction { dest: dest.address, source: source.address, count: dest.count, operator })
    });
    // SAFETY: the sizes are the arrays' own.
    status::or_raise("symmap_allreduce", unsafe { by_address::allreduce(&PROCESS, arguments) })
}

#[inline(always)]
pub unsafe fn symmap_broadcast_copy_f(data: *const Descriptor, root: c_int, copy: c_int) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let data = unsafe { ArrayArgument::new(data, copy) }.contiguous("data");
    let arguments = data.map(|data| Broadcast { data: data.address, bytes: data.bytes(), root: root.into() });
    // SAFETY: the size is the array's own.
    status::or_raise("symmap_broadcast", unsafe { by_address::broadcast(&PROCESS, arguments) })
}

#[inline(always)]
pub unsafe fn symmap_allgather_copy_f(
    dest: *const Descriptor,
    source: *const Descriptor,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let dest = unsafe { ArrayArgument::new(dest, dest_copy) };
    // SAFETY: the compiler makes the descriptor.
    let source = unsafe { ArrayArgument::new(source, copy) };
    let arguments = PROCESS.running().and_then(|job| {
        let (dest, source) = read_pair(dest, source, job.n_pes())?;
        Ok(Distribution { dest: dest.address, source: source.address, part_bytes: source.bytes() })
    });
    // SAFETY: the sizes are the arrays' own.
    status::or_raise("symmap_allgather", unsafe { by_address::allgather(&PROCESS, arguments) })
}

#[inline(always)]
pub unsafe fn symmap_alltoall_copy_f(
    dest: *const Descriptor,
    source: *const Descriptor,
    dest_copy: c_int,
    copy: c_int,
) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let dest = unsafe { ArrayArgument::new(dest, dest_copy) };
    // SAFETY: the compiler makes the descriptor.
    let source = unsafe { ArrayArgument::new(source, copy) };
    let arguments = PROCESS.running().and_then(|job| {
        let (dest, source) = read_pair(dest, source, 1)?;
        let part_bytes = part_of(source.count, job.n_pes())? * source.element_bytes;
        Ok(Distribution { dest: dest.address, source: source.address, part_bytes })
    });
    // SAFETY: the sizes are the arrays' own.
    status::or_raise("symmap_alltoall", unsafe { by_address::alltoall(&PROCESS, arguments) })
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
    status::or_raise("symmap_update", unsafe { by_address::update(&PROCESS, check()) })
}
