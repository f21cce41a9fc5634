//! The hook in LLVM's stock libomptarget. docs/hook.md explains the method.

mod abi;
#[cfg(feature = "cuda")]
mod cuda_plugin;
mod entry;
mod host_plugin;
mod images;
mod libomp;
mod library;
mod list;
mod map;
mod shortcut;

pub use abi::MapType;
pub(super) use library::install;
pub use library::register_library;
pub use map::{check_unmapped, map, open_libomptarget, unmap, update};
