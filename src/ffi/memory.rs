//! Entry points that allocate, free and pin blocks of the memory kinds.

use std::ffi::c_int;

use super::pointers::write_optional;
use super::{constants, status};
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::job::PROCESS;
use crate::memory::{self, blocks, pins};
use crate::offload::placement::partition;
use crate::openmp::{AllocateFn, FreeFn};

/// A negative device number stands for the default device.
#[inline(always)]
fn device_or_default(device: c_int) -> Option<u32> {
    device.try_into().ok()
}

#[inline(always)]
pub fn symmap_alloc(bytes: usize, kind: c_int, device: c_int) -> usize {
    let block = constants::kind(kind).and_then(|kind| blocks::allocate(bytes, kind, device_or_default(device)));
    status::address_or_record(block)
}

#[inline(always)]
pub unsafe fn symmap_free(address: usize) -> c_int {
    // SAFETY: the header requires that the block is no longer used.
    status::or_record(unsafe { free_block(address) })
}

/// Frees a block of a memory kind or of the symmetric heap. Null is ignored.
///
/// # Safety
/// If a live block starts at `address`, the caller owns it, and no longer uses it.
#[inline(always)]
pub(super) unsafe fn free_block(address: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    if address == 0 || unsafe { blocks::free(address) }? {
        return Ok(());
    }
    // SAFETY: as the caller promises.
    unsafe { free_symmetric_block(address) }
}

/// Frees a block of the symmetric heap. Null is ignored.
///
/// # Safety
/// As for [`free_block`].
#[inline(never)]
pub(super) unsafe fn free_symmetric_block(address: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    if address == 0 || unsafe { partition::partition_free(DeviceAddress::new(address)) }? {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "can't free {address:#x}: it is already freed, or didn't come from symmap. Free a block once, with the \
         deallocator that goes with it."
    )))
}

#[inline(always)]
pub fn symmap_kind_of(address: usize) -> c_int {
    let symmetric =
        || PROCESS.registry.read().in_window(DeviceAddress::new(address)).map(|_| constants::SYMMETRIC_KIND);
    let kind = blocks::kind_of(address).map(constants::number_of_kind).or_else(symmetric);
    status::value_or_record(kind.ok_or_else(|| {
        Error::Argument(format!("{address:#x} is in no live block of symmap_alloc or of the symmetric heap."))
    }))
}

#[inline(always)]
pub unsafe fn symmap_register_kind(allocate: Option<AllocateFn>, free: Option<FreeFn>) -> c_int {
    status::value_or_record(match allocate.zip(free) {
        // SAFETY: the header requires an allocator and its deallocator.
        Some((allocate, free)) => unsafe { memory::register(allocate, free) }.map(constants::number_of_kind),
        None => Err(Error::Argument("a function is null. Pass both an allocator and a deallocator.".into())),
    })
}

#[inline(always)]
pub unsafe fn symmap_pin(host: usize, bytes: usize, device: c_int, accessible: *mut usize) -> c_int {
    let address = pins::pin(host, bytes, device_or_default(device));
    // SAFETY: the header requires null or a place for the address.
    status::or_record(unsafe { write_optional(accessible, address) })
}

#[inline(always)]
pub fn symmap_unpin(host: usize, device: c_int) -> c_int {
    status::or_record(pins::unpin(host, device_or_default(device)))
}
