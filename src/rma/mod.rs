//! One-sided access to buffers in the heap: puts, gets, signals, atomics, references and peer pointers.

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
