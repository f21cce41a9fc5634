//! What the driver knows of an address.

use std::ffi::c_void;
use std::ops::Range;

use crate::cuda::sys::CUpointer_attribute::*;
use crate::cuda::{self, call, sys};
use crate::error::Result;
use crate::loader::Object;

/// The GPU that holds a device address.
pub fn ordinal_of(address: usize) -> Result<u32> {
    let (mut ordinal, name) = (0u32, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    cuda::device_count()?;
    // SAFETY: the driver is started, and writes one `int`.
    unsafe { call!(cuPointerGetAttribute((&raw mut ordinal).cast(), name, address as u64)) }.map(|()| ordinal)
}

/// The allocation that holds `address`, if that is GPU memory which the CPU can't reach, such as `cudaMalloc` gives. Unless
/// the driver `is_in_use` for sure, a process that hasn't loaded it is left without.
pub fn device_allocation(address: usize, is_in_use: bool) -> Option<Range<usize>> {
    (is_in_use || Object::named("libcuda.so").is_some()).then(cuda::device_count)?.ok()?;
    let [memory_type, is_managed, start, bytes] = attributes(address).ok()?;
    (memory_type == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as usize && is_managed == 0).then(|| start..start + bytes)
}

/// The memory type of `address`, whether it is managed, and the start and the size of its allocation. All are 0 for
/// pageable memory. The driver must have been started.
pub fn attributes(address: usize) -> Result<[usize; 4]> {
    let mut names = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    // The driver writes 4 or 8 bytes of each, or none for an address that it doesn't know.
    let mut values = [0usize; 4];
    let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
    // SAFETY: each of the four names has a place.
    unsafe { call!(cuPointerGetAttributes(4, names.as_mut_ptr(), places.as_mut_ptr(), address as u64)) }
        .map(|()| values)
}
