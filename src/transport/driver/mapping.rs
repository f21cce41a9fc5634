//! The CUDA driver's virtual memory management: memory that is mapped at a chosen address, and shared between processes.
//!
//! Except for [`is_supported`], each function here needs the GPU's context to be current.

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::base::error::Result;
use crate::device;
use crate::device::cuda::driver::sys::CUdevice_attribute::*;
use crate::device::cuda::driver::sys::{self, CUmemAllocationHandleType};
use crate::device::cuda::driver::{self, call};

const DESCRIPTOR: CUmemAllocationHandleType = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

fn has_attribute(ordinal: u32, attribute: sys::CUdevice_attribute) -> Result<bool> {
    device::check_ordinal(ordinal)?;
    // SAFETY: the check has started the driver.
    unsafe { driver::has_attribute(ordinal, attribute) }
}

/// Whether the GPU has memory that can be mapped at a chosen address, and passed to another process.
pub fn is_supported(ordinal: u32) -> Result<bool> {
    let has = |attribute| has_attribute(ordinal, attribute);
    Ok(has(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)?
        && has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)?)
}

/// The `CUmemLocation` of a GPU. It isn't built by field, because cudarc's fields depend on the version of CUDA that the
/// program chooses for cudarc.
fn location(ordinal: u32) -> sys::CUmemLocation {
    // SAFETY: it is a type and a number, in every version.
    unsafe { std::mem::transmute([sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32, ordinal]) }
}

/// Describes memory on the GPU `ordinal` that can be passed to another process as a file.
fn properties(ordinal: u32) -> Result<sys::CUmemAllocationProp> {
    // Without this, a GPU-aware MPI could not register the program's buffers with its network.
    let for_rdma = has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)?;
    Ok(sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: DESCRIPTOR,
        location: location(ordinal),
        win32HandleMetaData: std::ptr::null_mut(),
        allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
            compressionType: 0,
            gpuDirectRDMACapable: for_rdma.into(),
            usage: 0,
            reserved: [0; 4],
        },
    })
}

/// The number of bytes that the sizes and the addresses of mappings must be multiples of.
pub fn granule(ordinal: u32) -> Result<usize> {
    let properties = properties(ordinal)?;
    let mut bytes = 0;
    let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    // SAFETY: the driver writes one size.
    unsafe { call!(cuMemGetAllocationGranularity(&mut bytes, &properties, least)) }.map(|()| bytes)
}

/// Reserves addresses, with no memory behind them. They are never given back, so that a stale address can't come to mean other memory.
pub fn reserve(bytes: usize, alignment: usize) -> Result<usize> {
    let mut address = 0;
    // SAFETY: the driver writes one address.
    unsafe { call!(cuMemAddressReserve(&mut address, bytes, alignment, 0, 0)) }.map(|()| address as usize)
}

/// GPU memory, this process's or another's, at an address where one GPU can read and write it. The memory is free once
/// every process has dropped its mapping.
pub struct Mapping {
    handle: sys::CUmemGenericAllocationHandle,
    /// Where the memory is mapped, once it is.
    addresses: Option<Range<u64>>,
}

impl Mapping {
    /// Allocates memory on the GPU `ordinal`, and maps it at `address`.
    ///
    /// # Safety
    /// The addresses are reserved, whole granules, and not mapped.
    pub unsafe fn create(ordinal: u32, address: usize, bytes: usize) -> Result<Self> {
        let properties = properties(ordinal)?;
        let mut handle = 0;
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuMemCreate(&mut handle, bytes, &properties, 0)) }?;
        // SAFETY: as the caller promises.
        unsafe { Self::map(handle, ordinal, address as u64, bytes) }
    }

    /// Maps another process's memory at `address`, for the GPU `ordinal`.
    ///
    /// # Safety
    /// As for [`create`](Self::create). `file` is another process's [export](Self::export) of `bytes`.
    pub unsafe fn import(file: OwnedFd, ordinal: u32, address: usize, bytes: usize) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the driver takes the descriptor in place of a pointer, and writes one handle.
        unsafe { call!(cuMemImportFromShareableHandle(&mut handle, file.as_raw_fd() as usize as *mut _, DESCRIPTOR)) }?;
        // SAFETY: as the caller promises.
        unsafe { Self::map(handle, ordinal, address as u64, bytes) }
    }

    unsafe fn map(handle: sys::CUmemGenericAllocationHandle, ordinal: u32, address: u64, bytes: usize) -> Result<Self> {
        let mut mapping = Self { handle, addresses: None };
        // SAFETY: as the callers promise.
        unsafe { call!(cuMemMap(address, bytes, 0, handle, 0)) }?;
        mapping.addresses = Some(address..address + bytes as u64);
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: location(ordinal), flags };
        // SAFETY: the range is mapped.
        unsafe { call!(cuMemSetAccess(address, bytes, &access, 1)) }.map(|()| mapping)
    }

    /// Makes a file from which another process can [import](Self::import) this memory.
    pub fn export(&self) -> Result<OwnedFd> {
        let mut descriptor = -1;
        // SAFETY: the handle is live, and the driver writes one descriptor.
        unsafe { call!(cuMemExportToShareableHandle((&raw mut descriptor).cast(), self.handle, DESCRIPTOR, 0)) }?;
        // SAFETY: the descriptor is new.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }
}

/// Failures are ignored: a driver that fails here has ended, or will fail the next call too.
impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(Range { start, end }) = self.addresses {
            // SAFETY: this is the whole mapping, and its owner is done with it.
            let _ = unsafe { call!(cuMemUnmap(start, (end - start) as usize)) };
        }
        // SAFETY: the handle is not used again.
        let _ = unsafe { call!(cuMemRelease(self.handle)) };
    }
}
