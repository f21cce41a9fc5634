//! Collective calls on data, for callers that name their buffers by address, as C and Fortran do.
//!
//! # Safety
//! Where an address is plain memory, which symmap can't check, it must have as many bytes as the arguments say.

use super::allgather::{self, CheckedDistribution};
use super::alltoall::{self, CheckedParts};
use super::arguments::{self, Caller, HostCopy, LARGEST_SCALAR};
use super::broadcast::{self, CheckedBroadcast};
use super::parts::PartLayout;
use super::reduce::{self, CheckedReduction};
use super::update::{self, Integers, TableSize, Updates};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::job::ProcessView;
use crate::lookup::{Region, locate};
use crate::operator::Operator;
use crate::team::Team;

/// The arguments of a reduction of `count` numbers.
pub struct ReductionArguments {
    pub dest: usize,
    pub source: usize,
    pub count: usize,
    pub operator: Operator,
}

/// The arguments of an allgather or an all-to-all whose parts differ in size.
pub struct UnevenDistribution<'a> {
    pub dest: usize,
    pub dest_layout: PartLayout<'a>,
    pub source: usize,
    pub source_layout: PartLayout<'a>,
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
unsafe fn resolve_source(caller: Caller, name: &str, address: usize, bytes: usize) -> Result<Region> {
    // SAFETY: as the module requires.
    unsafe { arguments::source(caller, name, address, bytes, bytes <= LARGEST_SCALAR) }
}

/// Makes `call` with the checked arguments that `resolve` gives, and then updates the host's copy of a mapped result.
#[inline(always)]
unsafe fn run<T>(
    caller: Caller,
    resolve: impl FnOnce(&mut HostCopy) -> Result<T>,
    call: impl FnOnce(&Team, Result<T>) -> Result<()>,
) -> Result<()> {
    caller.team.check_open()?;
    let mut host_copy = HostCopy::NONE;
    call(caller.team, resolve(&mut host_copy))?;
    // SAFETY: the host's copy is the result argument, which can be written.
    unsafe { host_copy.update(caller) }
}

/// A reduction to the PE `root` or, with none, to all.
#[inline(always)]
pub unsafe fn reduce(caller: Caller, reduction: Result<ReductionArguments>, root: Option<i64>) -> Result<()> {
    let members = &caller.team.members;
    // SAFETY: as the module requires.
    unsafe {
        run(
            caller,
            #[inline(always)]
            |host_copy| {
                let ReductionArguments { dest, source, count, operator } = reduction?;
                let bytes = bytes_of(count, operator.bytes())?;
                let gets_result =
                    root.map_or(Ok(true), |root| members.check_pe(root).map(|root| root == members.my_pe))?;
                let dest_bytes = if gets_result { bytes } else { 0 };
                let dest = arguments::result(caller, dest, dest_bytes, bytes <= LARGEST_SCALAR, host_copy)?;
                let source = resolve_source(caller, "source", source, bytes)?;
                Ok(CheckedReduction { dest, source, count, operator })
            },
            #[inline(always)]
            |team, checked| reduce::reduce(team, checked, root.map(|root| Pe(root as usize))),
        )
    }
}

#[inline(always)]
pub unsafe fn broadcast(caller: Caller, broadcast: Result<Broadcast>) -> Result<()> {
    let resolve = |host_copy: &mut HostCopy| {
        let Broadcast { data, bytes, root } = broadcast?;
        let root = caller.team.members.check_pe(root)?;
        // Programs broadcast blocks of parameters of any size.
        let may_be_scalar = true;
        let data = if root == caller.team.members.my_pe {
            // SAFETY: as the module requires.
            unsafe { arguments::source(caller, "data", data, bytes, may_be_scalar) }?
        } else {
            arguments::result(caller, data, bytes, may_be_scalar, host_copy)?
        };
        Ok(CheckedBroadcast { data, bytes, root })
    };
    // SAFETY: as the module requires.
    unsafe { run(caller, resolve, |team, checked| broadcast::broadcast(team, checked)) }
}

impl Distribution {
    /// Resolves a destination with a part for each PE, and a source of `source_parts` parts.
    #[inline(always)]
    unsafe fn resolve(
        self,
        caller: Caller,
        source_parts: usize,
        host_copy: &mut HostCopy,
    ) -> Result<CheckedDistribution> {
        let Self { dest, source, part_bytes } = self;
        let dest_bytes = bytes_of(caller.team.members.n_pes, part_bytes)?;
        // The size of one part decides whether the result also goes to the host's copy. If the total did, a program
        // that reads the result on the host would break as the number of PEs grows.
        let dest = arguments::result(caller, dest, dest_bytes, part_bytes <= LARGEST_SCALAR, host_copy)?;
        // SAFETY: as the module requires.
        let source = unsafe { resolve_source(caller, "source", source, source_parts * part_bytes) }?;
        Ok(CheckedDistribution { dest, source, part_bytes })
    }
}

#[inline(always)]
pub unsafe fn allgather(caller: Caller, distribution: Result<Distribution>) -> Result<()> {
    // SAFETY: as the module requires.
    unsafe {
        run(
            caller,
            |host_copy| distribution?.resolve(caller, 1, host_copy),
            |team, checked| allgather::allgather(team, checked),
        )
    }
}

#[inline(always)]
pub unsafe fn alltoall(caller: Caller, distribution: Result<Distribution>) -> Result<()> {
    let n_pes = caller.team.members.n_pes;
    // SAFETY: as the module requires.
    unsafe {
        run(
            caller,
            |host_copy| distribution?.resolve(caller, n_pes, host_copy),
            |team, checked| alltoall::alltoall(team, checked),
        )
    }
}

impl<'a> UnevenDistribution<'a> {
    /// Resolves the destination and the source.
    #[inline(always)]
    unsafe fn resolve(self, caller: Caller, host_copy: &mut HostCopy) -> Result<(CheckedParts<'a>, CheckedParts<'a>)> {
        let members = &caller.team.members;
        let dest_bytes = self.dest_layout.extent("dest", members.n_pes)?;
        let source_bytes = self.source_layout.extent("source", members.n_pes)?;
        let parts = || members.all().map(|pe| self.dest_layout.part(pe));
        let are_scalars = parts().all(|part| part.len() <= LARGEST_SCALAR);
        let dest = arguments::result(caller, self.dest, dest_bytes, are_scalars, host_copy)?;
        host_copy.keep_only(parts());
        // SAFETY: as the module requires.
        let source = unsafe { resolve_source(caller, "source", self.source, source_bytes) }?;
        let dest = CheckedParts { region: dest, bytes: dest_bytes, layout: self.dest_layout };
        let source = CheckedParts { region: source, bytes: source_bytes, layout: self.source_layout };
        Ok((dest, source))
    }
}

#[inline(always)]
pub unsafe fn allgatherv(caller: Caller, distribution: Result<UnevenDistribution>) -> Result<()> {
    // SAFETY: as the module requires.
    unsafe {
        run(
            caller,
            |host_copy| distribution?.resolve(caller, host_copy),
            |team, sides| alltoall::allgatherv(team, sides),
        )
    }
}

#[inline(always)]
pub unsafe fn alltoallv(caller: Caller, distribution: Result<UnevenDistribution>) -> Result<()> {
    // SAFETY: as the module requires.
    unsafe {
        run(
            caller,
            |host_copy| distribution?.resolve(caller, host_copy),
            |team, sides| alltoall::alltoallv(team, sides),
        )
    }
}

/// The size of a table that is given by its address alone. It extends to the end of its buffer, and null is empty.
pub fn size_of_table(process: ProcessView, table: usize) -> Result<TableSize> {
    if table == 0 {
        return Ok(TableSize::Bytes(0));
    }
    Ok(locate::rest_of_buffer(process, table)?.map_or(TableSize::Unknown, TableSize::Bytes))
}

pub unsafe fn update(caller: Caller, batch: Result<UpdateArguments>) -> Result<()> {
    let resolve = |host_copy: &mut HostCopy| {
        let UpdateArguments { table, table_size, operator, count, pes, indices, first_index, values } = batch?;
        // SAFETY: as the module requires.
        let source = |name, address, bytes| unsafe { resolve_source(caller, name, address, bytes) };
        let integers = |name, list: IntegerList| -> Result<Integers> {
            let region = source(name, list.address, bytes_of(count, list.element_bytes)?)?;
            Ok(Integers { region, element_bytes: list.element_bytes })
        };
        let table_bytes = table_size.bytes();
        // The table is both read and written.
        source("table", table, table_bytes)?;
        let table = arguments::result(caller, table, table_bytes, table_bytes <= LARGEST_SCALAR, host_copy)?;
        let pes = integers("pes", pes)?;
        let indices = integers("indices", indices)?;
        let values = source("values", values, bytes_of(count, operator.bytes())?)?;
        Ok(Updates { table, table_size, operator, count, pes, indices, first_index, values })
    };
    // SAFETY: as the module requires.
    unsafe { run(caller, resolve, |team, checked| update::update(team, checked)) }
}
