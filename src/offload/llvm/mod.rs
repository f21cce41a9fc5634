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
pub(super) use library::{install, start_unhooked};
pub use map::{check_unmapped, map, unmap, update};
pub(super) use map::{load_libomptarget, start_plugins};
