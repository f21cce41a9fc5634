//! The allocators behind every kind but the unified one, which has a heap of its own.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use super::custom;
use super::kind::{CustomKind, Kind};
use super::processor::{Processor, offload_device};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::device::{self, Gpu, Location};
use crate::sys::pages;
use crate::{offload, openmp};

/// What allocates a block, and so must free it.
#[derive(Clone, Copy)]
pub enum Allocator {
    Malloc,
    /// New pages from the kernel, under `mlock`.
    LockedPages,
    /// The OpenMP runtime's own allocator for a device.
    Offload(DeviceId),
    /// The GPUs' driver, in the context of the GPU `ordinal`.
    Driver {
        ordinal: u32,
        location: Location,
    },
    /// The program's functions, which get `device` as an argument.
    Custom {
        kind: CustomKind,
        device: c_int,
    },
}

impl Allocator {
    /// The allocator of [`Kind::Pinned`] for a `device` argument.
    pub fn pinned(device: Option<u32>) -> Result<Self> {
        Ok(Self::driver(device, Location::Pinned)?.unwrap_or(Self::LockedPages))
    }

    /// The allocator of [`Kind::Device`] for a `device` argument.
    pub fn device(device: Option<u32>) -> Result<Self> {
        if openmp::device_count() > 0 {
            return offload_device(device).map(Self::Offload);
        }
        Self::driver(device, Location::Device)?.ok_or_else(|| {
            Error::Offload(format!(
                "the process has no offload device and no {} GPU. Build the program with -fopenmp and \
                 -fopenmp-targets, or use another kind.",
                device::platform()
            ))
        })
    }

    /// The allocator of [`Kind::Managed`] for a `device` argument.
    pub fn managed(device: Option<u32>) -> Result<Self> {
        Self::driver(device, Location::Managed)?.ok_or_else(|| {
            let platform = device::platform();
            let missing =
                if device::has_backend() { "the process sees no GPU" } else { "this build of symmap has none" };
            Error::Unsupported(format!("managed memory needs {platform}, and {missing}. Use the unified kind instead."))
        })
    }

    /// The allocator of a custom kind. The program's functions get -1 for the default device.
    pub fn custom(kind: CustomKind, device: Option<u32>) -> Result<Self> {
        let too_large = |_| Error::Argument("the device number doesn't fit in an int. Use a smaller one.".into());
        let device = device.map_or(Ok(-1), c_int::try_from).map_err(too_large)?;
        Ok(Self::Custom { kind, device })
    }

    /// The driver's allocator for `location`, if the process has a GPU.
    fn driver(device: Option<u32>, location: Location) -> Result<Option<Self>> {
        let ordinal = Processor::of_argument(device)?.gpu_for_shared_memory();
        Ok(ordinal.map(|ordinal| Self::Driver { ordinal, location }))
    }

    /// The kind of this allocator's blocks.
    pub fn kind(self) -> Kind {
        match self {
            Self::Malloc => Kind::Host,
            Self::LockedPages | Self::Driver { location: Location::Pinned, .. } => Kind::Pinned,
            Self::Offload(_) | Self::Driver { location: Location::Device, .. } => Kind::Device,
            Self::Driver { location: Location::Managed, .. } => Kind::Managed,
            Self::Custom { kind, .. } => Kind::Custom(kind),
        }
    }

    /// Allocates a block of 1 to `isize::MAX` bytes.
    pub fn allocate(self, bytes: usize) -> Result<usize> {
        let address = match self {
            // SAFETY: `malloc` has no precondition.
            Self::Malloc => unsafe { libc::malloc(bytes) as usize },
            Self::LockedPages => allocate_locked_pages(bytes)?,
            Self::Offload(device) => offload::allocate_local(bytes, device)?,
            Self::Driver { ordinal, location } => Gpu::get(ordinal)?.allocate(location, bytes)?,
            // SAFETY: the caller of `register` has promised that this function is an allocator.
            Self::Custom { kind, device } => unsafe { (custom::functions_of(kind).allocate)(bytes, device) as usize },
        };
        if address == 0 {
            return Err(Error::OutOfMemory("its allocator gave NULL. Free some memory, or ask for less.".into()));
        }
        Ok(address)
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` came from this allocator, and is no longer used.
    pub unsafe fn free(self, block: &Range<usize>) -> Result<()> {
        let address = block.start;
        match self {
            // SAFETY: as the caller promises.
            Self::Malloc => unsafe { libc::free(address as *mut c_void) },
            // SAFETY: as the caller promises.
            Self::LockedPages => unsafe { pages::unmap(block) }?,
            // SAFETY: as the caller promises.
            Self::Offload(device) => unsafe { offload::free_local(address, device) },
            // SAFETY: as the caller promises.
            Self::Driver { ordinal, location } => unsafe { Gpu::get(ordinal)?.free(location, address) }?,
            // SAFETY: as the caller promises.
            Self::Custom { kind, device } => unsafe {
                (custom::functions_of(kind).free)(address as *mut c_void, device)
            },
        }
        Ok(())
    }
}

fn allocate_locked_pages(bytes: usize) -> Result<usize> {
    let start = pages::map(bytes, 0)?;
    let range = start..start + bytes;
    if let Err(error) = pages::lock(&range) {
        // SAFETY: the pages are new, and nobody has seen them.
        let _ = unsafe { pages::unmap(&range) };
        return Err(error);
    }
    Ok(start)
}
