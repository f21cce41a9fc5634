//! The data of a collective call, where the CPU reaches it. What is on a GPU comes and goes by one copy.

use super::Region;
use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::device::{self, Engine, Location, Scratch};
use crate::transport::wait::Waiter;

/// Host memory, of which a page costs nothing until it is used.
pub fn host_buffer(bytes: usize) -> Result<Box<[u8]>> {
    bytemuck::try_zeroed_slice_box(bytes).map_err(|()| {
        Error::OutOfMemory(format!(
            "there is no host memory for a buffer of {}. Send less at once.",
            Size(bytes as u64)
        ))
    })
}

/// A region as the CPU reaches it: itself, or a copy of it.
pub struct OnHost {
    pub address: usize,
    original: Option<Box<GpuOriginal>>,
}

struct GpuOriginal {
    engine: &'static Engine,
    address: usize,
    bytes: usize,
    _copy: Scratch,
}

impl GpuOriginal {
    /// # Safety
    /// One side is the original, and the other its copy.
    unsafe fn copy(&self, waiter: &Waiter, to: usize, from: usize) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.engine.stream.copy(to, from, self.bytes) }.and(waiter.for_stream(&self.engine.stream))
    }
}

impl OnHost {
    /// For a region that is to be overwritten, so that a copy need not have its data.
    ///
    /// # Safety
    /// `region` was checked for `bytes`.
    #[inline]
    pub unsafe fn blank(region: Region, bytes: usize) -> Result<Self> {
        if !region.is_on_gpu() || bytes == 0 {
            return Ok(Self { address: region.address(), original: None });
        }
        let ordinal = device::ordinal_of(region.address())?;
        let (engine, _copy) = (Engine::of(ordinal)?, Scratch::new(ordinal, Location::Pinned, bytes)?);
        Ok(Self {
            address: _copy.address,
            original: Some(GpuOriginal { engine, address: region.address(), bytes, _copy }.into()),
        })
    }

    /// # Safety
    /// As for [`blank`](Self::blank).
    #[inline]
    pub unsafe fn new(waiter: &Waiter, region: Region, bytes: usize) -> Result<Self> {
        // SAFETY: as the caller promises.
        let this = unsafe { Self::blank(region, bytes) }?;
        if let Some(original) = &this.original {
            // SAFETY: these are the two sides.
            unsafe { original.copy(waiter, this.address, original.address) }?;
        }
        Ok(this)
    }

    #[inline]
    pub fn write_back(self, waiter: &Waiter) -> Result<()> {
        // SAFETY: these are the two sides.
        self.original.map_or(Ok(()), |original| unsafe { original.copy(waiter, original.address, self.address) })
    }
}
