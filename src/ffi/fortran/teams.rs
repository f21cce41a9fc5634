//! Entry points that make teams for Fortran, where a status comes with the team.

use std::ffi::c_int;

use super::descriptor::ArrayArgument;
use super::layout::Descriptor;
use crate::base::error::{Error, Result};
use crate::collective::update::integer_at;
use crate::ffi::constants::NO_COPY;
use crate::ffi::handles::{self, TeamHandle};
use crate::ffi::status::Created;
use crate::ffi::{status, teams};
use crate::lifecycle;

/// The handle in `comm`, which is an integer of `use mpi`, or the `type(MPI_Comm)` of `use mpi_f08`, which holds just that.
fn handle_in(comm: ArrayArgument) -> Result<c_int> {
    let scalar = comm.contiguous("comm")?;
    if scalar.count != 1 || scalar.check_may_be_integers().is_err() {
        return Err(Error::Argument("`comm` is no communicator. Pass an integer handle, or a type(MPI_Comm).".into()));
    }
    // SAFETY: the scalar has that size.
    Ok(unsafe { integer_at(scalar.address, scalar.element_bytes, 0) } as c_int)
}

#[inline(always)]
pub unsafe fn symmap_init_any_comm_f(comm: *const Descriptor) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let handle = handle_in(unsafe { ArrayArgument::new(comm, NO_COPY) });
    // SAFETY: the module requires a communicator.
    let started = handle.and_then(|handle| unsafe { lifecycle::init_fortran_comm(handle) });
    status::or_raise("symmap_init_comm", started.map(|_| ()))
}

#[inline(always)]
pub unsafe fn symmap_team_from_any_comm_f(comm: *const Descriptor, team: *mut TeamHandle) -> c_int {
    // SAFETY: the compiler makes the descriptor.
    let handle = handle_in(unsafe { ArrayArgument::new(comm, NO_COPY) });
    // SAFETY: the module requires a communicator.
    let made = handle.and_then(|handle| unsafe { lifecycle::team_from_fortran_comm(handle) }).map(handles::create_team);
    // SAFETY: the module passes a place for the handle.
    unsafe { team.write(*made.as_ref().unwrap_or(&0)) };
    status::or_raise("symmap_team_from_comm", made.map(|_| ()))
}

#[inline(always)]
pub unsafe fn symmap_team_split_f(parent: TeamHandle, color: c_int, key: c_int, team: *mut TeamHandle) -> c_int {
    // SAFETY: the module requires a team.
    let Created { status, handle } = unsafe { teams::split(parent, color, key) };
    // SAFETY: the module passes a place for the handle.
    unsafe { team.write(handle) };
    status
}
