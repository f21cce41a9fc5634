//! Entry points that start and stop symmap, tell a PE its number, and choose the scope of maps.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::FromRawFd;

use super::{constants, status};
use crate::job::PROCESS;
use crate::offload::placement::scope;
use crate::{doctor, lifecycle};

/// The C interface exists to make maps symmetric, so a start without an offload device is an error.
const NEEDS_DEVICE: bool = true;

#[inline(always)]
pub fn symmap_init() -> c_int {
    status::or_raise("symmap_init", lifecycle::init(NEEDS_DEVICE).map(|_| ()))
}

#[cfg(feature = "mpi")]
#[inline(always)]
pub unsafe fn symmap_init_comm(communicator: mpi::ffi::MPI_Comm) -> c_int {
    // SAFETY: the header requires a communicator.
    let started = unsafe { lifecycle::init_comm(communicator, NEEDS_DEVICE) };
    status::or_raise("symmap_init_comm", started.map(|_| ()))
}

/// For C code that holds a Fortran handle. It exists in builds without MPI too, because earlier releases' modules refer to it.
#[inline(always)]
pub unsafe fn symmap_init_comm_f(handle: c_int) -> c_int {
    // SAFETY: the header requires the Fortran handle of a communicator.
    let started = unsafe { lifecycle::init_fortran_comm(handle) };
    status::or_raise("symmap_init_comm", started.map(|_| ()))
}

#[inline(always)]
pub fn symmap_finalize() -> c_int {
    status::or_raise("symmap_finalize", lifecycle::finalize())
}

#[inline(always)]
pub fn symmap_my_pe() -> c_int {
    status::value_or_record(PROCESS.running().map(|job| job.my_pe().0 as c_int))
}

#[inline(always)]
pub fn symmap_n_pes() -> c_int {
    status::value_or_record(PROCESS.running().map(|job| job.n_pes() as c_int))
}

#[inline(always)]
pub fn symmap_node_pe() -> c_int {
    status::value_or_record(PROCESS.running().map(|job| job.world.members.node_pe() as c_int))
}

// The calls on scopes raise their errors: a scope decides whether later maps are collective, so an ignored failure
// would hang a peer.

#[inline(always)]
pub fn symmap_scope_begin(which: c_int) -> c_int {
    status::or_raise("symmap_scope_begin", constants::scope(which).and_then(scope::begin))
}

#[inline(always)]
pub fn symmap_scope_end() -> c_int {
    status::or_raise("symmap_scope_end", scope::end())
}

#[inline(always)]
pub fn symmap_set_default_scope(which: c_int) -> c_int {
    status::or_raise("symmap_set_default_scope", constants::scope(which).map(scope::set_default))
}

/// The private entry point of `symmap doctor`. It examines the job, writes the findings to the file descriptor
/// `output`, and closes it. After a clean finalize, it exits. Collective.
#[inline(always)]
pub unsafe fn __symmap_doctor_1(output: c_int) {
    // SAFETY: the command passes a descriptor that it no longer uses.
    let mut output = unsafe { File::from_raw_fd(output) };
    if doctor::examine(&mut output) {
        // The descriptor stays open until the process ends, so that the command's time limit covers the exit too.
        // OSHMPI's MPI ends only in an exit handler. Without that, MPICH's launcher kills the commands before PE 0 has printed.
        std::process::exit(0);
    }
}
