//! The *hook*: wrappers of the OpenMP runtimes' entry points and allocators, by which mapped buffers get into the heap.
//!
//! `llvm` and `gnu` each wrap one runtime, and nothing else in the crate knows that runtime's interface. They describe each
//! construct to [`placement`], which decides where its buffers go.

mod gnu;
mod llvm;
pub mod placement;
mod routines;
mod startup;
mod vendors;

pub use llvm::{MapType, check_unmapped, map, open_libomptarget, register_library, unmap, update};
#[cfg(feature = "mpi")]
pub use startup::follow_maps;
pub use startup::{allocate_local, attach_heap, free_local, set_allocator, start_early};
