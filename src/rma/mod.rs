//! One-sided access to buffers in the heap: puts, gets, signals, atomics, references and peer pointers.
//!
//! `operations` and `wait` work on ranges that `lookup` has checked, and Rust's buffers call them directly. C and Fortran name buffers by
//! address, and go through `by_address`, which tries `fast_path` first.

pub mod by_address;
mod fast_path;
mod operations;
pub mod reference;
#[cfg(all(feature = "openshmem", feature = "cuda"))]
pub mod shmem_on_gpu;
pub mod typed_atomic;
mod wait;

pub use operations::{SignalOp, atomic, compare_swap_u32, signal, transfer, transfer_and_signal};
pub use wait::{Cmp, test, wait_any, wait_until};
