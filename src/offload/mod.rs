//! The hook: wrappers of the OpenMP runtimes' entry points and allocators, which tell placement what each allocation is
//! for. Nothing outside this folder knows either runtime's interface.

mod gnu;
mod llvm;
pub mod placement;
mod routines;
mod startup;
mod vendors;

pub use llvm::{MapType, check_unmapped, map, open_libomptarget, register_library, unmap, update};
pub use startup::{allocate_local, attach_heap, free_local, set_allocator, start_early};
