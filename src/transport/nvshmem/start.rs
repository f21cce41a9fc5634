//! The steps of starting NVSHMEM. Between them, the caller has the PEs agree that all have succeeded.

use std::ffi::c_int;

use shmem_sys::nvshmem::{self as sys, InitAttr, Nvshmem, UniqueId};

use super::probe;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::base::size::Size;
use crate::device::cuda::driver;
use crate::device::{Gpu, GpuName};
use crate::settings::{Environment, value};
use crate::sys::loader;

/// NVSHMEM grows its heap in steps of `NVSHMEM_CUMEM_GRANULARITY`, up to `NVSHMEM_MAX_MEMORY_PER_GPU`.
const DEFAULT_GRANULE: u64 = 512 << 20;
const DEFAULT_LIMIT: u64 = 128 << 30;
/// The driver's own granule, to which NVSHMEM raises a smaller setting.
const LEAST_GRANULE: u64 = 2 << 20;
/// The alignment of the blocks of NVSHMEM's heap.
const BLOCK_ALIGNMENT: u64 = 512;

/// The size of the bounce buffer, which follows the window in NVSHMEM's heap. Over a network, the local side of a transfer
/// must be in that heap too, so other memory is copied through this buffer.
pub const BOUNCE_BYTES: usize = 4 << 20;

/// The loaded library, and what is needed to start it and to take the window from its heap.
pub struct Starter {
    pub(super) library: Nvshmem,
    pub(super) gpu: Gpu,
    /// The size of the window.
    pub(super) bytes: usize,
    /// Whether symmap starts the library. A program may have started it for itself.
    pub(super) is_ours: bool,
    /// The step by which NVSHMEM's heap grows.
    granule: u64,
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

impl Starter {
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
        let environment = Environment::current();
        let granule = environment.parse("NVSHMEM_CUMEM_GRANULARITY", value::size)?.unwrap_or(DEFAULT_GRANULE);
        let granule = granule.max(LEAST_GRANULE);
        let limit = environment.parse("NVSHMEM_MAX_MEMORY_PER_GPU", value::size)?.unwrap_or(DEFAULT_LIMIT);
        let starter = Self { is_ours: !has_started(&library), library, gpu, bytes, granule };
        if starter.growth() + granule >= limit {
            return Err(Error::Setting(format!(
                "a heap of {} doesn't fit in NVSHMEM's limit of {}. Lower SYMMAP_HEAP_SIZE, or raise NVSHMEM_MAX_MEMORY_PER_GPU.",
                Size(bytes as u64),
                Size(limit)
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
            std::env::var("NVSHMEM_REMOTE_TRANSPORT").is_ok_and(|name| name.eq_ignore_ascii_case("libfabric"));
        is_libfabric && [major, minor, patch] <= [3, 4, 5]
    }

    /// Gives the library the settings that suit symmap, except those that the user has set.
    pub fn choose_settings(&self, needs_network: bool) -> Result<()> {
        let on = || Some("1".to_string());
        let settings = [
            // This is the size of NVSHMEM's heap where the GPU has no virtual memory management, and is ignored elsewhere.
            ("NVSHMEM_SYMMETRIC_SIZE", Some(self.block_bytes().to_string())),
            // These two serve only its collectives. Both fail where PEs share a GPU, and take memory elsewhere.
            ("NVSHMEM_DISABLE_NVLS", on()),
            ("NVSHMEM_DISABLE_NCCL", on()),
            // Without these two, a thread spins on a core for a network that nothing uses.
            ("NVSHMEM_DISABLE_LOCAL_ONLY_PROXY", on()),
            ("NVSHMEM_REMOTE_TRANSPORT", (!needs_network).then(|| "none".into())),
        ];
        let unset = settings.into_iter().filter(|(name, _)| std::env::var_os(name).is_none_or(|text| text.is_empty()));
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

    /// Whether the library's heap grows on demand. Otherwise the start takes all of its memory, and an allocation that
    /// doesn't fit gives NULL.
    fn heap_grows(&self) -> Result<bool> {
        use driver::sys::CUdevice_attribute::*;

        let is_on = |text: String| !text.starts_with(['0', 'n', 'N', 'f', 'F']);
        let mut grows = !std::env::var("NVSHMEM_DISABLE_CUDA_VMM").is_ok_and(is_on);
        for attribute in [
            CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
        ] {
            // SAFETY: there is a GPU, so the driver is loaded.
            grows &= unsafe { driver::has_attribute(self.gpu.ordinal, attribute) }?;
        }
        Ok(grows)
    }

    /// The size of the one block that symmap takes from NVSHMEM's heap.
    fn block_bytes(&self) -> usize {
        self.bytes + BOUNCE_BYTES
    }

    /// By how much that block makes NVSHMEM's heap grow.
    fn growth(&self) -> u64 {
        (self.block_bytes() as u64 + BLOCK_ALIGNMENT).next_multiple_of(self.granule)
    }

    /// Checks that the GPU has memory for the windows of the `sharers` PEs that use it. A heap that fails to grow
    /// takes the process down, so it must never be tried. What the library's start takes is known only afterwards,
    /// so this is called before and after.
    pub fn check_memory(&self, sharers: usize) -> Result<()> {
        let is_running = self.is_running();
        if is_running && !self.heap_grows()? {
            return Ok(());
        }
        // One granule is for the library's own buffers.
        let needed = (self.growth() + if is_running { 0 } else { self.granule }) * sharers as u64;
        let free = self.gpu.free_bytes()?;
        if free as u64 >= needed {
            return Ok(());
        }
        Err(Error::OutOfMemory(format!(
            "{} has {} free, but NVSHMEM needs {} there for a heap of {} on each of {sharers} PE(s). \
             Lower SYMMAP_HEAP_SIZE, or give each PE a GPU of its own: see symmap_node_pe().",
            GpuName(self.gpu.ordinal),
            Size(free as u64),
            Size(needed),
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
