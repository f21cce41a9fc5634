//! Collective calls on data.

use std::ffi::c_int;

use symmap::ffi::collectives;

use crate::status::entry_points;

entry_points! {
    symmap_allreduce(dest: usize, source: usize, count: usize, kind: c_int, op: c_int) =
        collectives::allreduce(dest, source, count, kind, op);
    symmap_broadcast(data: usize, bytes: usize, root: c_int) = collectives::broadcast(Ok((data, bytes)), root);
    symmap_allgather(dest: usize, source: usize, bytes: usize) = collectives::allgather(dest, source, bytes);
    symmap_alltoall(dest: usize, source: usize, bytes: usize) = collectives::alltoall(dest, source, bytes);
    symmap_update(table: usize, kind: c_int, op: c_int, pes: usize, indices: usize, values: usize, count: usize) =
        collectives::update(table, (kind, op), [pes, indices, values], count);
}
