//! The driver's kinds of memory, and its page-locking. GPUs go by their CUDA ordinals.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use crate::base::error::{Error, Result};
use crate::device::cuda::{Gpu, Status, call, check, status_of, sys};

/// How many GPUs there are. With no driver there are none, but a driver that fails is an error.
pub fn gpu_count() -> Result<u32> {
    static COUNT: OnceLock<Result<u32>> = OnceLock::new();
    let broken = |error| {
        Error::Library(format!(
            "the CUDA driver doesn't work: {error} Repair it, or take libcuda off the loader's path."
        ))
    };
    COUNT.get_or_init(|| start().map_err(broken)).clone()
}

fn start() -> Result<u32> {
    // SAFETY: the driver's constructors have no precondition.
    if !unsafe { sys::is_culib_present() } {
        return Ok(0);
    }
    // SAFETY: the library is there.
    match unsafe { status_of!(cuInit(0)) }? {
        Status::NO_DEVICE => Ok(0),
        result => check("cuInit", result).and_then(|()| crate::device::cuda::device_count()),
    }
}

/// The GPU whose context is current on this thread, or else the first. There must be one.
pub fn current_gpu() -> Result<u32> {
    let (mut context, mut device) = (std::ptr::null_mut(), 0);
    // SAFETY: the driver is started, and writes one value.
    unsafe { call!(cuCtxGetCurrent(&mut context)) }?;
    if !context.is_null() {
        // SAFETY: as above.
        unsafe { call!(cuCtxGetDevice(&mut device)) }?;
    }
    Ok(device as u32)
}

/// Makes a call in the GPU's context that writes one address.
fn address_from(gpu: u32, function: impl FnOnce(&mut u64) -> Result<()>) -> Result<usize> {
    let mut address = 0;
    Gpu::get(gpu)?.with_context(|| function(&mut address)).map(|()| address as usize)
}

pub fn allocate_device(gpu: u32, bytes: usize) -> Result<usize> {
    // SAFETY: the driver writes one address.
    address_from(gpu, |address| unsafe { call!(cuMemAlloc_v2(address, bytes)) })
}

pub fn allocate_managed(gpu: u32, bytes: usize) -> Result<usize> {
    let flags = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
    // SAFETY: the driver writes one address.
    address_from(gpu, |address| unsafe { call!(cuMemAllocManaged(address, bytes, flags)) })
}

pub fn allocate_pinned(gpu: u32, bytes: usize) -> Result<usize> {
    let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: the driver writes one address.
    address_from(gpu, |address| unsafe { call!(cuMemHostAlloc(std::ptr::from_mut(address).cast(), bytes, flags)) })
}

/// # Safety
/// `address` is a block of [`allocate_device`] or [`allocate_managed`], and is no longer used.
pub unsafe fn free(gpu: u32, address: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    Gpu::get(gpu)?.with_context(|| unsafe { call!(cuMemFree_v2(address as u64)) })
}

/// # Safety
/// `address` is a block of [`allocate_pinned`], and is no longer used.
pub unsafe fn free_pinned(gpu: u32, address: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    Gpu::get(gpu)?.with_context(|| unsafe { call!(cuMemFreeHost(address as *mut c_void)) })
}

/// Page-locks `range` for every GPU. Gives `false` if a part of it is registered already.
pub fn register(gpu: u32, range: &Range<usize>) -> Result<bool> {
    let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the driver checks the range, and leaves its bytes alone.
    let attempt = |flags| unsafe { status_of!(cuMemHostRegister_v2(range.start as *mut c_void, range.len(), flags)) };
    Gpu::get(gpu)?.with_context(|| match attempt(flags)? {
        Status::SUCCESS => Ok(true),
        Status::ALREADY_REGISTERED => Ok(false),
        // Constants are mapped too, and the driver takes their pages only when told that they are read-only.
        Status::INVALID_VALUE | Status::OPERATING_SYSTEM
            if attempt(flags | sys::CU_MEMHOSTREGISTER_READ_ONLY)? == Status::SUCCESS =>
        {
            Ok(true)
        }
        failure => check("cuMemHostRegister_v2", failure).map(|()| false),
    })
}

/// Undoes [`register`], unless someone else has.
pub fn unregister(gpu: u32, start: usize) -> Result<()> {
    // SAFETY: the driver checks the address, and leaves the bytes alone.
    Gpu::get(gpu)?.with_context(|| match unsafe { status_of!(cuMemHostUnregister(start as *mut c_void)) }? {
        Status::NOT_REGISTERED => Ok(()),
        result => check("cuMemHostUnregister", result),
    })
}

/// The address at which the GPU's kernels reach page-locked memory.
pub fn device_pointer(gpu: u32, host: usize) -> Result<usize> {
    // SAFETY: the driver checks `host`, and writes one address.
    address_from(gpu, |address| unsafe { call!(cuMemHostGetDevicePointer_v2(address, host as *mut c_void, 0)) })
}

/// The whole page-locked or managed range that holds `address`, and whether it is managed. Pageable memory has none.
pub fn resident_range(gpu: u32, address: usize) -> Result<Option<(Range<usize>, bool)>> {
    let [memory_type, is_managed, start, bytes] = Gpu::get(gpu)?.with_context(|| crate::device::attributes(address))?;
    if memory_type == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as usize && is_managed == 0 {
        return Err(Error::Argument("it is device memory. Pin host memory only.".into()));
    }
    let range = start..start.saturating_add(bytes);
    Ok((memory_type != 0 && range.contains(&address)).then_some((range, is_managed != 0)))
}
