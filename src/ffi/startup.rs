//! What `libsymmap.so` does as it is loaded, and at the process's exit.
//!
//! The constructor runs before the C library's own, so nothing that it calls may use `getenv`.

use std::ffi::c_char;

use super::fortran::flang;
use super::interpose;
use crate::compat::gfortran;
use crate::diag::report;
use crate::lifecycle::{self, preloaded};
use crate::offload;
use crate::sys::loader;

/// The body of the library's constructor.
///
/// # Safety
/// `environment` is null, or the process's environment.
#[inline(always)]
pub unsafe fn on_load(environment: *mut *mut c_char) {
    interpose::install_with_gpu_window();
    // SAFETY: as the caller promises.
    let message = unsafe { preloaded::take_message(environment) };
    // A process may hold several copies of symmap, and only one of them is active.
    if !loader::is_live_copy() {
        return;
    }
    if let Some(message) = message.filter(|message| message.attaches) {
        preloaded::admit_program(message);
    }
    // SAFETY: as the caller promises.
    unsafe { offload::start_early(0, 0, environment.cast_const().cast()) };
    flang::fill_slots();
    if let Err(error) = interpose::install().and_then(|()| gfortran::on_stop_with_text(lifecycle::program_stops)) {
        report::fatal(&error);
    }
}

/// The library's destructor.
pub extern "C" fn on_exit() {
    preloaded::warn_if_never_attached();
}
