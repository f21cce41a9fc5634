//! The steps of starting NVSHMEM. Between them, the caller has the PEs agree that all have succeeded.

use std::ffi::c_int;

use shmem_sys::nvshmem::{self as sys, InitAttr, Nvshmem, UniqueId};

use super::probe;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::size::Size;
use crate::device::cuda::driver;
use crate::device::{self, Gpu, GpuName};
use crate::sys::loader;

/// NVSHMEM rounds its heap up to a multiple of this at most, and takes no more than one further such unit for itself.
const GRANULE_BYTES: usize = 512 << 20;

/// With this, NVSHMEM's heap is one plain allocation. Otherwise it comes from the driver's virtual memory management, which has seams
/// and no IPC handles. The program's own MPI fails on such memory, and so does NVSHMEM's transport for Slingshot.
const PLAIN_HEAP: &str = "NVSHMEM_DISABLE_CUDA_VMM";

const REMOTE_TRANSPORT: &str = "NVSHMEM_REMOTE_TRANSPORT";

/// The size of the bounce buffer, which follows the window in NVSHMEM's heap. Over a network, the local side of a transfer
/// must be in that heap too, so other memory is copied through this buffer.
pub const BOUNCE_BYTES: usize = 4 << 20;

/// The loaded library, and what is needed to start it and to take the window from its heap.
pub struct NvshmemLibrary {
    pub(super) library: Nvshmem,
    pub(super) gpu: Gpu,
    /// The size of the window.
    pub(super) bytes: usize,
    /// Whether symmap starts the library. A program may have started it for itself.
    pub(super) is_ours: bool,
}

/// The ways between the PEs that the library is to use.
pub struct TransportOptions {
    pub needs_network: bool,
    pub may_use_peer_access: bool,
}

/// The user's value of one of the library's settings.
fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.is_empty())
}

/// Whether the library, with the user's settings alone, takes its heap on the GPU `ordinal` from virtual memory management.
pub fn would_use_virtual_memory(ordinal: u32) -> Result<bool> {
    use driver::sys::CUdevice_attribute::*;

    device::check_ordinal(ordinal)?;
    let mut would = setting(PLAIN_HEAP).is_none_or(|text| text.starts_with(['0', 'n', 'N', 'f', 'F']));
    for attribute in [
        CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
        CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
    ] {
        // SAFETY: the check has started the driver.
        would &= unsafe { driver::has_attribute(ordinal, attribute) }?;
    }
    Ok(would)
}

/// Whether the node has a Slingshot network card, which the library reaches only through libfabric.
fn has_slingshot() -> bool {
    std::path::Path::new("/sys/class/cxi/cxi0").exists()
}

/// Whether the program has loaded NVSHMEM and started it.
pub fn is_running() -> bool {
    // SAFETY: this is the library's SONAME.
    let library = loader::Object::named(sys::LIBRARY).and_then(|_| unsafe { Nvshmem::load() }.ok());
    library.is_some_and(|library| has_started(&library))
}

fn has_started(library: &Nvshmem) -> bool {
    // SAFETY: the query may be made at any time.
    unsafe { (library.nvshmemx_init_status)() >= sys::STATUS_IS_INITIALIZED }
}

impl NvshmemLibrary {
    /// Loads the driver and the library, for a window of `bytes` on the GPU `ordinal`. `why` is the reason that NVSHMEM is
    /// needed, for the error if it is missing.
    pub fn new(ordinal: u32, bytes: usize, why: &str) -> Result<Self> {
        // With no driver, NVSHMEM's start reports success, and its next call ends the process.
        let gpu = Gpu::get(ordinal)?;
        // SAFETY: this is NVSHMEM's SONAME.
        let library = unsafe { Nvshmem::load() }.map_err(|error| {
            Error::Library(format!(
                "the heap needs NVSHMEM 3, because {why}, and that can't be loaded ({}). Install it (the PyPI package \
                 nvidia-nvshmem-cu12 has it), and put the folder of {} on LD_LIBRARY_PATH.",
                loader::cause(&error),
                sys::LIBRARY
            ))
        })?;
        let starter = Self { is_ours: !has_started(&library), library, gpu, bytes };
        if (!starter.is_ours || setting(PLAIN_HEAP).is_some()) && would_use_virtual_memory(ordinal)? {
            return Err(Error::Setting(format!(
                "NVSHMEM's heap comes from virtual memory management, where MPI can't use a mapped buffer. Set {PLAIN_HEAP}=1. \
                 If the program starts NVSHMEM, also add {}M to NVSHMEM_SYMMETRIC_SIZE.",
                starter.block_bytes().div_ceil(1 << 20)
            )));
        }
        Ok(starter)
    }

    /// Whether NVSHMEM's quiet returns when a put has reached the target's network card, and perhaps not yet its memory.
    /// It does on libfabric, up to NVSHMEM 3.4.5.
    pub(super) fn quiet_is_early(&self) -> bool {
        let [mut major, mut minor, mut patch] = [0; 3];
        // SAFETY: the query may be made at any time, and writes three `int`s.
        unsafe { (self.library.nvshmemx_vendor_get_version_info)(&mut major, &mut minor, &mut patch) };
        let is_libfabric =
            setting(REMOTE_TRANSPORT).map_or_else(has_slingshot, |name| name.eq_ignore_ascii_case("libfabric"));
        is_libfabric && [major, minor, patch] <= [3, 4, 5]
    }

    /// Gives the library the settings that suit symmap, except those that the user has set.
    pub fn choose_settings(
        &self,
        TransportOptions { needs_network, may_use_peer_access }: TransportOptions,
    ) -> Result<()> {
        let on = || Some("1".to_string());
        let transport = if needs_network { has_slingshot().then_some("libfabric") } else { Some("none") };
        let settings = [
            (PLAIN_HEAP, on()),
            ("NVSHMEM_DISABLE_P2P", on().filter(|_| !may_use_peer_access)),
            ("NVSHMEM_LIBFABRIC_PROVIDER", has_slingshot().then(|| "cxi".into())),
            ("NVSHMEM_SYMMETRIC_SIZE", Some(self.block_bytes().to_string())),
            // These two serve only its collectives. Both fail where PEs share a GPU, and take memory elsewhere.
            ("NVSHMEM_DISABLE_NVLS", on()),
            ("NVSHMEM_DISABLE_NCCL", on()),
            // Without these two, a thread spins on a core for a network that nothing uses.
            ("NVSHMEM_DISABLE_LOCAL_ONLY_PROXY", on()),
            (REMOTE_TRANSPORT, transport.map(String::from)),
        ];
        let unset = settings.into_iter().filter(|(name, _)| setting(name).is_none());
        let object = loader::Object::containing(self.library.nvshmemx_init_status as usize);
        object.map_or(Ok(()), |object| loader::tell_settings(&object, unset))
    }

    /// Whether it is for symmap to start the library, because the program has not.
    pub fn is_ours(&self) -> bool {
        self.is_ours
    }

    pub(super) fn is_running(&self) -> bool {
        has_started(&self.library)
    }

    /// The size of the one block that symmap takes from NVSHMEM's heap.
    fn block_bytes(&self) -> usize {
        self.bytes + BOUNCE_BYTES
    }

    /// Checks, before the start, that the GPU has memory for the heaps of the `sharers` PEs that use it. A start that fails on one
    /// PE leaves the others stuck.
    pub fn check_memory(&self, sharers: usize) -> Result<()> {
        let needed = (self.block_bytes().next_multiple_of(GRANULE_BYTES) + GRANULE_BYTES).saturating_mul(sharers);
        let free = self.gpu.free_bytes()?;
        if free >= needed {
            return Ok(());
        }
        Err(Error::OutOfMemory(format!(
            "{} has {} free, but NVSHMEM needs {} there for a heap of {} on each of {sharers} PE(s). \
             Lower SYMMAP_HEAP_SIZE, or give each PE a GPU of its own: see symmap_node_pe().",
            GpuName(self.gpu.ordinal),
            Size(free as u64),
            Size(needed as u64),
            Size(self.bytes as u64)
        )))
    }

    /// Makes the id by which the PEs find each other. One PE calls this.
    pub fn unique_id(&self) -> Result<Vec<u64>> {
        let mut id = UniqueId::default();
        // SAFETY: the structure has its version set.
        let status = self.gpu.with_context(|| Ok(unsafe { (self.library.nvshmemx_get_uniqueid)(&mut id) }))?;
        if status != 0 {
            return Err(Error::Library(format!(
                "nvshmemx_get_uniqueid failed with code {status}. Check that nvshmem_bootstrap_uid.so.3 lies beside \
                 the library, and name a network interface in NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME."
            )));
        }
        Ok(bytemuck::pod_collect_to_vec(&[&id.version.to_ne_bytes()[..], &id.internal].concat()))
    }

    /// Starts the library. Collective. After a failure the other PEs are stuck inside it, so the job must end.
    pub fn start(&self, id: &[u64], my_pe: Pe, n_pes: usize) -> Result<()> {
        let (version, internal) = bytemuck::cast_slice::<_, u8>(id).split_at(size_of::<c_int>());
        // The library keeps a pointer to the id.
        let id = Box::leak(Box::new(UniqueId { version: bytemuck::pod_read_unaligned(version), ..Default::default() }));
        id.internal.copy_from_slice(internal);
        let library = &self.library;
        let mut attributes = InitAttr::default();
        let (code, status) = self.gpu.with_context(|| {
            // SAFETY: the structures have their versions set.
            let mut code = unsafe {
                (library.nvshmemx_set_attr_uniqueid_args)(my_pe.0 as c_int, n_pes as c_int, id, &mut attributes)
            };
            if code == 0 {
                // SAFETY: the context is current, and the attributes are filled in.
                code = unsafe { (library.nvshmemx_hostlib_init_attr)(sys::INIT_WITH_UNIQUEID, &mut attributes) };
            }
            // SAFETY: the query may be made at any time.
            Ok((code, unsafe { (library.nvshmemx_init_status)() }))
        })?;
        // A start that fails after the PEs have connected still returns 0, so the status is checked too. One that fails in
        // its last steps even has a good status, but leaves no table of teams, so that a query about a team crashes.
        // SAFETY: the query only reads that table.
        let query_team = || _ = unsafe { (library.nvshmem_team_n_pes)(sys::TEAM_SHARED) };
        let failure = if code != 0 || status < sys::STATUS_IS_INITIALIZED {
            format!("code {code}, status {status}")
        } else {
            // SAFETY: the query only reads memory.
            if !unsafe { probe::crashes(&query_team) } {
                return Ok(());
            }
            "in its last steps".into()
        };
        Err(Error::Library(format!(
            "NVSHMEM failed to start on {} ({failure}). Set NVSHMEM_DEBUG=INFO to see why. On one node, \
             SYMMAP_GPU_TRANSPORT=driver does without it.",
            GpuName(self.gpu.ordinal)
        )))
    }

    /// Checks that the started library numbers the PEs as the job does.
    pub fn check_numbers(&self, my_pe: Pe, n_pes: usize) -> Result<()> {
        // SAFETY: the library is started, and the context is current.
        let pe = self.gpu.with_context(|| Ok(unsafe { (self.library.nvshmem_my_pe)() }))?;
        // SAFETY: the library is started, and the context is current.
        let count = self.gpu.with_context(|| Ok(unsafe { (self.library.nvshmem_n_pes)() }))?;
        if pe as usize == my_pe.0 && count as usize == n_pes {
            return Ok(());
        }
        Err(Error::Library(format!(
            "NVSHMEM calls this process PE {pe} of {count}, but it is {my_pe} of {n_pes}, so puts would reach the \
             wrong PE. Let symmap start NVSHMEM, or start it on the same processes in the same order."
        )))
    }

    /// Takes the window's memory from the library's heap, and gives its address. Collective.
    pub(super) fn take_block(&self) -> Result<usize> {
        // SAFETY: the library is started, the context is current, and every PE asks for the same.
        let base =
            self.gpu.with_context(|| Ok(unsafe { (self.library.nvshmem_malloc)(self.block_bytes()) } as usize))?;
        if base == 0 {
            return Err(Error::OutOfMemory(format!(
                "NVSHMEM's heap has no room for {}. Lower SYMMAP_HEAP_SIZE, or raise or unset NVSHMEM_SYMMETRIC_SIZE.",
                Size(self.block_bytes() as u64)
            )));
        }
        Ok(base)
    }
}
