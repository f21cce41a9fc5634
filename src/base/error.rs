//! The one error type. Each message names the cause and, where there is one, the cure.

use super::ids::Pe;
use super::size::{Size, as_setting};

/// The result of a symmap call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. A call that fails has written nothing and changed nothing. The exception is a quiet, barrier or finalize that
/// reports an error of a kernel's: it has still done its own work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is null, misaligned, or not one of its constants.
    #[error("{0}")]
    Argument(String),

    /// The call came before symmap was started.
    #[error("symmap is not started. Call symmap_init() or shmem_init() first.")]
    NotStarted,

    /// The call came after symmap was finalized.
    #[error("symmap is already finalized, and can't start again. Move the call before the finalize.")]
    Finalized,

    /// The PE number is not one of the job's, or of the team's.
    #[error("PE {pe} doesn't exist: the {whole} has PEs 0 to {}.{hint}", n_pes - 1)]
    #[non_exhaustive]
    NoSuchPe {
        /// The number given.
        pe: i64,
        /// How many PEs the job or the team has.
        n_pes: usize,
        /// Which of the two it is.
        #[doc(hidden)]
        whole: &'static str,
        /// A sentence on who has used the number, if that was not the caller, but a kernel, say.
        #[doc(hidden)]
        hint: &'static str,
    },

    /// The address has no device copy.
    #[error("{0}")]
    NotMapped(String),

    /// The address has a device copy, but not one that peers can reach in this way.
    #[error("{0}")]
    NotSymmetric(String),

    /// The address belongs to a buffer that was freed or unmapped.
    #[error("{0}")]
    Freed(String),

    /// The range goes past the end of its buffer.
    #[error("{bytes} bytes at offset {offset} go past the end of {buffer}, which has {size} bytes on {pe}.{hint}")]
    #[non_exhaustive]
    OutOfBounds {
        /// The buffer's name and source line, as far as they are known.
        buffer: String,
        /// Where the range starts, in bytes from the start of the buffer.
        offset: usize,
        /// The length of the range.
        bytes: usize,
        /// The size of the buffer on `pe`.
        size: usize,
        /// The PE whose copy is too small.
        pe: Pe,
        /// Advice, or nothing.
        hint: &'static str,
    },

    /// A size or an extent doesn't fit in the address space.
    #[error("{0} overflows the address space. Look for a negative count.")]
    Overflow(String),

    /// The heap has no symmetric block of this size. Every PE gets this error.
    #[error(
        "can't allocate {buffer}: {} asked, the largest free block is {} of {}. {}",
        Size(*bytes), Size(*largest_free), Size(*capacity),
        cure.unwrap_or("Raise SYMMAP_HEAP_SIZE to at least @.").replace('@', &as_setting(*needed))
    )]
    #[non_exhaustive]
    HeapFull {
        /// The buffer's name and source line, as far as they are known.
        buffer: String,
        /// The largest size that a PE asked for.
        bytes: u64,
        /// The largest block that could be had.
        largest_free: u64,
        /// The size of the heap.
        capacity: u64,
        /// A heap size with which the request would have fitted.
        needed: u64,
        /// If `SYMMAP_HEAP_SIZE` is not set: what limits the heap, and what to do. An `@` stands for `needed`.
        #[doc(hidden)]
        cure: Option<&'static str>,
    },

    /// The PEs made different collective calls. Every PE gets this error.
    #[error("{0}")]
    Disagreement(String),

    /// A collective step failed on some PE. Every PE gets this error.
    #[error("{0}")]
    Collective(String),

    /// An environment variable has a malformed value.
    #[error("{0}")]
    Setting(String),

    /// The OpenMP runtime is missing, has no such device, or can't be hooked.
    #[error("{0}")]
    Offload(String),

    /// OpenSHMEM, MPI, NVSHMEM or the GPUs' driver failed.
    #[error("{0}")]
    Library(String),

    /// The operation can't be done on this memory, from this thread, or in this build.
    #[error("{0}")]
    Unsupported(String),

    /// Local memory can't be had or can't be locked.
    #[error("{0}")]
    OutOfMemory(String),
}

impl Error {
    /// Whether every PE gets this error from the same call, so that only one PE needs to print it.
    pub(crate) fn is_collective(&self) -> bool {
        matches!(self, Self::HeapFull { .. } | Self::Disagreement(_) | Self::Collective(_))
    }

    /// Prefixes the message with what was being done. Only the kinds of error that are matched below get the prefix.
    #[cold]
    pub(crate) fn while_doing(mut self, doing: std::fmt::Arguments) -> Self {
        if let Self::Argument(text)
        | Self::Collective(text)
        | Self::Disagreement(text)
        | Self::Library(text)
        | Self::Offload(text)
        | Self::OutOfMemory(text)
        | Self::Unsupported(text) = &mut self
        {
            *text = format!("{doing}: {text}");
        }
        self
    }

    /// The `SYMMAP_ERROR_` constant of the C and Fortran interfaces that stands for it.
    pub(crate) fn code(&self) -> i32 {
        match self {
            Error::Argument(_) => -1,
            Error::NotStarted => -2,
            Error::Finalized => -3,
            Error::NoSuchPe { .. } => -4,
            Error::NotMapped(_) => -5,
            Error::NotSymmetric(_) => -6,
            Error::Freed(_) => -7,
            Error::OutOfBounds { .. } => -8,
            Error::Overflow(_) => -9,
            Error::HeapFull { .. } => -10,
            Error::Disagreement(_) => -11,
            Error::Collective(_) => -12,
            Error::Setting(_) => -13,
            Error::Offload(_) => -14,
            Error::Library(_) => -15,
            Error::Unsupported(_) => -16,
            Error::OutOfMemory(_) => -17,
        }
    }
}
