//! Gives the CPU access to the data of a collective call. Data on a GPU is copied to the host, and back afterwards.

use super::Region;
use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::device::{self, Engine, Location, Scratch};
use crate::transport::wait::Waiter;

/// Allocates zeroed host memory, of which a page costs nothing until it is used.
pub fn host_buffer(bytes: usize) -> Result<Box<[u8]>> {
    bytemuck::try_zeroed_slice_box(bytes).map_err(|()| {
        Error::OutOfMemory(format!(
            "there is no host memory for a buffer of {}. Send less at once.",
            Size(bytes as u64)
        ))
    })
}

/// A region's bytes at an address that the CPU can access: the region's own, or that of a copy if the region is on a GPU.
pub struct OnHost {
    pub address: usize,
    original: Option<Box<GpuOriginal>>,
}

/// The region on a GPU that an [`OnHost`] is a copy of.
struct GpuOriginal {
    engine: &'static Engine,
    address: usize,
    bytes: usize,
    copy: Scratch,
}

impl GpuOriginal {
    /// # Safety
    /// Of `to` and `from`, one is the original's address, and the other its copy's.
    unsafe fn copy(&self, waiter: &Waiter, to: usize, from: usize) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.engine.stream.copy(to, from, self.bytes) }.and(waiter.for_stream(&self.engine.stream))
    }
}

impl OnHost {
    /// As [`new`](Self::new), but without copying the data, for a region that is to be overwritten.
    ///
    /// # Safety
    /// `region` was checked for `bytes`.
    #[inline(always)]
    pub unsafe fn blank(region: Region, bytes: usize) -> Result<Self> {
        let original =
            if region.is_on_gpu() && bytes > 0 { Some(Self::blank_copy(region.address(), bytes)?) } else { None };
        Ok(Self { address: original.as_ref().map_or(region.address(), |original| original.copy.address), original })
    }

    #[inline(never)]
    fn blank_copy(address: usize, bytes: usize) -> Result<Box<GpuOriginal>> {
        let ordinal = device::ordinal_of(address)?;
        let engine = Engine::of(ordinal)?;
        Ok(Box::new(GpuOriginal { engine, address, bytes, copy: Scratch::new(ordinal, Location::Pinned, bytes)? }))
    }

    /// Makes `bytes` of `region` readable by the CPU.
    ///
    /// # Safety
    /// As for [`blank`](Self::blank).
    #[inline(always)]
    pub unsafe fn new(waiter: &Waiter, region: Region, bytes: usize) -> Result<Self> {
        // SAFETY: as the caller promises.
        let this = unsafe { Self::blank(region, bytes) }?;
        if let Some(original) = &this.original {
            // SAFETY: this goes from the original to its copy.
            unsafe { original.copy(waiter, this.address, original.address) }?;
        }
        Ok(this)
    }

    /// Copies the bytes back to the GPU, if that is where the region is.
    #[inline(always)]
    pub fn write_back(self, waiter: &Waiter) -> Result<()> {
        let Some(original) = self.original else { return Ok(()) };
        // SAFETY: this goes from the copy to its original.
        unsafe { original.copy(waiter, original.address, self.address) }
    }
}
