//! Collective calls on data, and the atomic operation that shares their operators.
//!
//! A collective never returns early for a bad argument. It passes the result of its checks on, so that every PE gets the error.

use bytemuck::Pod;

use super::buffer::Buffer;
use super::runtime::Runtime;
use super::side::{Destination, LocalSide, Source, bytes_of};
use super::team::Team;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::collective::update::{Integers, TableSize, Updates};
use crate::collective::{self, CheckedBroadcast, CheckedDistribution, CheckedParts, CheckedReduction, PartLayout};
use crate::job::PROCESS;
use crate::lookup::Region;
use crate::operator::{Number, Op, Operator};
use crate::rma::typed_atomic;
use crate::team;

fn check_len(name: &str, len: usize, needed: usize) -> Result<()> {
    if len == needed {
        Ok(())
    } else {
        Err(Error::Argument(format!("`{name}` has {len} elements, where the call needs {needed}.")))
    }
}

/// Where each PE's part lies in a buffer. Both lists have an entry for each PE, and count in elements.
#[derive(Clone, Copy, Debug)]
pub struct Parts<'a> {
    /// The length of each part, which may be 0.
    pub lens: &'a [usize],
    /// Where each part starts.
    pub offsets: &'a [usize],
}

impl LocalSide<'_> {
    /// Checks the whole side, and returns its region and its number of elements.
    #[inline(always)]
    fn whole<T>(self) -> Result<(Region, usize)> {
        Ok((self.region(PROCESS.view())?, self.bytes.checked_div(size_of::<T>()).unwrap_or(0)))
    }

    /// Checks that the side `name` holds the `parts` of `n_pes` PEs.
    fn in_parts<'a, T>(self, name: &str, parts: Parts<'a>, n_pes: usize) -> Result<CheckedParts<'a>> {
        check_len("lens", parts.lens.len(), n_pes)?;
        check_len("offsets", parts.offsets.len(), n_pes)?;
        let layout = PartLayout::Listed { sizes: parts.lens, offsets: parts.offsets, unit_bytes: size_of::<T>() };
        let bytes = layout.extent(name, n_pes)?;
        let (region, len) = self.whole::<T>()?;
        if bytes > self.bytes {
            let end = bytes / size_of::<T>();
            return Err(Error::Argument(format!("`{name}` has {len} elements, but one of its parts ends at {end}.")));
        }
        Ok(CheckedParts { region, bytes, layout })
    }
}

#[inline(always)]
fn reduce<T: Number>(team: &team::Team, data: LocalSide, op: Op, root: Option<Pe>) -> Result<()> {
    let checked = data.whole::<T>().and_then(|(data, count)| {
        root.map(|root| team.members.check_pe(root.0 as i64)).transpose()?;
        Ok(CheckedReduction { dest: data, source: data, count, operator: Operator::on::<T>(op)? })
    });
    // SAFETY: the data is checked, and borrowed.
    unsafe {
        if data.is_shared() {
            collective::reduce_shared(team, checked, root)
        } else {
            collective::reduce(team, checked, root)
        }
    }
}

fn broadcast(team: &team::Team, data: LocalSide, root: Pe) -> Result<()> {
    let arguments = data.region(PROCESS.view()).and_then(|region| {
        Ok(CheckedBroadcast { data: region, bytes: data.bytes, root: team.members.check_pe(root.0 as i64)? })
    });
    // SAFETY: the data is checked, and borrowed.
    unsafe { collective::broadcast(team, arguments) }
}

fn allgather<T>(team: &team::Team, dest: LocalSide, source: LocalSide) -> Result<()> {
    let arguments = dest.whole::<T>().and_then(|(dest, dest_len)| {
        let (source, len) = source.whole::<T>()?;
        check_len("dest", dest_len, len.saturating_mul(team.members.n_pes))?;
        Ok(CheckedDistribution { dest, source, part_bytes: bytes_of::<T>(len) })
    });
    // SAFETY: both sides are checked, and borrowed.
    unsafe { collective::allgather(team, arguments) }
}

fn alltoall<T>(team: &team::Team, dest: LocalSide, source: LocalSide) -> Result<()> {
    let arguments = dest.whole::<T>().and_then(|(dest, dest_len)| {
        let (source, len) = source.whole::<T>()?;
        check_len("dest", dest_len, len)?;
        Ok(CheckedDistribution {
            dest,
            source,
            part_bytes: bytes_of::<T>(collective::part_of(len, team.members.n_pes)?),
        })
    });
    // SAFETY: both sides are checked, and borrowed.
    unsafe { collective::alltoall(team, arguments) }
}

/// Collective calls on data. If the arguments are wrong on one PE, or differ between PEs, every PE gets an error, and nothing is written.
impl Team {
    /// Waits for every PE of the team. On a runtime's teams, it first completes this PE's puts. Collective.
    pub fn barrier(&self) -> Result<()> {
        collective::barrier(PROCESS.view(), &self.0)
    }

    /// Replaces each element by the result of `op` over all PEs. That has the same bits on every PE, and in every run on as
    /// many PEs. Collective.
    #[inline]
    pub fn allreduce<'d, T: Number>(&self, data: impl Into<Destination<'d, T>>, op: Op) -> Result<()> {
        reduce::<T>(&self.0, data.into().0, op, None)
    }

    /// As [`allreduce`](Self::allreduce), but only the data of `root` changes. Collective.
    pub fn reduce<'d, T: Number>(&self, data: impl Into<Destination<'d, T>>, op: Op, root: Pe) -> Result<()> {
        reduce::<T>(&self.0, data.into().0, op, Some(root))
    }

    /// Copies the `data` of `root` to every other PE's. Collective.
    pub fn broadcast<'d, T: Pod>(&self, data: impl Into<Destination<'d, T>>, root: Pe) -> Result<()> {
        broadcast(&self.0, data.into().0, root)
    }

    /// Fills `dest` with every PE's `source`, in the order of the PEs. Collective.
    pub fn allgather<'d, 's, T: Pod>(
        &self,
        dest: impl Into<Destination<'d, T>>,
        source: impl Into<Source<'s, T>>,
    ) -> Result<()> {
        allgather::<T>(&self.0, dest.into().0, source.into().0)
    }

    /// Sends each PE an equal part of `source`, and fills `dest` with the parts that come. Collective.
    pub fn alltoall<'d, 's, T: Pod>(
        &self,
        dest: impl Into<Destination<'d, T>>,
        source: impl Into<Source<'s, T>>,
    ) -> Result<()> {
        alltoall::<T>(&self.0, dest.into().0, source.into().0)
    }

    /// Puts every PE's `source`, which may have any length, into its part of `dest`. Collective.
    pub fn allgatherv<'d, 's, T: Pod>(
        &self,
        dest: impl Into<Destination<'d, T>>,
        dest_parts: Parts,
        source: impl Into<Source<'s, T>>,
    ) -> Result<()> {
        let source = source.into().0;
        let sides = dest.into().0.in_parts::<T>("dest", dest_parts, self.n_pes()).and_then(|dest| {
            let region = source.region(PROCESS.view())?;
            Ok((dest, CheckedParts { region, bytes: source.bytes, layout: PartLayout::Single(source.bytes) }))
        });
        // SAFETY: both sides are checked, and borrowed.
        unsafe { collective::allgatherv(&self.0, sides) }
    }

    /// Sends each PE its part of `source`, and puts what comes from each into its part of `dest`. Collective.
    pub fn alltoallv<'d, 's, T: Pod>(
        &self,
        dest: impl Into<Destination<'d, T>>,
        dest_parts: Parts,
        source: impl Into<Source<'s, T>>,
        source_parts: Parts,
    ) -> Result<()> {
        let dest = dest.into().0.in_parts::<T>("dest", dest_parts, self.n_pes());
        let sides =
            dest.and_then(|dest| Ok((dest, source.into().0.in_parts::<T>("source", source_parts, self.n_pes())?)));
        // SAFETY: both sides are checked, and borrowed.
        unsafe { collective::alltoallv(&self.0, sides) }
    }
}

/// Collective calls on the [world team](Self::world). They complete no earlier put.
impl Runtime {
    /// As [`Team::allreduce`]. Collective.
    #[inline]
    pub fn allreduce<'d, T: Number>(&self, data: impl Into<Destination<'d, T>>, op: Op) -> Result<()> {
        reduce::<T>(&self.job.world, data.into().0, op, None)
    }

    /// As [`Team::broadcast`]. Collective.
    pub fn broadcast<'d, T: Pod>(&self, data: impl Into<Destination<'d, T>>, root: Pe) -> Result<()> {
        broadcast(&self.job.world, data.into().0, root)
    }

    /// As [`Team::allgather`]. Collective.
    pub fn allgather<'d, 's, T: Pod>(
        &self,
        dest: impl Into<Destination<'d, T>>,
        source: impl Into<Source<'s, T>>,
    ) -> Result<()> {
        allgather::<T>(&self.job.world, dest.into().0, source.into().0)
    }

    /// As [`Team::alltoall`]. Collective.
    pub fn alltoall<'d, 's, T: Pod>(
        &self,
        dest: impl Into<Destination<'d, T>>,
        source: impl Into<Source<'s, T>>,
    ) -> Result<()> {
        alltoall::<T>(&self.job.world, dest.into().0, source.into().0)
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
        let updates = table.whole::<T>().and_then(|(region, _)| {
            check_len("pes", pes.len(), count)?;
            check_len("indices", indices.len(), count)?;
            let column = |address: *const usize| Integers {
                region: Region::on_host(address as usize),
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
                values: Region::on_host(values.as_ptr() as usize),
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
    /// As for a transfer; also where the heap is in GPU memory, and for a complex number.
    pub fn atomic(&self, pe: Pe, index: usize, op: Op, value: T) -> Result<T> {
        let job = PROCESS.running()?;
        let dest = self.span.region(job, bytes_of::<T>(index), size_of::<T>(), job.check_pe(pe.0 as i64)?)?;
        let operator = Operator::on::<T>(op)?.check_not_complex()?;
        let mut word = [0; 8];
        word[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        let old = typed_atomic::apply(job, dest, operator, u64::from_le_bytes(word), true)?;
        Ok(bytemuck::pod_read_unaligned(&old.to_le_bytes()[..size_of::<T>()]))
    }
}
