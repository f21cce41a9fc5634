//! Raw bindings to the installed OpenSHMEM library (specification 1.4 or later).
//!
//! The build looks for the library in this order, and prints why each way failed:
//!
//! 1. `OPENSHMEM_FLAGS` (its `-I`, `-L` and `-l` flags) or `OSHCC` (its compiler wrapper);
//! 2. `oshcc` on the `PATH`;
//! 3. pkg-config.
//!
//! Functions over `long double` and complex numbers are left out, as Rust can't pass those types.

#[cfg(feature = "openshmem")]
#[allow(non_camel_case_types, non_upper_case_globals, non_snake_case)]
mod openshmem {
    include!(concat!(env!("OUT_DIR"), "/openshmem.rs"));
}

#[cfg(feature = "openshmem")]
pub use openshmem::*;

#[cfg(feature = "nvshmem")]
pub mod nvshmem;
