//! Collective calls on data and typed atomics, by address.
//!
//! Where an address is plain memory, every function needs as many bytes there as its arguments say.

#![allow(clippy::missing_safety_doc, reason = "the module's documentation has it")]

use std::ffi::c_int;

use super::constants;
use crate::base::error::{Error, Result};
use crate::collective::arguments::{self, HostCopy, LARGEST_SCALAR};
use crate::collective::update::{Integers, TableSize, Updates};
use crate::collective::{self, Operator, atomic, collectives};
use crate::heap::{self, Heap};
use crate::lookup::host_mark;
use crate::rma::by_address;

/// The arguments of a call that has a source and a destination. `count` is that of the numbers, or of the bytes for each PE.
pub(super) struct Sides {
    pub dest: usize,
    pub source: usize,
    pub count: usize,
}

/// The arguments of an update. The two lists come with the size of their integers.
pub(super) struct UpdateArguments {
    pub table: usize,
    pub table_size: TableSize,
    pub operator: Operator,
    pub count: usize,
    pub pes: (usize, usize),
    pub indices: (usize, usize),
    pub first_index: i64,
    pub values: usize,
}

#[inline(always)]
fn operator(kind: c_int, op: c_int) -> Result<Operator> {
    Operator::new(constants::number_type(kind)?, constants::op(op)?)
}

#[inline(always)]
fn bytes_of(count: usize, bytes: usize) -> Result<usize> {
    count.checked_mul(bytes).ok_or_else(|| Error::Overflow(format!("an array of {count} times {bytes} bytes")))
}

/// Makes a collective call with the arguments that `check` gives, and then brings the host's copy of its result up to date.
#[inline(always)]
unsafe fn run<T>(
    check: impl FnOnce(&Heap) -> Result<(T, HostCopy)>,
    call: unsafe fn(&'static Heap, Result<T>) -> Result<()>,
) -> Result<()> {
    let heap = heap::running()?;
    let (arguments, host_copy) = match check(heap) {
        Ok((arguments, host_copy)) => (Ok(arguments), host_copy),
        Err(error) => (Err(error), HostCopy::NONE),
    };
    // SAFETY: as the module demands.
    unsafe { call(heap, arguments).and_then(|()| host_copy.update(heap)) }
}

#[inline(always)]
pub(super) unsafe fn reduce(checked: Result<(Sides, Operator)>) -> Result<()> {
    // SAFETY: as the module demands.
    unsafe {
        run(
            #[inline(always)]
            |heap| {
                let (Sides { dest, source, count }, operator) = checked?;
                let bytes = bytes_of(count, operator.bytes())?;
                let (dest, host_copy) = arguments::result((dest, bytes), bytes <= LARGEST_SCALAR)?;
                let source = arguments::source(heap, "source", (source, bytes), bytes <= LARGEST_SCALAR)?;
                Ok(((dest, source, count, operator), host_copy))
            },
            collective::allreduce,
        )
    }
}

#[inline]
pub unsafe fn allreduce(dest: usize, source: usize, count: usize, kind: c_int, op: c_int) -> Result<()> {
    // SAFETY: as the module demands.
    unsafe { reduce(operator(kind, op).map(|operator| (Sides { dest, source, count }, operator))) }
}

/// `data` is its address and its size.
pub unsafe fn broadcast(data: Result<(usize, usize)>, root: c_int) -> Result<()> {
    let check = |heap: &Heap| {
        let (data, root) = (data?, heap.check_pe(root.into())?);
        let (region, host_copy) = if root == heap.my_pe {
            // SAFETY: as the module demands.
            (unsafe { arguments::source(heap, "data", data, true) }?, HostCopy::NONE)
        } else {
            arguments::result(data, true)?
        };
        Ok(((region, data.1, root), host_copy))
    };
    // SAFETY: as the module demands.
    unsafe { run(check, collectives::broadcast) }
}

/// An all-to-all, or else an allgather.
pub(super) unsafe fn distribute(sides: Result<Sides>, is_alltoall: bool) -> Result<()> {
    let check = |heap: &Heap| {
        let Sides { dest, source, count: bytes } = sides?;
        let all_bytes = bytes_of(heap.n_pes, bytes)?;
        let source_bytes = if is_alltoall { all_bytes } else { bytes };
        // Each PE's part decides, so that a program which reads the result on the host is right on any number of them.
        let (dest, host_copy) = arguments::result((dest, all_bytes), bytes <= LARGEST_SCALAR)?;
        // SAFETY: as the module demands.
        let source =
            unsafe { arguments::source(heap, "source", (source, source_bytes), source_bytes <= LARGEST_SCALAR) }?;
        Ok(((dest, source, bytes), host_copy))
    };
    // SAFETY: as the module demands.
    unsafe { run(check, if is_alltoall { collectives::alltoall } else { collectives::allgather }) }
}

pub unsafe fn allgather(dest: usize, source: usize, bytes: usize) -> Result<()> {
    // SAFETY: as the module demands.
    unsafe { distribute(Ok(Sides { dest, source, count: bytes }), false) }
}

pub unsafe fn alltoall(dest: usize, source: usize, bytes: usize) -> Result<()> {
    // SAFETY: as the module demands.
    unsafe { distribute(Ok(Sides { dest, source, count: bytes }), true) }
}

pub(super) unsafe fn apply_updates(checked: Result<UpdateArguments>) -> Result<()> {
    let check = |heap: &Heap| {
        let UpdateArguments { table, table_size, operator, count, pes, indices, first_index, values } = checked?;
        // SAFETY: as the module demands.
        let source =
            |name, address, bytes| unsafe { arguments::source(heap, name, (address, bytes), bytes <= LARGEST_SCALAR) };
        let list = |name, (address, bytes)| {
            source(name, address, bytes_of(count, bytes)?).map(|region| Integers { region, bytes })
        };
        let table_bytes = if let TableSize::Bytes(bytes) = table_size { bytes } else { 0 };
        source("table", table, table_bytes)?;
        let (table, host_copy) = arguments::result((table, table_bytes), table_bytes <= LARGEST_SCALAR)?;
        let (pes, indices) = (list("pes", pes)?, list("indices", indices)?);
        let values = source("values", values, bytes_of(count, operator.bytes())?)?;
        Ok((Updates { table, table_size, operator, count, pes, indices, first_index, values }, host_copy))
    };
    // SAFETY: as the module demands.
    unsafe { run(check, collective::update::update) }
}

pub unsafe fn update(
    table: usize,
    (kind, op): (c_int, c_int),
    [pes, indices, values]: [usize; 3],
    count: usize,
) -> Result<()> {
    let checked = operator(kind, op).and_then(|operator| {
        let bytes = if table == 0 { Some(0) } else { by_address::rest_of_buffer(table)? };
        let table_size = bytes.map_or(TableSize::Unknown, TableSize::Bytes);
        let (pes, indices) = ((pes, size_of::<c_int>()), (indices, size_of::<i64>()));
        Ok(UpdateArguments { table, table_size, operator, count, pes, indices, first_index: 0, values })
    });
    // SAFETY: as the module demands.
    unsafe { apply_updates(checked) }
}

/// `value` and `old` are in host memory, and `old` may be null.
pub unsafe fn atomic(dest: usize, (kind, op): (c_int, c_int), value: *const u8, pe: c_int, old: *mut u8) -> Result<()> {
    let (operator, mut word) = (operator(kind, op)?, [0; 8]);
    let (value, old) = (value.map_addr(host_mark::unmarked), old.map_addr(host_mark::unmarked));
    let dest = by_address::remote(dest, operator.bytes(), pe.into())?;
    if value.is_null() {
        return Err(Error::Argument("`value` is null. Pass the address of a number of the type.".into()));
    }
    // SAFETY: as the module demands.
    unsafe { value.copy_to(word.as_mut_ptr(), operator.bytes()) };
    let word = atomic::apply(heap::running()?, dest, operator, u64::from_le_bytes(word), !old.is_null())?.to_le_bytes();
    if !old.is_null() {
        // SAFETY: as the module demands.
        unsafe { old.copy_from(word.as_ptr(), operator.bytes()) };
    }
    Ok(())
}
