//! The library's constructor. `-z initfirst` runs it before every other, even the C library's, so that the
//! wrappers are in place whatever the link order. It can't call `getenv`.

use std::ffi::{c_char, c_int};

use symmap::raw::{loader, offload, report};

use crate::preloaded;

type Strings = *mut *mut c_char;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Strings, Strings) = construct;

unsafe extern "C" fn construct(_: c_int, _: Strings, environment: Strings) {
    // SAFETY: the loader passes the process's environment.
    let handover = unsafe { preloaded::take_handover(environment) };
    if !loader::is_live_copy() {
        return;
    }
    if let Some(handover) = handover.filter(|handover| handover.attaches) {
        preloaded::admit_program(handover);
    }
    offload::start_early();
    #[cfg(all(feature = "openshmem", feature = "cuda"))]
    symmap::raw::heap::on_gpu_window(crate::wrap_rma::install);
    crate::flang::fill_slots();
    let wrapped = crate::wrap_mpi::install();
    #[cfg(feature = "openshmem")]
    let wrapped = wrapped.and_then(|()| crate::wrap_shmem::install());
    if let Err(error) = wrapped {
        report::fatal(&error);
    }
}
