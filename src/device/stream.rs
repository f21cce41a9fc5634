//! A stream of symmap's own.

use std::ptr::null_mut;

use super::cuda::{Gpu, Status, call, check, status_of, sys};
use crate::base::error::Result;

/// The largest pitch of the driver's 2D copy.
const LARGEST_PITCH: usize = i32::MAX as usize;

/// The driver takes this for its highest. So a neighbour's halo doesn't queue behind the program's long kernel.
const PRIORITY: i32 = -64;

/// It waits for none of the program's streams, and lasts as long as the process.
pub struct Stream {
    pub gpu: Gpu,
    handle: usize,
}

impl Stream {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let (mut handle, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the context is current, and the driver writes one handle.
        gpu.with_context(|| unsafe { call!(cuStreamCreateWithPriority(&mut handle, flags, PRIORITY)) })?;
        Ok(Self { gpu, handle: handle as usize })
    }

    pub fn on(ordinal: u32) -> Result<Self> {
        Self::new(Gpu::get(ordinal)?)
    }

    pub fn handle(&self) -> sys::CUstream {
        self.handle as sys::CUstream
    }

    /// Queues a copy. The driver tells host from device memory by the address.
    ///
    /// # Safety
    /// The source can be read and the target written, by the CPU or by this GPU, until the stream is idle.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: as the caller promises.
        self.gpu.with_context(|| unsafe { call!(cuMemcpyAsync(to as u64, from as u64, bytes, self.handle())) })
    }

    /// Queues a copy of `count` rows of `bytes`. Each side is an address and a pitch.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), for each row.
    pub unsafe fn copy_rows(&self, to: (usize, usize), from: (usize, usize), bytes: usize, count: usize) -> Result<()> {
        // SAFETY: as the caller promises.
        let copy_row = |row| unsafe { self.copy(to.0 + row * to.1, from.0 + row * from.1, bytes) };
        if count == 1 || to.1.max(from.1) > LARGEST_PITCH {
            return (0..count).try_for_each(copy_row);
        }
        let unified = sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: unified,
            srcHost: std::ptr::null(),
            srcDevice: from.0 as u64,
            srcArray: null_mut(),
            srcPitch: from.1,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: unified,
            dstHost: null_mut(),
            dstDevice: to.0 as u64,
            dstArray: null_mut(),
            dstPitch: to.1,
            WidthInBytes: bytes,
            Height: count,
        };
        // SAFETY: as the caller promises.
        match self.gpu.with_context(|| unsafe { status_of!(cuMemcpy2DAsync_v2(&copy, self.handle())) })? {
            // The driver may refuse a pitch that it didn't choose itself, or rows that lie in two allocations.
            Status::INVALID_VALUE | Status::NOT_SUPPORTED => (0..count).try_for_each(copy_row),
            result => check("cuMemcpy2DAsync_v2", result),
        }
    }

    /// Gives the outcome of all that was queued, once there is one. A PE waits by polling this, since peers may need its
    /// network to make progress meanwhile.
    pub fn poll(&self) -> Option<Result<()>> {
        // SAFETY: the stream is ours.
        match self.gpu.with_context(|| unsafe { status_of!(cuStreamQuery(self.handle())) }) {
            Ok(Status::NOT_READY) => None,
            status => Some(status.and_then(|status| check("cuStreamQuery", status))),
        }
    }

    /// Waits in the driver, for a thread that has no progress to make.
    pub fn block(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        self.gpu.with_context(|| unsafe { call!(cuStreamSynchronize(self.handle())) })
    }
}
