//! Collective calls on data, for callers that name their buffers by address, as C and Fortran do.
//!
//! # Safety
//! Where an address is plain memory, which symmap can't check, it must have as many bytes as the arguments say.

use super::arguments::{self, HostCopy, LARGEST_SCALAR};
use super::distribute::{self, CheckedBroadcast, CheckedDistribution};
use super::reduce::{self, CheckedReduction};
use super::update::{self, Integers, TableSize, Updates};
use crate::base::error::{Error, Result};
use crate::job::{Job, Process};
use crate::lookup::{Region, locate};
use crate::operator::Operator;
use crate::team::Team;

/// The arguments of an allreduce of `count` numbers.
pub struct Reduction {
    pub dest: usize,
    pub source: usize,
    pub count: usize,
    pub operator: Operator,
}

/// The arguments of a broadcast.
pub struct Broadcast {
    pub data: usize,
    pub bytes: usize,
    pub root: i64,
}

/// The arguments of an allgather or an all-to-all.
pub struct Distribution {
    pub dest: usize,
    pub source: usize,
    /// How many bytes each PE sends to each PE.
    pub part_bytes: usize,
}

/// A list of integers of 4 or 8 bytes.
pub struct IntegerList {
    pub address: usize,
    pub element_bytes: usize,
}

/// The arguments of a batch of `count` updates.
pub struct UpdateArguments {
    pub table: usize,
    pub table_size: TableSize,
    pub operator: Operator,
    pub count: usize,
    pub pes: IntegerList,
    pub indices: IntegerList,
    /// The index of the table's first element: 0 in C, and 1 in Fortran.
    pub first_index: i64,
    pub values: usize,
}

#[inline(always)]
fn bytes_of(count: usize, bytes: usize) -> Result<usize> {
    count.checked_mul(bytes).ok_or_else(|| Error::Overflow(format!("an array of {count} times {bytes} bytes")))
}

/// Resolves the argument `name`, which is read, and which counts as a scalar if it is small.
#[inline(always)]
unsafe fn resolve_source(job: &'static Job, name: &str, address: usize, bytes: usize) -> Result<Region> {
    // SAFETY: as the module requires.
    unsafe { arguments::source(job, name, address, bytes, bytes <= LARGEST_SCALAR) }
}

/// Makes `call` with the arguments that `resolve` gives, and then updates the host's copy of a mapped result.
#[inline(always)]
unsafe fn run<T>(
    process: &Process,
    resolve: impl FnOnce(&'static Job) -> Result<(T, HostCopy)>,
    call: unsafe fn(&Team, Result<T>) -> Result<()>,
) -> Result<()> {
    let job = process.running()?;
    let (arguments, host_copy) = match resolve(job) {
        Ok((arguments, host_copy)) => (Ok(arguments), host_copy),
        Err(error) => (Err(error), HostCopy::NONE),
    };
    // SAFETY: the regions are checked, and the module's caller vouches for plain memory.
    unsafe { call(&job.world, arguments) }?;
    // SAFETY: the host's copy is the result argument, which can be written.
    unsafe { host_copy.update(job) }
}

#[inline(always)]
pub unsafe fn allreduce(process: &Process, reduction: Result<Reduction>) -> Result<()> {
    // SAFETY: as the module requires.
    unsafe {
        run(
            process,
            #[inline(always)]
            |job| {
                let Reduction { dest, source, count, operator } = reduction?;
                let bytes = bytes_of(count, operator.bytes())?;
                let (dest, host_copy) = arguments::result(job, dest, bytes, bytes <= LARGEST_SCALAR)?;
                let source = resolve_source(job, "source", source, bytes)?;
                Ok((CheckedReduction { dest, source, count, operator }, host_copy))
            },
            reduce::allreduce,
        )
    }
}

pub unsafe fn broadcast(process: &Process, broadcast: Result<Broadcast>) -> Result<()> {
    let resolve = |job: &'static Job| {
        let Broadcast { data, bytes, root } = broadcast?;
        let root = job.check_pe(root)?;
        // Programs broadcast blocks of parameters of any size.
        let may_be_scalar = true;
        if root == job.my_pe() {
            // SAFETY: as the module requires.
            let region = unsafe { arguments::source(job, "data", data, bytes, may_be_scalar) }?;
            return Ok((CheckedBroadcast { data: region, bytes, root }, HostCopy::NONE));
        }
        let (region, host_copy) = arguments::result(job, data, bytes, may_be_scalar)?;
        Ok((CheckedBroadcast { data: region, bytes, root }, host_copy))
    };
    // SAFETY: as the module requires.
    unsafe { run(process, resolve, distribute::broadcast) }
}

impl Distribution {
    /// Resolves a destination with a part for each PE, and a source of `source_parts` parts.
    unsafe fn resolve(self, job: &'static Job, source_parts: usize) -> Result<(CheckedDistribution, HostCopy)> {
        let Self { dest, source, part_bytes } = self;
        let dest_bytes = bytes_of(job.n_pes(), part_bytes)?;
        // The size of one part decides whether the result also goes to the host's copy. If the total did, a program
        // that reads the result on the host would break as the number of PEs grows.
        let (dest, host_copy) = arguments::result(job, dest, dest_bytes, part_bytes <= LARGEST_SCALAR)?;
        // SAFETY: as the module requires.
        let source = unsafe { resolve_source(job, "source", source, source_parts * part_bytes) }?;
        Ok((CheckedDistribution { dest, source, part_bytes }, host_copy))
    }
}

pub unsafe fn allgather(process: &Process, distribution: Result<Distribution>) -> Result<()> {
    // SAFETY: as the module requires.
    unsafe { run(process, |job| distribution?.resolve(job, 1), distribute::allgather) }
}

pub unsafe fn alltoall(process: &Process, distribution: Result<Distribution>) -> Result<()> {
    // SAFETY: as the module requires.
    unsafe { run(process, |job| distribution?.resolve(job, job.n_pes()), distribute::alltoall) }
}

/// The size of a table that is given by its address alone. It extends to the end of its buffer, and null is empty.
pub fn size_of_table(process: &Process, table: usize) -> Result<TableSize> {
    if table == 0 {
        return Ok(TableSize::Bytes(0));
    }
    Ok(locate::rest_of_buffer(process, table)?.map_or(TableSize::Unknown, TableSize::Bytes))
}

pub unsafe fn update(process: &Process, batch: Result<UpdateArguments>) -> Result<()> {
    let resolve = |job: &'static Job| {
        let UpdateArguments { table, table_size, operator, count, pes, indices, first_index, values } = batch?;
        // SAFETY: as the module requires.
        let source = |name, address, bytes| unsafe { resolve_source(job, name, address, bytes) };
        let integers = |name, list: IntegerList| -> Result<Integers> {
            let region = source(name, list.address, bytes_of(count, list.element_bytes)?)?;
            Ok(Integers { region, element_bytes: list.element_bytes })
        };
        let table_bytes = table_size.bytes();
        // The table is both read and written.
        source("table", table, table_bytes)?;
        let (table, host_copy) = arguments::result(job, table, table_bytes, table_bytes <= LARGEST_SCALAR)?;
        let pes = integers("pes", pes)?;
        let indices = integers("indices", indices)?;
        let values = source("values", values, bytes_of(count, operator.bytes())?)?;
        Ok((Updates { table, table_size, operator, count, pes, indices, first_index, values }, host_copy))
    };
    // SAFETY: as the module requires.
    unsafe { run(process, resolve, update::update) }
}
