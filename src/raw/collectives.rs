//! Collective calls on data and typed atomics, by address.
//!
//! Where an address is plain memory, every function needs as many bytes there as its arguments say.

#![allow(clippy::missing_safety_doc, reason = "the module's documentation has it")]

use std::ffi::c_int;

use super::constants;
use crate::access::Region;
use crate::access::by_address::{self, local};
use crate::error::{Error, Result};
use crate::heap::{self, Heap};
use crate::patterns::update::{Integers, Updates};
use crate::patterns::{self, Operator, atomic, collectives};

#[inline(always)]
fn operator(kind: c_int, op: c_int) -> Result<Operator> {
    Operator::new(constants::number_type(kind)?, constants::op(op)?)
}

#[inline(always)]
fn array(address: usize, count: usize, bytes: usize) -> Result<Region> {
    local(
        address,
        count.checked_mul(bytes).ok_or_else(|| Error::Overflow(format!("an array of {count} times {bytes} bytes")))?,
    )
}

#[inline(always)]
pub(super) fn to_reduce(
    dest: usize,
    source: usize,
    count: usize,
    operator: Operator,
) -> Result<(Region, Region, usize, Operator)> {
    Ok((array(dest, count, operator.bytes())?, array(source, count, operator.bytes())?, count, operator))
}

/// The source has `parts` times `bytes`.
pub(super) fn to_spread(
    heap: &Heap,
    dest: usize,
    source: usize,
    bytes: usize,
    parts: usize,
) -> Result<(Region, Region, usize)> {
    Ok((array(dest, heap.n_pes, bytes)?, array(source, parts, bytes)?, bytes))
}

pub(super) fn integers(address: usize, count: usize, bytes: usize) -> Result<Integers> {
    array(address, count, bytes).map(|region| Integers { region, bytes })
}

#[inline]
pub unsafe fn allreduce(dest: usize, source: usize, count: usize, kind: c_int, op: c_int) -> Result<()> {
    let arguments = operator(kind, op).and_then(|operator| to_reduce(dest, source, count, operator));
    // SAFETY: as the module demands.
    unsafe { patterns::allreduce(heap::running()?, arguments) }
}

pub unsafe fn broadcast(data: usize, bytes: usize, root: c_int) -> Result<()> {
    let heap = heap::running()?;
    // SAFETY: as the module demands.
    unsafe {
        collectives::broadcast(heap, heap.check_pe(root.into()).and_then(|root| Ok((local(data, bytes)?, bytes, root))))
    }
}

pub unsafe fn allgather(dest: usize, source: usize, bytes: usize) -> Result<()> {
    let heap = heap::running()?;
    // SAFETY: as the module demands.
    unsafe { collectives::allgather(heap, to_spread(heap, dest, source, bytes, 1)) }
}

pub unsafe fn alltoall(dest: usize, source: usize, bytes: usize) -> Result<()> {
    let heap = heap::running()?;
    // SAFETY: as the module demands.
    unsafe { collectives::alltoall(heap, to_spread(heap, dest, source, bytes, heap.n_pes)) }
}

pub unsafe fn update(
    table: usize,
    (kind, op): (c_int, c_int),
    [pes, indices, values]: [usize; 3],
    count: usize,
) -> Result<()> {
    let updates = operator(kind, op).and_then(|operator| {
        let (table, table_bytes) = by_address::rest_of_buffer(table)?;
        let (pes, indices) = (integers(pes, count, size_of::<c_int>())?, integers(indices, count, size_of::<i64>())?);
        Ok(Updates {
            table,
            table_bytes,
            operator,
            count,
            pes,
            indices,
            first_index: 0,
            values: array(values, count, operator.bytes())?,
        })
    });
    // SAFETY: as the module demands.
    unsafe { patterns::update::update(heap::running()?, updates) }
}

/// `value` and `old` are in host memory, and `old` may be null.
pub unsafe fn atomic(dest: usize, (kind, op): (c_int, c_int), value: *const u8, pe: c_int, old: *mut u8) -> Result<()> {
    let (operator, mut word) = (operator(kind, op)?, [0; 8]);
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
