//! Collective calls on Fortran's arrays, which tell their own types and sizes. Every descriptor must be a whole one.

#![allow(clippy::missing_safety_doc, reason = "the module's documentation has it")]

use std::ffi::c_int;

use super::collectives::{self, Sides, UpdateArguments};
use super::constants;
use super::descriptor::{Array, Descriptor, Flat};
use crate::base::error::{Error, Result};
use crate::collective::Operator;
use crate::collective::collectives::part_of;
use crate::collective::update::TableSize;
use crate::heap;
use crate::rma::by_address;

/// The two have one type, and `dest` is `times` as large.
unsafe fn both(dest: Array, source: Array, times: usize) -> Result<(Flat, Flat)> {
    // SAFETY: as the module demands.
    let (dest, source) = unsafe { (dest.flat("dest")?, source.flat("source")?) };
    dest.check_type_of(source)?;
    dest.check_count(source.count * times).map(|()| (dest, source))
}

pub unsafe fn allreduce(dest: Array, source: Array, op: c_int) -> Result<()> {
    // SAFETY: as the module demands.
    let checked = unsafe { both(dest, source, 1) }.and_then(|(dest, source)| {
        let operator = Operator::new(dest.number_type()?, constants::op(op)?)?;
        Ok((Sides { dest: dest.address, source: source.address, count: dest.count }, operator))
    });
    // SAFETY: the sizes are the arrays' own.
    unsafe { collectives::reduce(checked) }
}

pub unsafe fn broadcast(data: Array, root: c_int) -> Result<()> {
    // SAFETY: as the module demands, and the size is the array's own.
    unsafe { collectives::broadcast(data.flat("data").map(|data| (data.address, data.bytes())), root) }
}

pub unsafe fn allgather(dest: Array, source: Array) -> Result<()> {
    // SAFETY: as the module demands.
    let arrays = unsafe { both(dest, source, heap::running()?.n_pes) };
    let sides =
        arrays.map(|(dest, source)| Sides { dest: dest.address, source: source.address, count: source.bytes() });
    // SAFETY: the sizes are the arrays' own.
    unsafe { collectives::distribute(sides, false) }
}

pub unsafe fn alltoall(dest: Array, source: Array) -> Result<()> {
    let n_pes = heap::running()?.n_pes;
    // SAFETY: as the module demands.
    let sides = unsafe { both(dest, source, 1) }.and_then(|(dest, source)| {
        let count = part_of(source.count, n_pes)? * source.element_bytes;
        Ok(Sides { dest: dest.address, source: source.address, count })
    });
    // SAFETY: the sizes are the arrays' own.
    unsafe { collectives::distribute(sides, true) }
}

/// The indices count from 1.
pub unsafe fn update(table: Array, op: c_int, pes: Array, indices: Array, values: Array) -> Result<()> {
    let check = || {
        // SAFETY: as the module demands.
        let (table, values, pes, indices) =
            unsafe { (table.flat("table")?, values.flat("values")?, pes.flat("pes")?, indices.flat("indices")?) };
        let (pes, indices) = (pes.integers()?, indices.integers()?);
        table.check_type_of(values)?;
        pes.check_count(values.count).and(indices.check_count(values.count))?;
        Ok(UpdateArguments {
            table: table.address,
            table_size: TableSize::Bytes(table.bytes()),
            operator: Operator::new(table.number_type()?, constants::op(op)?)?,
            count: values.count,
            pes: (pes.address, pes.element_bytes),
            indices: (indices.address, indices.element_bytes),
            first_index: 1,
            values: values.address,
        })
    };
    // SAFETY: the sizes are the arrays' own.
    unsafe { collectives::apply_updates(check()) }
}

/// The result counts from 1.
pub unsafe fn wait_any(signals: *const Descriptor, cmp: c_int, value: u64) -> Result<usize> {
    // SAFETY: as the module demands.
    let signals = unsafe { Descriptor::flat(signals, "signals") }?;
    if signals.element_bytes != size_of::<u64>() {
        return Err(Error::Argument(
            "`signals` has elements of another size than 8 bytes. Pass those of symmap_signal_alloc.".into(),
        ));
    }
    by_address::wait_any(signals.address, signals.count, constants::comparison(cmp)?, value).map(|index| index + 1)
}
