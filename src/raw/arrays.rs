//! Collective calls on Fortran's arrays, which tell their own types and sizes. Every descriptor must be a whole one.

#![allow(clippy::missing_safety_doc, reason = "the module's documentation has it")]

use std::ffi::c_int;

use super::collectives::{integers, to_reduce, to_spread};
use super::constants;
use super::descriptor::{Descriptor, Flat};
use crate::access::by_address::{self, local};
use crate::error::{Error, Result};
use crate::heap;
use crate::patterns::update::Updates;
use crate::patterns::{self, Operator, collectives};

type Array = *const Descriptor;

/// The two have one type, and `dest` is `times` as large.
unsafe fn both(dest: Array, source: Array, times: usize) -> Result<(Flat, Flat)> {
    // SAFETY: as the module demands.
    let (dest, source) = unsafe { (Descriptor::flat(dest, "dest")?, Descriptor::flat(source, "source")?) };
    dest.check_type_of(source)?;
    dest.check_count(source.count * times).map(|()| (dest, source))
}

pub unsafe fn allreduce(dest: Array, source: Array, op: c_int) -> Result<()> {
    // SAFETY: as the module demands.
    let arguments = unsafe { both(dest, source, 1) }.and_then(|(dest, source)| {
        to_reduce(dest.address, source.address, dest.count, Operator::new(dest.number_type()?, constants::op(op)?)?)
    });
    // SAFETY: the sizes are the arrays' own.
    unsafe { patterns::allreduce(heap::running()?, arguments) }
}

pub unsafe fn broadcast(data: Array, root: c_int) -> Result<()> {
    let heap = heap::running()?;
    // SAFETY: as the module demands.
    let data = unsafe { Descriptor::flat(data, "data") };
    let arguments =
        data.and_then(|data| Ok((local(data.address, data.bytes())?, data.bytes(), heap.check_pe(root.into())?)));
    // SAFETY: the size is the array's own.
    unsafe { collectives::broadcast(heap, arguments) }
}

pub unsafe fn allgather(dest: Array, source: Array) -> Result<()> {
    let heap = heap::running()?;
    // SAFETY: as the module demands.
    let arrays = unsafe { both(dest, source, heap.n_pes) };
    let arguments = arrays.and_then(|(dest, source)| to_spread(heap, dest.address, source.address, source.bytes(), 1));
    // SAFETY: the sizes are the arrays' own.
    unsafe { collectives::allgather(heap, arguments) }
}

pub unsafe fn alltoall(dest: Array, source: Array) -> Result<()> {
    let heap = heap::running()?;
    // SAFETY: as the module demands.
    let arguments = unsafe { both(dest, source, 1) }.and_then(|(dest, source)| {
        let part = collectives::part_of(source.count, heap.n_pes)?;
        to_spread(heap, dest.address, source.address, part * source.element_bytes, heap.n_pes)
    });
    // SAFETY: the sizes are the arrays' own.
    unsafe { collectives::alltoall(heap, arguments) }
}

/// The indices count from 1.
pub unsafe fn update(table: Array, op: c_int, pes: Array, indices: Array, values: Array) -> Result<()> {
    let updates = || {
        // SAFETY: as the module demands.
        let read = |array, name| unsafe { Descriptor::flat(array, name) };
        let (table, values) = (read(table, "table")?, read(values, "values")?);
        table.check_type_of(values)?;
        let column = |column: Flat| {
            column
                .integers()?
                .check_count(values.count)
                .and_then(|()| integers(column.address, column.count, column.element_bytes))
        };
        Ok(Updates {
            table: local(table.address, table.bytes())?,
            table_bytes: table.bytes(),
            operator: Operator::new(table.number_type()?, constants::op(op)?)?,
            count: values.count,
            pes: column(read(pes, "pes")?)?,
            indices: column(read(indices, "indices")?)?,
            first_index: 1,
            values: local(values.address, values.bytes())?,
        })
    };
    // SAFETY: the sizes are the arrays' own.
    unsafe { patterns::update::update(heap::running()?, updates()) }
}

/// The result counts from 1.
pub unsafe fn wait_any(signals: Array, cmp: c_int, value: u64) -> Result<usize> {
    // SAFETY: as the module demands.
    let signals = unsafe { Descriptor::flat(signals, "signals") }?;
    if signals.element_bytes != size_of::<u64>() {
        return Err(Error::Argument(
            "`signals` has elements of another size than 8 bytes. Pass those of symmap_signal_alloc.".into(),
        ));
    }
    by_address::wait_any(signals.address, signals.count, constants::comparison(cmp)?, value).map(|index| index + 1)
}
