//! The kinds of memory that a block can have.

use std::fmt;

/// Where a block's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// The C allocator's memory.
    Host,
    /// Page-locked host memory: from the GPUs' driver, or without a GPU, pages under `mlock`.
    Pinned,
    /// The memory of a GPU or of another offload device. It is local to this PE.
    Device,
    /// The managed memory of the GPUs' driver, which migrates on access. Any stream may use it.
    Managed,
    /// A fast heap in managed memory, or without a GPU, in ordinary pages. Blocks are aligned to 64 bytes.
    Unified,
    /// The memory of a pair of functions given to [`register`](super::register).
    Custom(CustomKind),
}

/// Stands for a pair of functions given to [`register`](super::register).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CustomKind(pub(crate) u16);

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Pinned => "pinned",
            Self::Device => "device",
            Self::Managed => "managed",
            Self::Unified => "unified",
            Self::Custom(_) => "custom",
        })
    }
}
