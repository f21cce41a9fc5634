//! How large a heap can be, and what limits it.
//!
//! symmap works this out before it asks a library for memory, because a library that runs into a limit may crash or hang.
//! A transport only describes how its library holds a heap, as a [`Footprint`]. [`Capacity::available`] does the rest.

use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::sys::pages;
use crate::sys::pages::limits::ResourceLimits;

/// The size of a heap whose memory may all be taken at once, where no size is set.
pub const FIXED_BYTES: u64 = 1 << 30;

/// An upper bound on the size of the windows that accompany a heap: the mailboxes and the control window.
pub const OVERHEAD_BYTES: u64 = 24 << 20;

/// The most addresses that the heaps of a node take in one process: an eighth of what x86-64 has.
const MOST_ADDRESSES: u64 = 16 << 40;

/// The smallest share of a limit that a heap asks for. If even this is too much, the failure names the limit.
const LEAST_BYTES: u64 = 16 << 20;

/// What keeps a heap from being larger. There is one kind for each cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// `SYMMAP_HEAP_SIZE`.
    Setting,
    /// The node's memory and swap.
    NodeMemory,
    /// `ulimit -v`, or the addresses that the machine has.
    AddressSpace,
    /// What a system that doesn't overcommit would still commit.
    Commit,
    /// The largest file or System V segment that the process may make.
    SegmentSize,
    /// The free space in the folder, usually `/dev/shm`, that holds the library's shared memory.
    Folder,
    /// [`FIXED_BYTES`]: the window is on a GPU, or all of it may be pinned or committed at once, or symmap didn't start the library.
    FixedSize,
}

impl Limit {
    /// Every kind, in the order of the discriminants.
    const ALL: [Self; 7] = [
        Self::Setting,
        Self::NodeMemory,
        Self::AddressSpace,
        Self::Commit,
        Self::SegmentSize,
        Self::Folder,
        Self::FixedSize,
    ];

    /// The limit in words, to complete the sentence "no size is set, and ...".
    pub fn cause(self) -> &'static str {
        match self {
            Self::Setting => "SYMMAP_HEAP_SIZE is set",
            Self::NodeMemory => "the heap may take the node's memory, as it is used",
            Self::AddressSpace => "each process maps the heaps of its node, and its addresses are limited",
            Self::Commit => "this system doesn't overcommit",
            Self::SegmentSize => "the process's files, its data or System V shared memory are limited",
            Self::Folder => "the folder of the library's shared memory is small",
            Self::FixedSize => {
                "a GPU, the network or the library may take all of its memory at once, or the library was started \
                 before symmap could enlarge its heap"
            }
        }
    }

    /// The advice for a heap that is full. The `@` stands for the size that would be enough.
    pub fn cure(self) -> &'static str {
        match self {
            Self::Setting => "Raise SYMMAP_HEAP_SIZE to at least @.",
            Self::NodeMemory => "That is all of the node's memory, and @ is needed. Map less on each PE.",
            Self::AddressSpace => {
                "Set SYMMAP_HEAP_SIZE to at least @, and allow that for each PE of the node in ulimit -v."
            }
            Self::Commit => "This system doesn't overcommit, so set SYMMAP_HEAP_SIZE to at least @.",
            Self::SegmentSize => {
                "Raise ulimit -f, and with OpenSHMEM also ulimit -d and the sysctls kernel.shmmax and kernel.shmall, \
                 for a heap of at least @. If they allow that already, set SYMMAP_HEAP_SIZE to it."
            }
            Self::Folder => "Enlarge /dev/shm (in a container: --shm-size), to at least @ for each PE of the node.",
            Self::FixedSize => "Set SYMMAP_HEAP_SIZE to at least @.",
        }
    }
}

/// How a communication library holds the heap, which decides the limits that apply.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub backing: SharedMemoryKind,
    /// Whether all of the heap may be pinned or committed at once. Such a heap is kept to [`FIXED_BYTES`].
    pub is_taken_at_once: bool,
    pub pes_on_node: u64,
    /// How many heaps each process maps: its own, and those of other PEs on its node.
    pub heaps_mapped: u64,
    /// What the library allocates together with each heap.
    pub overhead_bytes: u64,
    /// The addresses that the library has yet to map for other purposes.
    pub upcoming_bytes: u64,
}

/// The kind of shared memory behind a heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedMemoryKind {
    /// An in-memory file for each PE. Even a system that doesn't overcommit counts its pages only as they are used.
    FilePerPe,
    /// One file that holds the heaps of the whole node, as in a shared window of MPI's.
    FilePerNode,
    /// The symmetric heap of OpenSHMEM. Under Open MPI that is a System V segment for each PE.
    SymmetricHeap,
}

/// The size that a heap can have, and the limit that decides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// A multiple of 256.
    pub bytes: u64,
    pub limit: Limit,
}

impl Capacity {
    /// The capacity of a window of fixed size.
    pub const FIXED: Self = Self { bytes: FIXED_BYTES, limit: Limit::FixedSize };

    /// Rounds `bytes` down to whole mebibytes, but not below one.
    pub fn rounded(bytes: u64, limit: Limit) -> Self {
        Self { bytes: (bytes >> 20).max(1) << 20, limit }
    }

    /// Applies a further limit of `bytes`, [rounded](Self::rounded).
    pub fn at_most(self, bytes: u64, limit: Limit) -> Self {
        let other = Self::rounded(bytes, limit);
        if other.bytes < self.bytes { other } else { self }
    }

    /// Packs this into a word that orders by size, so that one reduction finds the least capacity and its limit.
    pub fn to_word(self) -> u64 {
        self.bytes | self.limit as u64
    }

    pub fn from_word(word: u64) -> Self {
        Self { bytes: word & !0xff, limit: Limit::ALL[word as usize & 0xff] }
    }

    /// The capacity that this process can have now, where no size is set.
    pub fn available(footprint: &Footprint) -> Self {
        let mut capacity = Self::within(&ResourceLimits::read(), footprint);
        // Valgrind, and kernels with fewer address bits, have limits that only a trial shows.
        let fits = |bytes| pages::try_addresses((bytes + footprint.overhead_bytes) * footprint.heaps_mapped).is_ok();
        while capacity.bytes > LEAST_BYTES && !fits(capacity.bytes) {
            capacity = capacity.at_most(capacity.bytes / 4, Limit::AddressSpace);
        }
        capacity
    }

    /// The least of the capacities that each of `limits` allows.
    fn within(limits: &ResourceLimits, footprint: &Footprint) -> Self {
        let &Footprint { backing, pes_on_node, heaps_mapped, overhead_bytes, .. } = footprint;
        let less_overhead = |bytes: u64| bytes.saturating_sub(overhead_bytes).max(FIXED_BYTES);

        let mut capacity = match limits.node_memory {
            Some(bytes) if !footprint.is_taken_at_once => Self::rounded(less_overhead(bytes), Limit::NodeMemory),
            _ => Self::FIXED,
        };

        let addresses = limits.addresses_left.saturating_sub(footprint.upcoming_bytes).min(2 * MOST_ADDRESSES);
        capacity = capacity.at_most(heap_share(addresses, heaps_mapped, overhead_bytes), Limit::AddressSpace);

        if let Some(commit_left) = limits.commit_left
            && backing != SharedMemoryKind::FilePerPe
        {
            // The program loses what the heap commits even while that is unused, so the heaps share only half.
            capacity = capacity.at_most(heap_share(commit_left / 2, pes_on_node, overhead_bytes), Limit::Commit);
        }

        let largest_segment = match backing {
            SharedMemoryKind::FilePerPe => limits.file_size.saturating_sub(1 << 20),
            SharedMemoryKind::FilePerNode => (limits.file_size / pes_on_node).saturating_sub(1 << 20),
            // Past these limits the library falls back on slower memory, which still serves for `FIXED_BYTES`.
            SharedMemoryKind::SymmetricHeap => {
                let system_v = limits.system_v_segment.min(limits.system_v_total / 2 / pes_on_node);
                less_overhead(system_v.min(limits.file_size).min(limits.data_size / 2))
            }
        };
        capacity.at_most(largest_segment, Limit::SegmentSize)
    }
}

/// The size of each of `heaps` heaps that share `available` bytes with the program, each with its `overhead`.
///
/// The program keeps half. But a heap gets at least [`FIXED_BYTES`] if that leaves the program as much again.
fn heap_share(available: u64, heaps: u64, overhead: u64) -> u64 {
    let half = (available / heaps).saturating_sub(overhead) / 2;
    let fixed_size_fits = (available.saturating_sub(FIXED_BYTES) / heaps).saturating_sub(overhead) >= FIXED_BYTES;
    half.max(if fixed_size_fits { FIXED_BYTES } else { LEAST_BYTES })
}

/// Checks that this process could have a heap of `bytes`, and map `heaps_mapped` such heaps and `upcoming_bytes` more.
pub fn check_mappable(bytes: u64, heaps_mapped: u64, upcoming_bytes: u64) -> Result<()> {
    let refused = |length: u64, cause: std::io::Error| {
        Error::OutOfMemory(format!(
            "the system refuses {} of shared memory for the heap: {cause}. Lower SYMMAP_HEAP_SIZE or \
             SHMEM_SYMMETRIC_SIZE, or raise the process's limit (ulimit -v).",
            Size(length)
        ))
    };
    pages::try_shared_memory(bytes).map_err(|cause| refused(bytes, cause))?;
    let addresses = bytes.saturating_mul(heaps_mapped).saturating_add(upcoming_bytes);
    pages::try_addresses(addresses).map_err(|cause| refused(addresses, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    const ONLY_MEMORY: ResourceLimits = ResourceLimits {
        node_memory: Some(64 * GIB),
        commit_left: None,
        addresses_left: u64::MAX,
        file_size: u64::MAX,
        data_size: u64::MAX,
        system_v_segment: u64::MAX,
        system_v_total: u64::MAX,
    };

    fn four_pes(backing: SharedMemoryKind) -> Footprint {
        Footprint {
            backing,
            is_taken_at_once: false,
            pes_on_node: 4,
            heaps_mapped: 4,
            overhead_bytes: 0,
            upcoming_bytes: 0,
        }
    }

    #[test]
    fn the_program_keeps_half_of_a_limit_or_a_gibibyte() {
        let mebibytes = |gibibytes: u64| heap_share(gibibytes * GIB, 4, 0) >> 20;
        assert_eq!([0, 2, 4, 5, 8, 64].map(mebibytes), [16, 256, 512, 1024, 1024, 8192]);
    }

    #[test]
    fn the_tightest_limit_that_applies_to_the_backing_decides() {
        let strict = ResourceLimits { commit_left: Some(32 * GIB), ..ONLY_MEMORY };
        let small_files = ResourceLimits { file_size: GIB / 2, ..ONLY_MEMORY };
        let few_addresses = ResourceLimits { addresses_left: 16 * GIB, ..ONLY_MEMORY };
        for (limits, backing, mebibytes, limit) in [
            (ONLY_MEMORY, SharedMemoryKind::SymmetricHeap, 64 << 10, Limit::NodeMemory),
            (few_addresses, SharedMemoryKind::FilePerPe, 2 << 10, Limit::AddressSpace),
            (strict, SharedMemoryKind::FilePerPe, 64 << 10, Limit::NodeMemory),
            (strict, SharedMemoryKind::SymmetricHeap, 2 << 10, Limit::Commit),
            (small_files, SharedMemoryKind::FilePerPe, 511, Limit::SegmentSize),
            (small_files, SharedMemoryKind::FilePerNode, 127, Limit::SegmentSize),
            (small_files, SharedMemoryKind::SymmetricHeap, 1 << 10, Limit::SegmentSize),
        ] {
            assert_eq!(Capacity::within(&limits, &four_pes(backing)), Capacity { bytes: mebibytes << 20, limit });
        }
    }

    #[test]
    fn a_heap_that_is_taken_at_once_has_the_fixed_size() {
        let pinned = Footprint { is_taken_at_once: true, ..four_pes(SharedMemoryKind::FilePerPe) };
        assert_eq!(Capacity::within(&ONLY_MEMORY, &pinned), Capacity::FIXED);
    }

    #[test]
    fn a_capacity_survives_its_packing() {
        for limit in Limit::ALL {
            let capacity = Capacity { bytes: 768, limit };
            assert_eq!(Capacity::from_word(capacity.to_word()), capacity);
        }
    }
}
