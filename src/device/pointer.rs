//! What the driver knows of an address.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::cuda::sys::CUpointer_attribute::*;
use super::cuda::{self, Status, call, check, status_of, sys};
use crate::base::error::Result;
use crate::sys::loader::{self, Object};

/// The GPU that holds a device address.
pub fn ordinal_of(address: usize) -> Result<u32> {
    let (mut ordinal, name) = (0u32, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    cuda::device_count()?;
    // SAFETY: the driver is started, and writes one `int`.
    unsafe { call!(cuPointerGetAttribute((&raw mut ordinal).cast(), name, address as u64)) }.map(|()| ordinal)
}

static HAS_DRIVER: AtomicBool = AtomicBool::new(false);

/// Whether [`find_driver`] has found it.
#[inline(always)]
pub fn has_driver() -> bool {
    HAS_DRIVER.load(Relaxed)
}

/// Whether anything has loaded the driver. This neither loads it nor starts it.
pub fn find_driver() -> bool {
    static SEARCHED_AFTER: AtomicU64 = AtomicU64::new(0);
    if !has_driver() {
        let loads = loader::count_loads();
        // SAFETY: the library is loaded already.
        let is_loaded = || Object::named("libcuda.so").is_some() && unsafe { sys::is_culib_present() };
        if SEARCHED_AFTER.load(Acquire) != loads && is_loaded() {
            HAS_DRIVER.store(true, Relaxed);
        }
        SEARCHED_AFTER.store(loads, Release);
    }
    has_driver()
}

/// The allocation that holds `address`, if that is GPU memory which the CPU can't reach, such as `cudaMalloc` gives.
pub fn device_allocation(address: usize) -> Option<Range<usize>> {
    find_driver().then_some(())?;
    let [memory_type, is_managed, start, bytes] = attributes(address).ok()?;
    (memory_type == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as usize && is_managed == 0).then(|| start..start + bytes)
}

/// The memory type of `address`, whether it is managed, and the start and the size of its allocation. All are 0 for
/// pageable memory, and before the driver is started. It must be loaded.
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
    match unsafe { status_of!(cuPointerGetAttributes(4, names.as_mut_ptr(), places.as_mut_ptr(), address as u64)) }? {
        Status::NOT_INITIALIZED => Ok([0; 4]),
        status => check("cuPointerGetAttributes", status).map(|()| values),
    }
}
