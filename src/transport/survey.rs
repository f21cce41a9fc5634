//! What this process and its node would let a heap reserve, where no size is set.

use procfs_core::process::StatM;
use procfs_core::{FromRead, Meminfo};

use super::room::{self, Bound, FIXED_BYTES, Room};
use crate::sys::process::page_bytes;

/// Of the addresses, the heaps of a node take at most this many: an eighth of what x86-64 has.
const MOST_ADDRESSES: u64 = 16 << 40;

/// A heap that seems to get less is tried all the same, so that its refusal names the limit.
const LEAST_BYTES: u64 = 16 << 20;

/// Whether a library may find a network that pins what it registers.
pub fn has_rdma() -> bool {
    ["/dev/infiniband", "/dev/kgni0", "/dev/cxi0"].iter().any(|path| std::path::Path::new(path).exists())
}

/// The same, or the kernel module that does so within a node.
pub fn may_pin() -> bool {
    has_rdma() || std::path::Path::new("/dev/knem").exists()
}

pub fn process_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call writes one structure.
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit.rlim_cur
}

/// The heap's part of `headroom`, of which each byte of it takes `copies`, as does each of the `beside` that come with it.
///
/// The program keeps half. But one that gets by with [`FIXED_BYTES`] and as much to spare has those.
pub fn part_of(headroom: u64, copies: u64, beside: u64) -> u64 {
    let usual = (headroom.saturating_sub(FIXED_BYTES) / copies).saturating_sub(beside).min(FIXED_BYTES);
    ((headroom / copies).saturating_sub(beside) / 2).max(if usual == FIXED_BYTES { usual } else { LEAST_BYTES })
}

/// For a library whose heap the system counts in full, on each of the node's `pes`.
pub fn within_commit(room: Room, pes: u64, beside: u64) -> Room {
    let memory = Meminfo::from_file("/proc/meminfo").ok().filter(|_| room::is_commit_strict());
    let headroom = memory.and_then(|memory| Some(memory.commit_limit?.saturating_sub(memory.committed_as)));
    // What the heap takes is lost to the program even while it is unused.
    headroom.map_or(room, |headroom| room.at_most(part_of(headroom / 2, pes, beside), Bound::Commit))
}

/// The room for a heap that comes with `beside` more bytes, in a process that maps `mappings` of both, and is about
/// to map `upcoming` bytes for other things.
pub fn room(mappings: u64, beside: u64, upcoming: u64) -> Room {
    let Ok(memory) = Meminfo::from_file("/proc/meminfo") else { return Room::fixed(Bound::Library) };
    let mapped = StatM::from_file("/proc/self/statm").map_or(0, |pages| pages.size * page_bytes() as u64);
    let addresses = process_limit(libc::RLIMIT_AS).saturating_sub(mapped + upcoming).min(2 * MOST_ADDRESSES);
    let mut room = Room { bytes: u64::MAX, bound: Bound::Memory }
        .at_most((memory.mem_total + memory.swap_total).saturating_sub(beside).max(FIXED_BYTES), Bound::Memory)
        .at_most(part_of(addresses, mappings, beside), Bound::AddressSpace);
    // Valgrind, and kernels with fewer address bits, have limits of their own.
    while room.bytes > LEAST_BYTES && !room::is_mappable((room.bytes + beside) * mappings, false) {
        room = room.at_most(room.bytes / 4, Bound::AddressSpace);
    }
    room
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_keeps_half_of_a_limit_or_a_gibibyte() {
        let part = |gibibytes: u64| part_of(gibibytes << 30, 4, 0) >> 20;
        assert_eq!([0, 2, 4, 5, 8, 64].map(part), [16, 256, 512, 1024, 1024, 8192]);
    }
}
