//! The trait that a kind of GPU implements, and the plain data that crosses it.

use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::base::strided::StridedCopy;

/// The driver of one kind of GPU.
///
/// A back end only translates calls. Caching, pooling and switching contexts are done above it, once for all kinds.
///
/// # Safety
/// An implementation does what each method says, since callers pass its addresses and handles to unsafe code.
///
/// Callers keep two rules, which are part of every unsafe method's contract:
/// - The driver is loaded: [`start`](Self::start) has succeeded, or [`is_loaded`](Self::is_loaded) has said yes.
/// - For the methods under "Memory" and "Streams and kernels", the context of the GPU in question is current.
pub unsafe trait Backend: Sync {
    // The driver

    /// The platform's name, which messages put before "device 0".
    fn platform(&self) -> &'static str;

    /// The environment variable that lists the GPUs which a process sees.
    fn visibility_variable(&self) -> &'static str;

    /// Whether something in the process has loaded the driver. This neither loads it nor starts it.
    fn is_loaded(&self) -> bool;

    /// Whether the node's kernel has the driver's module.
    fn is_installed(&self) -> bool;

    /// Loads and starts the driver, and gives the number of GPUs. Ordinals count from 0 up to that number.
    fn start(&self) -> std::result::Result<u32, StartFailure>;

    /// The newest version of the platform that the driver supports, such as "12.4".
    unsafe fn version(&self) -> Result<String>;

    /// The allocation of the driver's that holds `address`. Pageable memory has none. This needs no started driver.
    unsafe fn allocation_at(&self, address: usize) -> Result<Option<Allocation>>;

    /// The GPU that holds the device memory at `address`.
    unsafe fn ordinal_of(&self, address: usize) -> Result<u32>;

    /// The context that the device memory at `address` belongs to. Memory that every context can use has none.
    unsafe fn context_of(&self, address: usize) -> Result<Option<ContextHandle>>;

    /// A number that no other allocation of this process has had, if the device memory at `address` can be [exported](Self::export).
    unsafe fn exportable_id(&self, address: usize) -> Result<Option<u64>>;

    // Facts about a GPU. None of these makes a context, which would take memory on the GPU.

    /// The name of the GPU's model.
    unsafe fn model_name(&self, ordinal: u32) -> Result<String>;

    /// The size of the GPU's memory.
    unsafe fn total_bytes(&self, ordinal: u32) -> Result<usize>;

    /// The GPU's identity across processes.
    unsafe fn uuid(&self, ordinal: u32) -> Result<Uuid>;

    /// Whether kernels on the GPU `ordinal` can do `operation` on the memory of another GPU, `peer`.
    unsafe fn supports_on_peer(&self, ordinal: u32, peer: u32, operation: PeerOperation) -> Result<bool>;

    /// Whether only one process at a time can have a context on the GPU.
    unsafe fn is_exclusive(&self, ordinal: u32) -> Result<bool>;

    // Contexts

    /// The GPU's context that the OpenMP runtimes use too. It stays valid until the process ends.
    unsafe fn retain_context(&self, ordinal: u32) -> Result<ContextHandle>;

    /// Makes `context` current on this thread, until the matching [`pop_context`](Self::pop_context).
    unsafe fn push_context(&self, context: ContextHandle) -> Result<()>;

    /// Restores the context that was current before the last [`push_context`](Self::push_context).
    unsafe fn pop_context(&self) -> Result<()>;

    /// Makes `context` current on this thread for good, unless the thread has a context already.
    unsafe fn set_context_if_none(&self, context: ContextHandle) -> Result<()>;

    /// The GPU whose context is current on this thread, if any is.
    unsafe fn current_ordinal(&self) -> Result<Option<u32>>;

    // Memory

    /// How much of the GPU's memory is free.
    unsafe fn free_bytes(&self) -> Result<usize>;

    /// Allocates at least one byte. A lack of memory is [`Error::OutOfMemory`].
    unsafe fn allocate(&self, location: Location, bytes: usize) -> Result<usize>;

    /// Frees a block that [`allocate`](Self::allocate) gave for `location`, and that is no longer used.
    unsafe fn free(&self, location: Location, address: usize) -> Result<()>;

    /// Page-locks host memory for every GPU. Gives `false`, and does nothing, if a part of it is locked already.
    /// If it `may_be_read_only`, the GPUs may be unable to write it.
    unsafe fn page_lock(&self, range: &Range<usize>, may_be_read_only: bool) -> Result<bool>;

    /// Undoes the [`page_lock`](Self::page_lock) of the range at `start`. It is no error if the program has done so.
    unsafe fn page_unlock(&self, start: usize) -> Result<()>;

    /// The address at which the GPU's kernels access the page-locked memory at `host`.
    unsafe fn device_address_of(&self, host: usize) -> Result<usize>;

    /// The handle by which other processes can import the allocation that starts at `start`.
    unsafe fn export(&self, start: usize) -> Result<IpcHandle>;

    /// Maps another process's allocation, with peer access if that is on another GPU. Gives its address in this process.
    unsafe fn import(&self, handle: IpcHandle) -> Result<usize>;

    /// Undoes the [`import`](Self::import) that gave `address`.
    unsafe fn close_import(&self, address: usize) -> Result<()>;

    // Streams and kernels. The memory that queued work uses must stay valid until its stream is idle.

    /// Makes a stream of the highest priority, which waits for no other stream. It is never destroyed.
    unsafe fn create_stream(&self) -> Result<StreamHandle>;

    /// Queues a copy. Each side may be host or device memory.
    unsafe fn copy(&self, stream: StreamHandle, to: usize, from: usize, bytes: usize) -> Result<()>;

    /// Queues all of `rows` as one copy. Gives `false`, and queues nothing, if the driver can't copy that shape.
    unsafe fn copy_rows(&self, stream: StreamHandle, rows: StridedCopy) -> Result<bool>;

    /// Queues a store of `value` at a device `address`. Every processor sees what the earlier work has written before it sees that.
    unsafe fn store(&self, stream: StreamHandle, address: usize, value: u32) -> Result<()>;

    /// Whether all that was queued has finished. The failure of queued work is an error.
    unsafe fn is_idle(&self, stream: StreamHandle) -> Result<bool>;

    /// Waits until the stream is idle.
    unsafe fn synchronize(&self, stream: StreamHandle) -> Result<()>;

    /// Waits until all streams of the context are idle, the program's too.
    unsafe fn synchronize_context(&self) -> Result<()>;

    /// Loads the back end's build of kernels.c, and gives the kernels in the order of [`Kernel::ALL`].
    unsafe fn load_kernels(&self) -> Result<KernelHandles>;

    /// Queues a kernel on `blocks` blocks of [`THREADS`] threads. The arguments must be as kernels.c demands.
    unsafe fn launch(&self, stream: StreamHandle, kernel: KernelHandle, blocks: u32, arguments: [u64; 5])
    -> Result<()>;
}

/// Why a driver didn't start.
#[derive(Clone)]
pub enum StartFailure {
    /// The machine has no driver or no GPU. That is an error only for a caller that needs a GPU.
    NoGpu(Error),
    /// There is a driver, and it fails.
    Broken(Error),
}

/// A back end's handle of a context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ContextHandle(pub usize);

/// A back end's handle of a stream.
#[derive(Clone, Copy)]
pub struct StreamHandle(pub usize);

/// A back end's handle of a loaded kernel.
#[derive(Clone, Copy)]
pub struct KernelHandle(pub usize);

/// One handle for each of [`Kernel::ALL`].
pub type KernelHandles = [KernelHandle; Kernel::ALL.len()];

/// Names a GPU in every process of a node. Ordinals don't, since each process may see other GPUs.
pub type Uuid = [u64; 2];

/// Names an allocation in every process of a node.
pub type IpcHandle = [u64; 8];

/// What a kernel may want to do to the memory of another GPU.
#[derive(Clone, Copy)]
pub enum PeerOperation {
    LoadsAndStores,
    Atomics,
}

/// The kinds of memory that a driver allocates. Kernels can access all of them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    /// Page-locked host memory. A block that the driver allocated has one address for the CPU and for every GPU.
    #[default]
    Pinned,
    /// A GPU's own memory, which the CPU can't access.
    Device,
    /// Memory that the driver migrates to whichever processor accesses it.
    Managed,
}

/// A range of addresses that the driver has allocated or page-locked as a whole.
pub struct Allocation {
    pub location: Location,
    pub addresses: Range<usize>,
}

/// The kernels of kernels.c.
#[derive(Clone, Copy)]
pub enum Kernel {
    /// Packs or unpacks the pieces of an exchange.
    Move,
    /// Unpacks the pieces of an exchange that overlap.
    Combine,
    /// Combines a list of values into the elements of an array.
    Apply,
    /// Combines two vectors, element by element.
    Reduce,
}

impl Kernel {
    /// Every kernel, at the index that `kernel as usize` gives.
    pub const ALL: [Self; 4] = [Self::Move, Self::Combine, Self::Apply, Self::Reduce];

    /// The kernel's name in kernels.c.
    pub fn symbol(self) -> &'static std::ffi::CStr {
        match self {
            Self::Move => c"symmap_move",
            Self::Combine => c"symmap_combine",
            Self::Apply => c"symmap_apply",
            Self::Reduce => c"symmap_reduce",
        }
    }
}

/// The number of threads in each block of a kernel.
pub const THREADS: usize = 256;
