//! The hook: it routes an OpenMP runtime's device allocations to a registered allocator, and knows which
//! construct and which list item each one is for. It knows nothing of OpenSHMEM.

mod allocator;
mod construct;
mod device;
mod gnu;
mod label;
mod llvm;
pub mod mappings;
mod plan;
mod request;
pub mod scope;
mod settle;
mod startup;
pub mod tasks;

pub use allocator::{
    AllocateFn, FreeFn, allocate_local, free_local, free_own, has_allocator, holds, is_freeing_own, reset_allocator,
    set_allocator,
};
pub use device::{MAX_DEVICES, check_device, default_device, device_count, memory_of, runtime_name};
pub use label::Label;
pub use llvm::{
    MapType, check_unmapped, expect_late_libomptarget, map, open_libomptarget, register_library, unmap, update,
};
pub use mappings::Placement;
pub use request::{Following, Layout, Request, with_request};
pub use startup::{attach_to_all_devices, start_early};
