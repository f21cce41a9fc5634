//! One-sided access to buffers in the heap: puts, gets, signals, atomics, references and peer pointers.
//!
//! `operations` works on ranges that `lookup` has checked, and Rust's buffers call it directly. C and Fortran name buffers by
//! address, and go through `by_address`, which tries `fast_path` first.

pub mod by_address;
mod fast_path;
mod operations;
pub mod reference;
#[cfg(all(feature = "openshmem", feature = "cuda"))]
pub mod shmem_on_gpu;
pub mod typed_atomic;

pub use operations::{
    Cmp, SignalOp, atomic, compare_swap_half, signal, test, transfer, transfer_and_signal, wait_any, wait_until,
};
