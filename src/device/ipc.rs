//! GPU memory that the processes of a node share, by the driver's interprocess communication (IPC).

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::backend::{IpcHandle, Uuid};
use super::discovery::uuid;
use super::gpu::Gpu;
use crate::base::error::Result;
use crate::sys::locks::Mutex;

/// How many allocations' handles are kept, so that a program which sends from the same arrays doesn't ask the driver again.
const KEPT_EXPORTS: usize = 64;

/// Tells this process from the others. Its process ID would not, in a PID namespace. It is never 0.
static THIS_PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()) | 1);

/// An allocation, as its owner describes it to other processes.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct ExportedAllocation {
    handle: IpcHandle,
    gpu: Uuid,
    process: u64,
    /// With `process`, it tells the allocation from all others, also from an earlier one at the same addresses.
    id: u64,
    /// Its addresses in the owner.
    start: usize,
    end: usize,
}

impl ExportedAllocation {
    fn is(&self, other: &Self) -> bool {
        (self.process, self.id) == (other.process, other.id)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.process == other.process && self.start < other.end && other.start < self.end
    }
}

/// An address in GPU memory, in a form that another process of the node can import. All zeros stand for none.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct ExportedMemory {
    allocation: ExportedAllocation,
    offset: usize,
}

impl ExportedMemory {
    pub const WORDS: usize = size_of::<Self>() / size_of::<u64>();
    pub const NONE: Self = Self {
        allocation: ExportedAllocation { handle: [0; 8], gpu: [0; 2], process: 0, id: 0, start: 0, end: 0 },
        offset: 0,
    };

    /// Exports `address`, which is on `gpu`. Memory of some kinds can't be exported, such as that of a stream-ordered pool.
    pub fn of(gpu: Gpu, address: usize) -> Result<Option<Self>> {
        static LATEST: Mutex<VecDeque<ExportedAllocation>> = Mutex::new(VecDeque::new());
        // SAFETY: there is a GPU, so the driver is started.
        let Some(id) = unsafe { gpu.backend.exportable_id(address) }? else { return Ok(None) };
        let in_allocation = |allocation: ExportedAllocation| Self { allocation, offset: address - allocation.start };
        if let Some(&known) = LATEST.lock().iter().find(|allocation| allocation.id == id) {
            return Ok(Some(in_allocation(known)));
        }
        let Some(addresses) = gpu.allocation_at(address)?.map(|allocation| allocation.addresses) else {
            return Ok(None);
        };
        let allocation = ExportedAllocation {
            // SAFETY: the context is current.
            handle: gpu.with_context(|| unsafe { gpu.backend.export(addresses.start) })?,
            gpu: uuid(gpu.ordinal)?,
            process: *THIS_PROCESS,
            id,
            start: addresses.start,
            end: addresses.end,
        };
        let mut latest = LATEST.lock();
        latest.truncate(KEPT_EXPORTS - 1);
        latest.push_front(allocation);
        Ok(Some(in_allocation(allocation)))
    }

    pub fn is_none(&self) -> bool {
        self.allocation.process == 0
    }

    /// Tells its allocation from the owner's others, earlier ones included.
    pub fn allocation_id(&self) -> u64 {
        self.allocation.id
    }

    /// The GPU that it is on.
    pub fn gpu(&self) -> Uuid {
        self.allocation.gpu
    }
}

/// An allocation that is mapped in this process, for one GPU.
struct Mapping {
    gpu: Gpu,
    allocation: ExportedAllocation,
    address: usize,
    users: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the context is current, and nothing uses the mapping. A driver that fails here will fail the next call too.
        let _ = self.gpu.with_context(|| unsafe { self.gpu.backend.close_import(self.address) });
    }
}

static MAPPINGS: Mutex<Vec<Mapping>> = Mutex::new(Vec::new());

/// A use of another process's allocation. As in the caches of UCX and Open MPI, it may outlive the owner's free, and is then not accessed.
/// The driver takes the memory back only once the last use is dropped.
pub struct ImportedMemory {
    ordinal: u32,
    allocation: ExportedAllocation,
    start: usize,
}

impl ImportedMemory {
    /// Maps the allocation of `exported` for `gpu`. Its owner must not have freed it.
    pub fn open(gpu: Gpu, &ExportedMemory { allocation, .. }: &ExportedMemory) -> Result<Self> {
        let mut mappings = MAPPINGS.lock();
        let imported = |start| Self { ordinal: gpu.ordinal, allocation, start };
        if let Some(mapping) =
            mappings.iter_mut().find(|it| it.gpu.ordinal == gpu.ordinal && it.allocation.is(&allocation))
        {
            mapping.users += 1;
            return Ok(imported(mapping.address));
        }
        // The owner has freed what it had at these addresses before, and the driver refuses to map both.
        mappings.retain(|it| it.allocation.is(&allocation) || !it.allocation.overlaps(&allocation));
        // SAFETY: the context is current.
        let address = gpu.with_context(|| unsafe { gpu.backend.import(allocation.handle) })?;
        mappings.push(Mapping { gpu, allocation, address, users: 1 });
        Ok(imported(address))
    }

    /// Where `exported`, which lies in this allocation, is in this process.
    pub fn address_of(&self, exported: &ExportedMemory) -> usize {
        self.start + exported.offset
    }
}

impl Drop for ImportedMemory {
    fn drop(&mut self) {
        let mut mappings = MAPPINGS.lock();
        for mapping in
            mappings.iter_mut().filter(|it| it.gpu.ordinal == self.ordinal && it.allocation.is(&self.allocation))
        {
            mapping.users -= 1;
        }
        // The drop of a mapping closes it.
        mappings.retain(|mapping| mapping.users > 0);
    }
}
