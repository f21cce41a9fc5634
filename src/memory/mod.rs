//! Memory kinds, and pinned ranges of host memory. Nothing here needs a job, a launcher or another PE.
//!
//! A `device` is an OpenMP device number where the program has offload devices, and else a CUDA ordinal. `None` is
//! the default device. CUDA is loaded at run time; without it, every kind but [`Kind::Managed`] is host memory.
//!
//! ```
//! use symmap::memory::{Block, Kind, Pinned, kind_of};
//!
//! let block = Block::new(4096, Kind::Unified, None)?;
//! assert_eq!(kind_of(block.as_ptr().wrapping_add(100)), Some(Kind::Unified));
//!
//! let values = vec![1.0f64; 512];
//! let whole = Pinned::new(&values, None)?;
//! let part = Pinned::new(&values[8..16], None)?;
//! assert_eq!(part.accessible(), whole.accessible().wrapping_add(8));
//! # Ok::<(), symmap::Error>(())
//! ```

mod block;
pub(crate) mod custom;
mod device;
mod hsa;
mod kind;
mod lock_policy;
#[cfg(not(feature = "cuda"))]
mod no_cuda;
mod page_locks;
mod pages;
mod pinned;
pub(crate) mod pins;
pub(crate) mod registry;
mod source;
mod unified;

pub use block::{Block, kind_of};
pub use custom::register;
pub use kind::{CustomKind, Kind};
#[cfg(not(feature = "cuda"))]
use no_cuda as cuda;
pub use pinned::Pinned;

#[cfg(feature = "cuda")]
use crate::cuda::memory as cuda;
use crate::error::Error;

/// Puts what was being done before the cause of `error`.
#[cold]
fn while_doing(doing: std::fmt::Arguments, mut error: Error) -> Error {
    if let Error::Argument(text)
    | Error::Library(text)
    | Error::Offload(text)
    | Error::OutOfMemory(text)
    | Error::Unsupported(text) = &mut error
    {
        *text = format!("{doing}: {text}");
    }
    error
}
