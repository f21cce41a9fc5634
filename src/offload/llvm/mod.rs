//! LLVM's libomptarget, unpatched. docs/hook.md explains the method.

mod abi;
#[cfg(feature = "cuda")]
mod cuda_plugin;
mod entry;
mod host_plugin;
mod library;
mod list;
mod map;
mod nowait;
mod shortcut;

pub use abi::MapType;
pub use entry::register_library;
pub use library::expect_late_libomptarget;
pub(super) use library::install;
pub use map::{check_unmapped, map, open_libomptarget, unmap, update};
