//! The limits that the node and this process's `ulimit`s put on memory, and whether a device pins memory. The heap's default
//! size follows from these.

use std::path::Path;

use procfs_core::process::StatM;
use procfs_core::{FromRead, Meminfo};

use super::calls::page_bytes;

/// One reading of the resource limits. All are in bytes, and `u64::MAX` or a number near it means unlimited.
#[derive(Clone, Copy, Debug)]
pub struct ResourceLimits {
    /// The node's memory and swap, if `/proc` tells them.
    pub node_memory: Option<u64>,
    /// What the system will still commit. It is `None` unless [`is_commit_strict`].
    pub commit_left: Option<u64>,
    /// `ulimit -v`, less what this process has mapped already.
    pub addresses_left: u64,
    /// `ulimit -f`, which also limits a file of shared memory.
    pub file_size: u64,
    /// `ulimit -d`.
    pub data_size: u64,
    /// The size of one System V segment: `kernel.shmmax`. It is 0 on a system that has none.
    pub system_v_segment: u64,
    /// The size of all System V segments together: `kernel.shmall`.
    pub system_v_total: u64,
}

impl ResourceLimits {
    pub fn read() -> Self {
        let page = page_bytes() as u64;
        let memory = Meminfo::from_file("/proc/meminfo").ok();
        let strict_memory = memory.as_ref().filter(|_| is_commit_strict());
        let mapped = StatM::from_file("/proc/self/statm").map_or(0, |pages| pages.size * page);
        Self {
            node_memory: memory.as_ref().map(|memory| memory.mem_total + memory.swap_total),
            commit_left: strict_memory
                .and_then(|memory| Some(memory.commit_limit?.saturating_sub(memory.committed_as))),
            addresses_left: soft_limit(libc::RLIMIT_AS).saturating_sub(mapped),
            file_size: soft_limit(libc::RLIMIT_FSIZE),
            data_size: soft_limit(libc::RLIMIT_DATA),
            system_v_segment: sysctl("kernel/shmmax").unwrap_or(0),
            system_v_total: sysctl("kernel/shmall").unwrap_or(0).saturating_mul(page),
        }
    }
}

/// This process's current limit on `resource`.
pub fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call writes one structure.
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit.rlim_cur
}

fn sysctl(name: &str) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

/// Whether the system refuses memory that it couldn't back. Shared memory is counted page by page, so the first
/// touch of a shared page may then raise `SIGBUS`.
pub fn is_commit_strict() -> bool {
    sysctl("vm/overcommit_memory") == Some(2)
}

/// Whether this node has an RDMA network, which pins the memory that a library registers with it. A heap then takes
/// its whole size at once.
pub fn has_rdma() -> bool {
    ["/dev/infiniband", "/dev/kgni0", "/dev/cxi0"].iter().any(|path| Path::new(path).exists())
}

/// Whether this node has a device that pins registered memory: an RDMA network, or the kernel module knem.
pub fn has_pinning_device() -> bool {
    has_rdma() || Path::new("/dev/knem").exists()
}
