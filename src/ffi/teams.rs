//! Entry points that make and free teams, and tell a PE its number in one.

use std::ffi::c_int;
use std::sync::Arc;

use super::handles::{self, TeamHandle, WORLD, open_team};
use super::status::{self, Created};
use crate::base::error::Result;
use crate::job::PROCESS;
use crate::lifecycle;
use crate::team::{self, Team};

fn handle_or_raise(made: Result<Arc<Team>>) -> TeamHandle {
    status::address_or_raise("symmap_team_from_comm", made.map(handles::create_team))
}

#[cfg(feature = "mpi")]
#[inline(always)]
pub unsafe fn symmap_team_from_comm(communicator: mpi::ffi::MPI_Comm) -> TeamHandle {
    // SAFETY: the header requires a communicator.
    handle_or_raise(unsafe { lifecycle::team_from_comm(communicator, false) })
}

/// For C code that holds a Fortran handle.
#[inline(always)]
pub unsafe fn symmap_team_from_comm_f(handle: c_int) -> TeamHandle {
    // SAFETY: the header requires the Fortran handle of a communicator.
    handle_or_raise(unsafe { lifecycle::team_from_fortran_comm(handle) })
}

#[inline(always)]
pub fn symmap_team_world() -> TeamHandle {
    status::address_or_raise("symmap_team_world", PROCESS.running().map(|_| WORLD))
}

/// # Safety
/// As for [`open_team`].
pub(super) unsafe fn split(parent: TeamHandle, color: c_int, key: c_int) -> Created {
    const FUNCTION: &str = "symmap_team_split";
    // SAFETY: as the caller promises.
    match unsafe { open_team(parent) } {
        Err(error) => Created::failure(status::or_raise(FUNCTION, Err(error))),
        Ok(parent) => match team::split(parent, color, key) {
            Ok(team) => Created { status: 0, handle: team.map_or(0, handles::create_team) },
            Err(error) => Created::failure(status::or_raise_on(parent, FUNCTION, Err(error))),
        },
    }
}

#[inline(always)]
pub unsafe fn symmap_team_split(parent: TeamHandle, color: c_int, key: c_int) -> TeamHandle {
    // SAFETY: the header requires a team.
    unsafe { split(parent, color, key) }.handle
}

#[inline(always)]
pub unsafe fn symmap_team_my_pe(team: TeamHandle) -> c_int {
    // SAFETY: the header requires a team.
    status::value_or_record(unsafe { open_team(team) }.map(|team| team.members.my_pe.0 as c_int))
}

#[inline(always)]
pub unsafe fn symmap_team_n_pes(team: TeamHandle) -> c_int {
    // SAFETY: the header requires a team.
    status::value_or_record(unsafe { open_team(team) }.map(|team| team.members.n_pes as c_int))
}

/// It also works after a finalize. Null and the world team are ignored.
#[inline(always)]
pub unsafe fn symmap_team_free(team: TeamHandle) -> c_int {
    if team == 0 || team == WORLD {
        return 0;
    }
    // SAFETY: the header requires a team that no other thread is using.
    let result = unsafe { open_team(team) }.map(|_| ());
    if result.is_ok() {
        // SAFETY: the handle was just opened.
        unsafe { handles::release_team(team) };
    }
    status::or_raise("symmap_team_free", result)
}
