//! The library's constructor and destructor. `-z initfirst` runs the constructor before every other, so that the
//! wrappers are in place whatever the link order.
//!
//! They are in this crate so that they never become part of a Rust program.

use std::ffi::{c_char, c_int};

use symmap::ffi;

type Strings = *mut *mut c_char;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Strings, Strings) = construct;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = ffi::on_exit;

unsafe extern "C" fn construct(_: c_int, _: Strings, environment: Strings) {
    // SAFETY: the loader passes the process's environment.
    unsafe { ffi::on_load(environment) }
}

// A weak reference to flang's allocator registry, so that symmap can find it. A linker exports a symbol of the
// executable only if a library refers to it.
std::arch::global_asm!(
    ".weak _ZN7Fortran7runtime17allocatorRegistryE",
    ".pushsection .data.rel.ro.symmap_flang, \"awR\"",
    ".balign 8",
    ".quad _ZN7Fortran7runtime17allocatorRegistryE",
    ".popsection",
);

/// A placeholder that lets OSHMPI load. OSHMPI needs this symbol, which an executable exports only if it was linked
/// with OSHMPI. symmap gives OSHMPI the executable's real address before starting it.
#[cfg(oshmpi)]
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
static __data_start: u8 = 0;
