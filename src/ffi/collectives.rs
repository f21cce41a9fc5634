//! Entry points for collective calls on data.
//!
//! A bad argument doesn't return at once. It goes into the collective call as an `Err`, so that every PE gets an error.

use std::ffi::c_int;

use super::{constants, status};
use crate::collective::by_address::{self, Broadcast, Distribution, IntegerList, Reduction, UpdateArguments};
use crate::job::PROCESS;

#[inline(always)]
pub unsafe fn symmap_allreduce(dest: usize, source: usize, count: usize, kind: c_int, op: c_int) -> c_int {
    let arguments = constants::operator(kind, op).map(|operator| Reduction { dest, source, count, operator });
    // SAFETY: the header requires `count` numbers on both sides.
    status::or_raise("symmap_allreduce", unsafe { by_address::allreduce(&PROCESS, arguments) })
}

#[inline(always)]
pub unsafe fn symmap_broadcast(data: usize, bytes: usize, root: c_int) -> c_int {
    let arguments = Broadcast { data, bytes, root: root.into() };
    // SAFETY: the header requires `bytes` at `data`.
    status::or_raise("symmap_broadcast", unsafe { by_address::broadcast(&PROCESS, Ok(arguments)) })
}

#[inline(always)]
pub unsafe fn symmap_allgather(dest: usize, source: usize, bytes: usize) -> c_int {
    let arguments = Distribution { dest, source, part_bytes: bytes };
    // SAFETY: the header requires one part at `source`, and a part for each PE at `dest`.
    status::or_raise("symmap_allgather", unsafe { by_address::allgather(&PROCESS, Ok(arguments)) })
}

#[inline(always)]
pub unsafe fn symmap_alltoall(dest: usize, source: usize, bytes: usize) -> c_int {
    let arguments = Distribution { dest, source, part_bytes: bytes };
    // SAFETY: the header requires a part for each PE on both sides.
    status::or_raise("symmap_alltoall", unsafe { by_address::alltoall(&PROCESS, Ok(arguments)) })
}

#[inline(always)]
pub unsafe fn symmap_update(
    table: usize,
    kind: c_int,
    op: c_int,
    pes: usize,
    indices: usize,
    values: usize,
    count: usize,
) -> c_int {
    let arguments = constants::operator(kind, op).and_then(|operator| {
        Ok(UpdateArguments {
            table,
            table_size: by_address::size_of_table(&PROCESS, table)?,
            operator,
            count,
            pes: IntegerList { address: pes, element_bytes: size_of::<c_int>() },
            indices: IntegerList { address: indices, element_bytes: size_of::<i64>() },
            first_index: 0,
            values,
        })
    });
    // SAFETY: the header requires `count` elements in each list.
    status::or_raise("symmap_update", unsafe { by_address::update(&PROCESS, arguments) })
}
