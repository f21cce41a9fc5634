//! The *hook*: wrappers of the OpenMP runtimes' entry points and allocators, by which mapped buffers get into the heap.
//!
//! `llvm` and `gnu` each wrap one runtime, and nothing else in the crate knows that runtime's interface. They describe each
//! construct to [`placement`], which decides where its buffers go. Any other runtime is `unhooked`, and is only asked.

mod gnu;
mod llvm;
mod memory_routines;
pub mod placement;
mod startup;
mod unhooked;
mod vendors;

pub use llvm::{MapType, check_unmapped, map, unmap, update};
#[cfg(feature = "mpi")]
pub use startup::follow_maps;
#[cfg(feature = "openshmem")]
pub use startup::why_maps_are_local;
pub use startup::{
    allocate_local, attach_heap, check_for_heap, follow_new_runtime, free_local, open_libomptarget, register_library,
    set_allocator, start_early,
};
