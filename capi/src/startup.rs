//! The library's constructor and destructor. `-z initfirst` runs the constructor before every other, so that the
//! wrappers are in place whatever the link order.

use std::ffi::{c_char, c_int};

use symmap::ffi;

type Strings = *mut *mut c_char;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Strings, Strings) = construct;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = ffi::warn_if_never_attached;

unsafe extern "C" fn construct(_: c_int, _: Strings, environment: Strings) {
    #[cfg(all(feature = "openshmem", feature = "cuda"))]
    ffi::gpu_calls::on_gpu_window(|window| ffi::gpu_calls::install(window, &crate::wrap_rma::hooks()));
    // SAFETY: the loader passes the process's environment.
    unsafe { ffi::start_library(environment) }
}

// flang's allocator registry. A linker exports a symbol of the executable only where a library refers to it.
std::arch::global_asm!(
    ".weak _ZN7Fortran7runtime17allocatorRegistryE",
    ".pushsection .data.rel.ro.symmap_flang, \"awR\"",
    ".balign 8",
    ".quad _ZN7Fortran7runtime17allocatorRegistryE",
    ".popsection",
);

/// OSHMPI doesn't load without this symbol, which only an executable that was linked with it exports. The library is
/// given the executable's address before it starts.
#[cfg(oshmpi)]
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
static __data_start: u8 = 0;
