//! Collective calls on data, and the atomic operation that shares their operators.
//!
//! A collective never returns early for a bad argument. It passes the result of its checks on, so that every PE gets the error.

use bytemuck::Pod;

use super::buffer::Buffer;
use super::runtime::Runtime;
use super::side::{Destination, LocalSide, Source, bytes_of};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::collective::update::{Integers, TableSize, Updates};
use crate::collective::{self, CheckedBroadcast, CheckedDistribution, CheckedReduction};
use crate::job::{Job, PROCESS};
use crate::lookup::Region;
use crate::operator::{Number, Op, Operator};
use crate::rma::typed_atomic;

fn check_len(name: &str, len: usize, needed: usize) -> Result<()> {
    if len == needed {
        Ok(())
    } else {
        Err(Error::Argument(format!("`{name}` has {len} elements, where the call needs {needed}.")))
    }
}

impl LocalSide<'_> {
    /// Checks the whole side, and returns its region and its number of elements.
    fn whole<T>(self, job: &Job) -> Result<(Region, usize)> {
        Ok((self.check(job, self.bytes)?, self.bytes.checked_div(size_of::<T>()).unwrap_or(0)))
    }
}

/// Collective calls on data. They complete no earlier put. If the arguments are wrong on one PE, or differ between PEs, every PE
/// gets an error, and nothing is written.
impl Runtime {
    /// Replaces each element by the result of `op` over all PEs. That has the same bits on every PE, and in every run on as
    /// many PEs. Collective.
    #[inline]
    pub fn allreduce<'d, T: Number>(&self, data: impl Into<Destination<'d, T>>, op: Op) -> Result<()> {
        let job = PROCESS.running()?;
        let side = data.into().0;
        let checked = side.whole::<T>(job).and_then(|(data, count)| {
            Ok(CheckedReduction { dest: data, source: data, count, operator: Operator::on::<T>(op)? })
        });
        // SAFETY: the data is checked, and borrowed.
        unsafe {
            if side.is_shared() {
                collective::allreduce_shared(&job.world, checked)
            } else {
                collective::allreduce(&job.world, checked)
            }
        }
    }

    /// Copies the `data` of `root` to every other PE's. Collective.
    pub fn broadcast<'d, T: Pod>(&self, data: impl Into<Destination<'d, T>>, root: Pe) -> Result<()> {
        let job = PROCESS.running()?;
        let data = data.into().0;
        let arguments = data.whole::<T>(job).and_then(|(region, _)| {
            Ok(CheckedBroadcast { data: region, bytes: data.bytes, root: job.check_pe(root.0 as i64)? })
        });
        // SAFETY: the data is checked, and borrowed.
        unsafe { collective::broadcast(&job.world, arguments) }
    }

    /// Fills `dest` with every PE's `source`, in the order of the PEs. Collective.
    pub fn allgather<'d, 's, T: Pod>(
        &self,
        dest: impl Into<Destination<'d, T>>,
        source: impl Into<Source<'s, T>>,
    ) -> Result<()> {
        let job = PROCESS.running()?;
        let arguments = dest.into().0.whole::<T>(job).and_then(|(dest, dest_len)| {
            let (source, len) = source.into().0.whole::<T>(job)?;
            check_len("dest", dest_len, len.saturating_mul(job.n_pes()))?;
            Ok(CheckedDistribution { dest, source, part_bytes: bytes_of::<T>(len) })
        });
        // SAFETY: both sides are checked, and borrowed.
        unsafe { collective::allgather(&job.world, arguments) }
    }

    /// Sends each PE an equal part of `source`, and fills `dest` with the parts that come. Collective.
    pub fn alltoall<'d, 's, T: Pod>(
        &self,
        dest: impl Into<Destination<'d, T>>,
        source: impl Into<Source<'s, T>>,
    ) -> Result<()> {
        let job = PROCESS.running()?;
        let arguments = dest.into().0.whole::<T>(job).and_then(|(dest, dest_len)| {
            let (source, len) = source.into().0.whole::<T>(job)?;
            check_len("dest", dest_len, len)?;
            Ok(CheckedDistribution { dest, source, part_bytes: bytes_of::<T>(collective::part_of(len, job.n_pes())?) })
        });
        // SAFETY: both sides are checked, and borrowed.
        unsafe { collective::alltoall(&job.world, arguments) }
    }

    /// Combines each of `values` into the `table` of its PE, at its index. The PEs may have different numbers of them, and
    /// tables of different lengths. On return, this PE's table has the updates of all. Collective.
    pub fn update<'d, T: Number>(
        &self,
        table: impl Into<Destination<'d, T>>,
        op: Op,
        pes: &[Pe],
        indices: &[usize],
        values: &[T],
    ) -> Result<()> {
        let job = PROCESS.running()?;
        let table = table.into().0;
        let count = values.len();
        let updates = table.whole::<T>(job).and_then(|(region, _)| {
            check_len("pes", pes.len(), count)?;
            check_len("indices", indices.len(), count)?;
            let column = |address: *const usize| Integers {
                region: Region::on_host(job, address as usize),
                element_bytes: size_of::<usize>(),
            };

            Ok(Updates {
                table: region,
                table_size: TableSize::Bytes(table.bytes),
                operator: Operator::on::<T>(op)?,
                count,
                pes: column(pes.as_ptr().cast()),
                indices: column(indices.as_ptr()),
                first_index: 0,
                values: Region::on_host(job, values.as_ptr() as usize),
            })
        });
        // SAFETY: all four are checked, and borrowed.
        unsafe { collective::update::update(&job.world, updates) }
    }
}

impl<T: Number> Buffer<'_, T> {
    /// Atomically combines the element of `pe` at `index` with `value`, and gives its old value.
    ///
    /// # Errors
    /// As for a transfer; also where the heap is in GPU memory.
    pub fn atomic(&self, pe: Pe, index: usize, op: Op, value: T) -> Result<T> {
        let job = PROCESS.running()?;
        let dest = self.span.region(job, bytes_of::<T>(index), size_of::<T>(), job.check_pe(pe.0 as i64)?)?;
        let mut word = [0; 8];
        word[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        let old = typed_atomic::apply(job, dest, Operator::on::<T>(op)?, u64::from_le_bytes(word), true)?;
        Ok(bytemuck::pod_read_unaligned(&old.to_le_bytes()[..size_of::<T>()]))
    }
}
