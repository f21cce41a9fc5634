//! Entry points for collective calls on data.
//!
//! A bad argument doesn't return at once. It goes into the collective call as an `Err`, so that every PE gets an error.

use std::ffi::c_int;

use super::handles::{TeamHandle, WORLD, open_team};
use super::pointers::host_list;
use super::{constants, status};
use crate::base::error::Result;
use crate::collective::arguments::Caller;
use crate::collective::by_address::{
    self, Broadcast, Distribution, IntegerList, ReductionArguments, UnevenDistribution, UpdateArguments,
};
use crate::collective::{self, PartLayout};
use crate::job::PROCESS;

/// Makes `call` on `team`, and raises its error as one of `function`.
///
/// # Safety
/// As for [`open_team`].
#[inline(always)]
pub(super) unsafe fn on_team(function: &str, team: TeamHandle, call: impl FnOnce(Caller) -> Result<()>) -> c_int {
    // SAFETY: as the caller promises.
    match unsafe { open_team(team) } {
        Ok(team) => status::or_raise_on(team, function, call(Caller { process: PROCESS.view(), team })),
        Err(error) => status::or_raise(function, Err(error)),
    }
}

#[inline(always)]
fn reduction(dest: usize, source: usize, count: usize, kind: c_int, op: c_int) -> Result<ReductionArguments> {
    constants::operator(kind, op).map(|operator| ReductionArguments { dest, source, count, operator })
}

/// Defines the entry point of a call on the world team, and that of the same call on any team.
macro_rules! on_any_team {
    ($($on_world:ident, $on_team:ident($($argument:ident: $type:ty),*) = |$caller:ident| $call:expr;)*) => {$(
        #[inline(always)]
        pub unsafe fn $on_world($($argument: $type),*) -> c_int {
            // SAFETY: the header requires buffers of the sizes that the arguments give.
            unsafe { on_team(stringify!($on_world), WORLD, |$caller| $call) }
        }

        #[inline(always)]
        pub unsafe fn $on_team(team: TeamHandle, $($argument: $type),*) -> c_int {
            // SAFETY: the header requires a team, and buffers of the sizes that the arguments give.
            unsafe { on_team(stringify!($on_team), team, |$caller| $call) }
        }
    )*};
}

on_any_team! {
    symmap_allreduce, symmap_team_allreduce(dest: usize, source: usize, count: usize, kind: c_int, op: c_int) =
        |caller| by_address::reduce(caller, reduction(dest, source, count, kind, op), None);
    symmap_broadcast, symmap_team_broadcast(data: usize, bytes: usize, root: c_int) =
        |caller| by_address::broadcast(caller, Ok(Broadcast { data, bytes, root: root.into() }));
    symmap_allgather, symmap_team_allgather(dest: usize, source: usize, part_bytes: usize) =
        |caller| by_address::allgather(caller, Ok(Distribution { dest, source, part_bytes }));
    symmap_alltoall, symmap_team_alltoall(dest: usize, source: usize, part_bytes: usize) =
        |caller| by_address::alltoall(caller, Ok(Distribution { dest, source, part_bytes }));
}

#[inline(always)]
pub unsafe fn symmap_team_barrier(team: TeamHandle) -> c_int {
    // SAFETY: the header requires a team.
    unsafe { on_team("symmap_team_barrier", team, |caller| collective::barrier(caller.process, caller.team)) }
}

#[inline(always)]
pub unsafe fn symmap_team_reduce(
    team: TeamHandle,
    dest: usize,
    source: usize,
    count: usize,
    kind: c_int,
    op: c_int,
    root: c_int,
) -> c_int {
    let arguments = reduction(dest, source, count, kind, op);
    // SAFETY: the header requires a team, and `count` numbers at `source`, and on the root at `dest`.
    unsafe { on_team("symmap_team_reduce", team, |caller| by_address::reduce(caller, arguments, Some(root.into()))) }
}

/// The layout of the parts that two lists give, whose `names` are for errors.
///
/// # Safety
/// Each list is null, or has an element for each PE, which outlive the result.
#[inline(always)]
unsafe fn listed<'a>(
    caller: Caller,
    sizes: *const usize,
    offsets: *const usize,
    names: [&str; 2],
) -> Result<PartLayout<'a>> {
    let n_pes = caller.team.members.n_pes;
    // SAFETY: as the caller promises.
    let sizes = unsafe { host_list(sizes, n_pes, names[0]) }?;
    // SAFETY: as the caller promises.
    let offsets = unsafe { host_list(offsets, n_pes, names[1]) }?;
    Ok(PartLayout::Listed { sizes, offsets, unit_bytes: 1 })
}

#[inline(always)]
pub unsafe fn symmap_team_allgatherv(
    team: TeamHandle,
    dest: usize,
    dest_bytes: *const usize,
    dest_offsets: *const usize,
    source: usize,
    bytes: usize,
) -> c_int {
    let source_layout = PartLayout::Single(bytes);
    // SAFETY: the header requires a team, a list element for each PE, and the parts that those give.
    unsafe {
        on_team("symmap_team_allgatherv", team, |caller| {
            let dest_layout = listed(caller, dest_bytes, dest_offsets, ["dest_bytes", "dest_offsets"]);
            by_address::allgatherv(
                caller,
                dest_layout.map(|dest_layout| UnevenDistribution { dest, dest_layout, source, source_layout }),
            )
        })
    }
}

#[inline(always)]
pub unsafe fn symmap_team_alltoallv(
    team: TeamHandle,
    dest: usize,
    dest_bytes: *const usize,
    dest_offsets: *const usize,
    source: usize,
    source_bytes: *const usize,
    source_offsets: *const usize,
) -> c_int {
    // SAFETY: the header requires a team, a list element for each PE, and the parts that those give.
    unsafe {
        on_team("symmap_team_alltoallv", team, |caller| {
            let arguments =
                listed(caller, dest_bytes, dest_offsets, ["dest_bytes", "dest_offsets"]).and_then(|dest_layout| {
                    let source_layout =
                        listed(caller, source_bytes, source_offsets, ["source_bytes", "source_offsets"])?;
                    Ok(UnevenDistribution { dest, dest_layout, source, source_layout })
                });
            by_address::alltoallv(caller, arguments)
        })
    }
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
            table_size: by_address::size_of_table(PROCESS.view(), table)?,
            operator,
            count,
            pes: IntegerList { address: pes, element_bytes: size_of::<c_int>() },
            indices: IntegerList { address: indices, element_bytes: size_of::<i64>() },
            first_index: 0,
            values,
        })
    });
    // SAFETY: the header requires `count` elements in each list.
    unsafe { on_team("symmap_update", WORLD, |caller| by_address::update(caller, arguments)) }
}
