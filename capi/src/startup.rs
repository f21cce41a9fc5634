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

/// Makes a weak reference to each symbol, so that symmap can find it. A linker exports a symbol of the executable only if a library
/// refers to it.
macro_rules! refer_weakly_to {
    ($($name:literal),+) => {
        std::arch::global_asm!(
            ".pushsection .data.rel.ro.symmap_references, \"awR\"",
            ".balign 8",
            $(concat!(".weak ", $name), concat!(".quad ", $name),)+
            ".popsection",
        );
    };
}

// flang's allocator registry, and the functions that symmap calls in the kernel files and in the Fortran module.
refer_weakly_to!("_ZN7Fortran7runtime17allocatorRegistryE", "symmap_kernels_1", "symmap_show_samples_1");

// The routines of an OpenMP or OpenACC runtime that is linked statically.
refer_weakly_to!("omp_get_num_devices", "omp_get_default_device", "omp_get_initial_device", "omp_get_mapped_ptr");
refer_weakly_to!("omp_target_is_present", "omp_target_alloc", "omp_target_free", "omp_target_memcpy", "acc_deviceptr");

/// A placeholder that lets OSHMPI load. OSHMPI needs this symbol, which an executable exports only if it was linked
/// with OSHMPI. symmap gives OSHMPI the executable's real address before starting it.
#[cfg(oshmpi)]
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
static __data_start: u8 = 0;
