//! One GPU: its context, and the memory that its driver allocates and page-locks.

use std::collections::BTreeMap;
use std::ops::Range;

use super::backend::{Allocation, Backend, ContextHandle, Location};
use super::discovery::{backend_for, driver};
use crate::base::error::Result;
use crate::sys::locks::Mutex;

/// A GPU, with the context that symmap shares with the OpenMP runtimes. The context lasts until the process ends.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub ordinal: u32,
    pub(super) backend: &'static dyn Backend,
    context: ContextHandle,
}

impl Gpu {
    /// The GPU `ordinal`. The first call for it starts the driver and makes the context, if nobody else has.
    pub fn get(ordinal: u32) -> Result<Self> {
        static OPENED: Mutex<BTreeMap<u32, Gpu>> = Mutex::new(BTreeMap::new());
        let mut opened = OPENED.lock();
        if let Some(&gpu) = opened.get(&ordinal) {
            return Ok(gpu);
        }
        let backend = backend_for(ordinal)?;
        // SAFETY: the driver is started.
        let context = unsafe { backend.retain_context(ordinal) }?;
        let gpu = Self { ordinal, backend, context };
        opened.insert(ordinal, gpu);
        Ok(gpu)
    }

    /// The ordinal of the GPU whose context is current on this thread, if any is.
    pub fn current_ordinal() -> Result<Option<u32>> {
        let backend = driver()?.backend;
        // SAFETY: the driver is started.
        unsafe { backend.current_ordinal() }
    }

    /// Runs `body` with this GPU's context current, and then restores the context that the thread had.
    pub fn with_context<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained.
        unsafe { self.backend.push_context(self.context) }?;
        let result = body();
        // SAFETY: this pops what was pushed above.
        let popped = unsafe { self.backend.pop_context() };
        let value = result?;
        popped?;
        Ok(value)
    }

    /// Makes this GPU's context current for good, if the thread has none.
    pub(super) fn set_context_if_none(self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { self.backend.set_context_if_none(self.context) }
    }

    /// How much of the GPU's memory is free.
    pub fn free_bytes(self) -> Result<usize> {
        // SAFETY: the context is current.
        self.with_context(|| unsafe { self.backend.free_bytes() })
    }

    /// Allocates straight from the driver, which is slow. For a short use, take a [`Scratch`](super::Scratch).
    pub fn allocate(self, location: Location, bytes: usize) -> Result<usize> {
        // SAFETY: the context is current.
        self.with_context(|| unsafe { self.backend.allocate(location, bytes) })
    }

    /// Gives a block back to the driver, which may first wait for all work on the GPU.
    ///
    /// # Safety
    /// [`allocate`](Self::allocate) gave `address` for `location`, and the block is no longer used.
    pub unsafe fn free(self, location: Location, address: usize) -> Result<()> {
        // SAFETY: the context is current, and the caller vouches for the block.
        self.with_context(|| unsafe { self.backend.free(location, address) })
    }

    /// Waits until all work that this process has queued on the GPU is done.
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the context is current.
        self.with_context(|| unsafe { self.backend.synchronize_context() })
    }

    /// Page-locks host memory for every GPU. Gives `false`, and does nothing, if a part of it is locked already.
    /// If it `may_be_read_only`, the GPUs may be unable to write it.
    pub fn page_lock(self, range: &Range<usize>, may_be_read_only: bool) -> Result<bool> {
        // SAFETY: the context is current.
        self.with_context(|| unsafe { self.backend.page_lock(range, may_be_read_only) })
    }

    /// Undoes the [`page_lock`](Self::page_lock) of the range at `start`. It is no error if the program has done so.
    pub fn page_unlock(self, start: usize) -> Result<()> {
        // SAFETY: the context is current.
        self.with_context(|| unsafe { self.backend.page_unlock(start) })
    }

    /// The address at which this GPU's kernels access the page-locked memory at `host`.
    pub fn device_address_of(self, host: usize) -> Result<usize> {
        // SAFETY: the context is current.
        self.with_context(|| unsafe { self.backend.device_address_of(host) })
    }

    /// Whether this GPU's kernels can use its memory at `address`, which another context may have allocated.
    pub(super) fn can_use(self, address: usize) -> Result<bool> {
        // SAFETY: the driver is started.
        Ok(unsafe { self.backend.context_of(address) }?.is_none_or(|context| context == self.context))
    }

    /// The allocation of the driver's that holds `address`. Pageable memory has none.
    pub fn allocation_at(self, address: usize) -> Result<Option<Allocation>> {
        // SAFETY: the driver is started.
        self.with_context(|| unsafe { self.backend.allocation_at(address) })
    }
}
