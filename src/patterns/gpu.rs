//! Data in a GPU's memory. The driver brings it to the host and back, with a copy for each contiguous run.

use crate::access::Region;
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::size::Size;

/// Calls `runs` with a function that takes the target, the source and the length of a copy. All are complete on return.
///
/// # Safety
/// Each source can be read and each target written, by the CPU or by a GPU.
#[cfg(feature = "cuda")]
#[cold]
pub unsafe fn copy(heap: &Heap, runs: impl FnOnce(&mut dyn FnMut(usize, usize, usize))) -> Result<()> {
    use crate::ids::Memory;
    use crate::{cuda, openmp};

    // Any context reaches every GPU's memory, but a new one would take room on its GPU.
    let in_use = heap.bound().map(|segment| segment.memory()).into_iter();
    let mut in_use = in_use.chain(openmp::default_device().and_then(openmp::memory_of));
    let ordinal = in_use.find_map(|memory| if let Memory::Cuda(ordinal) = memory { Some(ordinal) } else { None });
    cuda::Gpu::get(ordinal.unwrap_or(0))?.with_context(|| {
        let (stream, mut result) = (std::ptr::null_mut(), Ok(()));
        runs(&mut |to, from, bytes| {
            if result.is_ok() {
                // SAFETY: as the caller promises. The driver tells host from device memory by the address.
                result = unsafe { cuda::call!(cuMemcpyAsync(to as u64, from as u64, bytes, stream)) };
            }
        });
        // SAFETY: the context is current.
        result.and(unsafe { cuda::call!(cuStreamSynchronize(stream)) })
    })
}

#[cfg(not(feature = "cuda"))]
pub unsafe fn copy(_: &Heap, _: impl FnOnce(&mut dyn FnMut(usize, usize, usize))) -> Result<()> {
    unreachable!("no buffer is on a GPU")
}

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
    copy: Option<(Box<[u8]>, usize)>,
}

impl OnHost {
    /// # Safety
    /// `region` was checked for `bytes`.
    #[inline]
    pub unsafe fn new(heap: &Heap, region: Region, bytes: usize) -> Result<Self> {
        if !region.is_on_gpu() || bytes == 0 {
            return Ok(Self { address: region.address(), copy: None });
        }
        let mut buffer = host_buffer(bytes)?;
        let address = buffer.as_mut_ptr() as usize;
        // SAFETY: as the caller promises.
        unsafe { copy(heap, |copy| copy(address, region.address(), bytes)) }?;
        Ok(Self { address, copy: Some((buffer, region.address())) })
    }

    #[inline]
    pub fn write_back(self, heap: &Heap) -> Result<()> {
        // SAFETY: the region was checked for that length.
        let write =
            |(buffer, region): (Box<[u8]>, _)| unsafe { copy(heap, |copy| copy(region, self.address, buffer.len())) };
        self.copy.map_or(Ok(()), write)
    }
}
