//! A queue of work on a GPU.

use std::ffi::c_void;

use super::backend::StreamHandle;
use super::gpu::Gpu;
use crate::base::error::Result;
use crate::base::strided::StridedCopy;

/// A stream of symmap's own, which lasts as long as the process.
///
/// It waits for none of the program's streams and has the highest priority, so that a neighbour's halo doesn't queue
/// behind the program's long kernel.
pub struct Stream {
    pub gpu: Gpu,
    pub(super) handle: StreamHandle,
}

impl Stream {
    /// Makes a stream on the GPU `ordinal`.
    pub fn on(ordinal: u32) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        // SAFETY: the context is current.
        let handle = gpu.with_context(|| unsafe { gpu.backend.create_stream() })?;
        Ok(Self { gpu, handle })
    }

    /// The driver's handle of the stream, for a library that queues work on it.
    pub fn as_raw(&self) -> *mut c_void {
        self.handle.0 as *mut c_void
    }

    /// Queues a copy. Each side may be host or device memory.
    ///
    /// # Safety
    /// The source can be read and the target written, by the CPU or by this GPU, until the stream is idle.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: the context is current, and the caller vouches for the memory.
        self.gpu.with_context(|| unsafe { self.gpu.backend.copy(self.handle, to, from, bytes) })
    }

    /// Queues a copy of rows: as one copy where the driver can, and else one row at a time.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), for each row.
    pub unsafe fn copy_rows(&self, rows: StridedCopy) -> Result<()> {
        // SAFETY: the context is current, and the caller vouches for the memory.
        let copy_at_once = || unsafe { self.gpu.backend.copy_rows(self.handle, rows) };
        if rows.count != 1 && self.gpu.with_context(copy_at_once)? {
            return Ok(());
        }
        for row in 0..rows.count {
            // SAFETY: as the caller promises.
            unsafe { self.copy(rows.to.at(row), rows.from.at(row), rows.bytes) }?;
        }
        Ok(())
    }

    /// Queues a store of `value` to the word at a device `address`. Whoever sees it also sees what the earlier work has written.
    ///
    /// # Safety
    /// This GPU can write the word until the stream is idle.
    pub unsafe fn store(&self, address: usize, value: u32) -> Result<()> {
        // SAFETY: the context is current, and the caller vouches for the word.
        self.gpu.with_context(|| unsafe { self.gpu.backend.store(self.handle, address, value) })
    }

    /// The outcome of all that was queued, or `None` while some of it is still running.
    ///
    /// A PE waits by polling this, since its peers may need it to make progress on the network meanwhile.
    pub fn poll(&self) -> Option<Result<()>> {
        // SAFETY: the context is current.
        match self.gpu.with_context(|| unsafe { self.gpu.backend.is_idle(self.handle) }) {
            Ok(false) => None,
            Ok(true) => Some(Ok(())),
            Err(error) => Some(Err(error)),
        }
    }

    /// Waits in the driver until the stream is idle. It suits a thread that has no network to make progress on.
    pub fn block(&self) -> Result<()> {
        // SAFETY: the context is current.
        self.gpu.with_context(|| unsafe { self.gpu.backend.synchronize(self.handle) })
    }
}
