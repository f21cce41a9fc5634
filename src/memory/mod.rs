//! Memory kinds, and pinned ranges of host memory. Nothing here needs a job, a launcher or another PE.
//!
//! A `device` is an OpenMP device number where the program has offload devices, and else a GPU's ordinal, which
//! is its number in the driver. `None` is the default device. The driver is loaded at run time. Without it, every kind but
//! [`Kind::Managed`] is host memory.
//!
//! ```standalone_crate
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

mod allocator;
mod block;
pub(crate) mod blocks;
pub(crate) mod custom;
mod kind;
mod lock_policy;
mod page_locks;
mod pinned;
pub(crate) mod pins;
mod processor;
mod unified;

pub use block::{Block, kind_of};
pub use custom::register;
pub use kind::{CustomKind, Kind};
pub use pinned::Pinned;
