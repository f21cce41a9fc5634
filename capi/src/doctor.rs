//! The private entry point of `symmap doctor`.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::FromRawFd;

/// Examines the job, and writes the findings to the open file `output`, which it takes over. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __symmap_doctor_1(output: c_int) {
    // SAFETY: the command passes a descriptor that it no longer uses.
    symmap::ffi::examine(unsafe { File::from_raw_fd(output) });
}
