//! The allocator and the deallocator of each kind but the unified one.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use super::device::{self, Device};
use super::kind::{CustomKind, Kind};
use super::{cuda, custom};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::sys::pages;
use crate::{offload, openmp};

/// Who makes a block, and must get it back. The numbers are CUDA ordinals.
#[derive(Clone, Copy)]
pub enum Source {
    Malloc,
    LockedPages,
    CudaPinned(u32),
    Offload(DeviceId),
    CudaDevice(u32),
    CudaManaged(u32),
    Custom(CustomKind, c_int),
}

impl Source {
    pub fn pinned(device: Option<u32>) -> Result<Self> {
        Ok(Device::named(device)?.context().map_or(Self::LockedPages, Self::CudaPinned))
    }

    pub fn device(device: Option<u32>) -> Result<Self> {
        if openmp::device_count() > 0 {
            return device::offload_device(device).map(Self::Offload);
        }
        Device::named(device)?.context().map(Self::CudaDevice).ok_or_else(|| {
            Error::Offload(
                "the process has no offload device and no CUDA GPU. Build the program with -fopenmp and \
                 -fopenmp-targets, or use another kind."
                    .into(),
            )
        })
    }

    pub fn managed(device: Option<u32>) -> Result<Self> {
        Device::named(device)?.context().map(Self::CudaManaged).ok_or_else(|| {
            let missing =
                if cfg!(feature = "cuda") { "the process sees no GPU" } else { "this build of symmap has none" };
            Error::Unsupported(format!("managed memory needs CUDA, and {missing}. Use the unified kind instead."))
        })
    }

    pub fn custom(kind: CustomKind, device: Option<u32>) -> Result<Self> {
        let too_large = |_| Error::Argument("the device number doesn't fit in an int. Use a smaller one.".into());
        Ok(Self::Custom(kind, device.map_or(Ok(-1), c_int::try_from).map_err(too_large)?))
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Malloc => Kind::Host,
            Self::LockedPages | Self::CudaPinned(_) => Kind::Pinned,
            Self::Offload(_) | Self::CudaDevice(_) => Kind::Device,
            Self::CudaManaged(_) => Kind::Managed,
            Self::Custom(kind, _) => Kind::Custom(kind),
        }
    }

    /// Takes a block of 1 to `isize::MAX` bytes.
    pub fn allocate(self, bytes: usize) -> Result<usize> {
        let address = match self {
            // SAFETY: `malloc` has no precondition.
            Self::Malloc => unsafe { libc::malloc(bytes) as usize },
            Self::LockedPages => {
                let start = pages::map(bytes, 0)?;
                let range = start..start + bytes;
                // SAFETY: the pages are new, and nobody has seen them.
                pages::lock(&range).inspect_err(|_| drop(unsafe { pages::unmap(&range) }))?;
                start
            }
            Self::CudaPinned(gpu) => cuda::allocate_pinned(gpu, bytes)?,
            Self::Offload(device) => offload::allocate_local(bytes, device)?,
            Self::CudaDevice(gpu) => cuda::allocate_device(gpu, bytes)?,
            Self::CudaManaged(gpu) => cuda::allocate_managed(gpu, bytes)?,
            // SAFETY: `register` was promised that this is an allocator.
            Self::Custom(kind, device) => unsafe { custom::pair(kind).0(bytes, device) as usize },
        };
        if address == 0 {
            return Err(Error::OutOfMemory("its allocator gave NULL. Free some memory, or ask for less.".into()));
        }
        Ok(address)
    }

    /// # Safety
    /// `block` came from this source, and is no longer used.
    pub unsafe fn free(self, block: &Range<usize>) -> Result<()> {
        let address = block.start;
        match self {
            // SAFETY: as the caller promises.
            Self::Malloc => unsafe { libc::free(address as *mut c_void) },
            // SAFETY: as the caller promises.
            Self::LockedPages => unsafe { pages::unmap(block) }?,
            // SAFETY: as the caller promises.
            Self::CudaPinned(gpu) => unsafe { cuda::free_pinned(gpu, address) }?,
            // SAFETY: as the caller promises.
            Self::Offload(device) => unsafe { offload::free_local(address, device) },
            // SAFETY: as the caller promises.
            Self::CudaDevice(gpu) | Self::CudaManaged(gpu) => unsafe { cuda::free(gpu, address) }?,
            // SAFETY: as the caller promises.
            Self::Custom(kind, device) => unsafe { custom::pair(kind).1(address as *mut c_void, device) },
        }
        Ok(())
    }
}
