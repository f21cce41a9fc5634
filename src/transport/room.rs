//! How large a heap can be had. A library that finds out for itself may crash or hang.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procfs_core::process::MMapPath;

use super::sharing::Mappings;
#[cfg(any(feature = "openshmem", feature = "mpi"))]
use crate::base::error::{Error, Result};

/// The size of a heap whose memory is taken at once, where none is set.
pub const FIXED_BYTES: u64 = 1 << 30;

/// The other windows of a heap take less than this.
#[cfg(any(test, feature = "openshmem", feature = "mpi"))]
pub const BESIDE_BYTES: u64 = 24 << 20;

/// What keeps a heap from being larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Setting,
    Memory,
    AddressSpace,
    ProcessLimit,
    Commit,
    SystemV,
    Folder,
    Network,
    Library,
    Nvshmem,
    GpuMemory,
}

impl Bound {
    /// In the order of their discriminants.
    pub const ALL: [Self; 11] = [
        Self::Setting,
        Self::Memory,
        Self::AddressSpace,
        Self::ProcessLimit,
        Self::Commit,
        Self::SystemV,
        Self::Folder,
        Self::Network,
        Self::Library,
        Self::Nvshmem,
        Self::GpuMemory,
    ];

    /// Completes "no size is set, and ...".
    pub fn cause(self) -> &'static str {
        match self {
            Self::Setting => "SYMMAP_HEAP_SIZE is set",
            Self::Memory => "the heap may take the node's memory, as it is used",
            Self::AddressSpace => "each process maps the heaps of its node, and its addresses are limited",
            Self::ProcessLimit => "the process's files or data are limited",
            Self::Commit => "this system doesn't overcommit",
            Self::SystemV => "System V shared memory is limited",
            Self::Folder => "the folder of the library's shared memory is small",
            Self::Network => "the network pins all of it",
            Self::Library => "the library may commit all of it, or was started before symmap could enlarge its heap",
            Self::Nvshmem => "NVSHMEM's memory is taken at once",
            Self::GpuMemory => "the heap may take the GPU's memory, as it is used",
        }
    }

    /// For a heap that is full. An `@` stands for the size that would do.
    pub fn cure(self) -> &'static str {
        match self {
            Self::Setting => "Raise SYMMAP_HEAP_SIZE to at least @.",
            Self::Memory => "That is all of the node's memory, and @ is needed. Map less on each PE.",
            Self::AddressSpace => {
                "Set SYMMAP_HEAP_SIZE to at least @, and allow that for each PE of the node in ulimit -v."
            }
            Self::ProcessLimit => "Raise ulimit -f and ulimit -d, for a heap of at least @.",
            Self::Commit => "This system doesn't overcommit, so set SYMMAP_HEAP_SIZE to at least @.",
            Self::SystemV => {
                "Raise the sysctls kernel.shmmax and kernel.shmall, or set SYMMAP_HEAP_SIZE to at least @."
            }
            Self::Folder => "Enlarge /dev/shm (in a container: --shm-size), to at least @ for each PE of the node.",
            Self::Network => "The network pins the whole heap, so set SYMMAP_HEAP_SIZE to at least @.",
            Self::GpuMemory => "That is all of the GPU's memory, and @ is needed. Map less on each PE.",
            Self::Library | Self::Nvshmem => "Set SYMMAP_HEAP_SIZE to at least @.",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub bytes: u64,
    pub bound: Bound,
}

impl Room {
    pub fn fixed(bound: Bound) -> Self {
        Self { bytes: FIXED_BYTES, bound }
    }

    /// As a word that is the less for the smaller room. Every size is a multiple of 256.
    pub fn to_word(self) -> u64 {
        self.bytes | self.bound as u64
    }

    pub fn from_word(word: u64) -> Self {
        Self { bytes: word & !0xff, bound: Bound::ALL[word as usize & 0xff] }
    }

    /// In whole mebibytes, and at least one.
    pub fn at_most(self, bytes: u64, bound: Bound) -> Self {
        let bytes = (bytes >> 20).max(1) << 20;
        if bytes < self.bytes { Self { bytes, bound } } else { self }
    }
}

/// The number that a file of the kernel's holds.
pub(super) fn kernel_setting(name: &str) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

/// Whether the system refuses memory that it couldn't back, and so also the first touch of a shared page.
pub fn is_commit_strict() -> bool {
    kernel_setting("vm/overcommit_memory") == Some(2)
}

/// The folder in which the library has made the file of `window`, and how many bytes are free there. Often it has none.
pub fn behind(window: &Range<usize>) -> Option<(PathBuf, u64)> {
    let mappings = Mappings::current();
    let map = mappings.holding(window)?;
    let MMapPath::Path(file) = &map.pathname else { return None };
    let folder = file.parent()?;
    // Memory that is in no folder has a name that looks like a path too.
    folder.metadata().ok().filter(|facts| facts.dev() == libc::makedev(map.dev.0 as u32, map.dev.1 as u32))?;
    let (name, mut facts) = (CString::new(folder.as_os_str().as_bytes()).ok()?, MaybeUninit::<libc::statvfs>::zeroed());
    // SAFETY: the call writes one structure, or fails and leaves the zeros.
    let (_, facts) = unsafe { (libc::statvfs(name.as_ptr(), facts.as_mut_ptr()), facts.assume_init()) };
    (facts.f_blocks != 0).then(|| (folder.into(), facts.f_bavail * facts.f_frsize))
}

/// Whether the system would give this process `bytes` of shared memory or, without `is_memory`, of addresses.
#[cfg(any(feature = "openshmem", feature = "mpi"))]
pub(super) fn is_mappable(bytes: u64, is_memory: bool) -> bool {
    let (access, flags) = match is_memory {
        true => (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED),
        false => (libc::PROT_NONE, libc::MAP_PRIVATE),
    };
    // SAFETY: this makes a new mapping, which is never touched.
    let trial = unsafe { libc::mmap(std::ptr::null_mut(), bytes as usize, access, flags | libc::MAP_ANONYMOUS, -1, 0) };
    // SAFETY: this is the mapping that was just made.
    trial != libc::MAP_FAILED && unsafe { libc::munmap(trial, bytes as usize) } == 0
}

/// Checks that the system would give this process `bytes` of shared memory, and room to map `heaps` such regions and
/// `upcoming` more bytes.
#[cfg(any(feature = "openshmem", feature = "mpi"))]
pub fn check_mappable(bytes: u64, heaps: u64, upcoming: u64) -> Result<()> {
    let trials = [(bytes, true), (bytes.saturating_mul(heaps).saturating_add(upcoming), false)];
    let Some((length, _)) = trials.into_iter().find(|&(length, is_memory)| !is_mappable(length, is_memory)) else {
        return Ok(());
    };
    Err(Error::OutOfMemory(format!(
        "the system refuses {} of shared memory for the heap: {}. Lower SYMMAP_HEAP_SIZE or SHMEM_SYMMETRIC_SIZE, or \
         raise the process's limit (ulimit -v).",
        crate::base::size::Size(length),
        std::io::Error::last_os_error()
    )))
}
