//! What `libsymmap.so` does as it is loaded. That is before the C library's constructor, so it can't call `getenv`.

use std::ffi::c_char;

use super::{flang, preloaded, wrap_mpi, wrap_stop};
use crate::diag::report;
use crate::offload;
use crate::sys::loader;

/// # Safety
/// `environment` is null, or the process's environment.
pub unsafe fn start_library(environment: *mut *mut c_char) {
    // SAFETY: as the caller promises.
    let handover = unsafe { preloaded::take_handover(environment) };
    if !loader::is_live_copy() {
        return;
    }
    if let Some(handover) = handover.filter(|handover| handover.attaches) {
        preloaded::admit_program(handover);
    }
    offload::start_early();
    flang::fill_slots();
    let wrapped = wrap_mpi::install().and_then(|()| wrap_stop::install());
    #[cfg(feature = "openshmem")]
    let wrapped = wrapped.and_then(|()| super::wrap_shmem::install());
    if let Err(error) = wrapped {
        report::fatal(&error);
    }
}
