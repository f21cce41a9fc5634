//! What is the same with and without the `cuda` feature.

/// The kernels of kernels.c.
#[derive(Clone, Copy)]
pub enum Kernel {
    Move,
    Apply,
}

/// The threads of a block.
pub const THREADS: usize = 256;

/// Where a scratch buffer is. Kernels reach both kinds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Location {
    /// Page-locked host memory.
    #[default]
    Pinned,
    Device,
}
