//! The driver's virtual memory management. The GPU's context is current for each of these calls.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::base::error::Result;
use crate::device::cuda::sys::CUdevice_attribute::*;
use crate::device::cuda::sys::{self, CUmemAllocationHandleType};
use crate::device::cuda::{self, call};

const DESCRIPTOR: CUmemAllocationHandleType = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Whether the GPU has memory that can be mapped at a chosen address, and passed to another process.
pub fn is_supported(ordinal: u32) -> Result<bool> {
    let has = |name| cuda::attribute(ordinal, name).map(|value| value != 0);
    Ok(has(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)?
        && has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)?)
}

/// A `CUmemLocation`. cudarc's fields depend on the version of CUDA that the program chooses for it.
fn location(ordinal: u32) -> sys::CUmemLocation {
    // SAFETY: it is a type and a number, in every version.
    unsafe { std::mem::transmute([sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32, ordinal]) }
}

fn properties(ordinal: u32) -> Result<sys::CUmemAllocationProp> {
    // Without this, a GPU-aware MPI could not register the program's buffers with its network.
    let for_rdma = cuda::attribute(ordinal, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)? != 0;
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

/// The sizes and the addresses of mappings are multiples of this.
pub fn granule(ordinal: u32) -> Result<usize> {
    let (properties, mut bytes) = (properties(ordinal)?, 0);
    let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    // SAFETY: the driver writes one size.
    unsafe { call!(cuMemGetAllocationGranularity(&mut bytes, &properties, least)) }.map(|()| bytes)
}

/// Takes addresses, with no memory behind them. They are never given back, so that a stale one can't come to mean other memory.
pub fn reserve(bytes: usize, alignment: usize) -> Result<usize> {
    let mut address = 0;
    // SAFETY: the driver writes one address.
    unsafe { call!(cuMemAddressReserve(&mut address, bytes, alignment, 0, 0)) }.map(|()| address as usize)
}

/// GPU memory, this process's or another's, at an address where one GPU can read and write it. The memory is free once
/// every process has dropped its mapping.
pub struct Mapping {
    handle: sys::CUmemGenericAllocationHandle,
    /// Its address and its size, once it has them.
    place: Option<(u64, usize)>,
}

impl Mapping {
    /// # Safety
    /// The addresses are reserved, whole granules, and not mapped.
    pub unsafe fn create(ordinal: u32, address: usize, bytes: usize) -> Result<Self> {
        let (properties, mut handle) = (properties(ordinal)?, 0);
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuMemCreate(&mut handle, bytes, &properties, 0)) }?;
        // SAFETY: as the caller promises.
        unsafe { Self::map(handle, ordinal, address as u64, bytes) }
    }

    /// # Safety
    /// As for [`create`](Self::create). `file` is another process's [export](Self::export) of so many bytes.
    pub unsafe fn import(file: OwnedFd, ordinal: u32, address: usize, bytes: usize) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the driver takes the descriptor in place of a pointer, and writes one handle.
        unsafe { call!(cuMemImportFromShareableHandle(&mut handle, file.as_raw_fd() as usize as *mut _, DESCRIPTOR)) }?;
        // SAFETY: as the caller promises.
        unsafe { Self::map(handle, ordinal, address as u64, bytes) }
    }

    unsafe fn map(handle: sys::CUmemGenericAllocationHandle, ordinal: u32, address: u64, bytes: usize) -> Result<Self> {
        let mut mapping = Self { handle, place: None };
        // SAFETY: as the callers promise.
        unsafe { call!(cuMemMap(address, bytes, 0, handle, 0)) }?;
        mapping.place = Some((address, bytes));
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: location(ordinal), flags };
        // SAFETY: the range is mapped.
        unsafe { call!(cuMemSetAccess(address, bytes, &access, 1)) }.map(|()| mapping)
    }

    pub fn export(&self) -> Result<OwnedFd> {
        let mut descriptor = -1;
        // SAFETY: the handle is live, and the driver writes one descriptor.
        unsafe { call!(cuMemExportToShareableHandle((&raw mut descriptor).cast(), self.handle, DESCRIPTOR, 0)) }?;
        // SAFETY: the descriptor is new.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }
}

/// A driver that fails here has ended, or will fail the next call too.
impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some((address, bytes)) = self.place {
            // SAFETY: this is the whole mapping, and its owner is done with it.
            let _ = unsafe { call!(cuMemUnmap(address, bytes)) };
        }
        // SAFETY: the handle is not used again.
        let _ = unsafe { call!(cuMemRelease(self.handle)) };
    }
}
