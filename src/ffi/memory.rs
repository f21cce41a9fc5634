//! Memory by address and by number, as C has it: the blocks of the memory kinds and those of the symmetric heap.

use std::ffi::c_int;

use crate::base::error::{Error, Result};
use crate::diag::label::Label;
use crate::directory::{self, Holder};
use crate::heap::{self, Place};
pub use crate::memory::pins::{pin, unpin};
pub use crate::memory::registry::allocate;
use crate::memory::{Kind, custom, registry};
use crate::offload;
use crate::offload::placement::allocator::Allocator;
use crate::offload::placement::route;
use crate::openmp::{AllocateFn, FreeFn};
use crate::sys::loader::Caller;

/// The `SYMMAP_KIND_` constants that stand for no [`Kind`].
const SYMMETRIC: i32 = 6;
const FIRST_CUSTOM: i32 = 64;

pub fn number_of(kind: Kind) -> i32 {
    match kind {
        Kind::Host => 1,
        Kind::Pinned => 2,
        Kind::Device => 3,
        Kind::Managed => 4,
        Kind::Unified => 5,
        Kind::Custom(kind) => FIRST_CUSTOM + i32::from(kind.0),
    }
}

/// The kind to allocate from.
#[inline(always)]
pub fn kind_numbered(number: i32) -> Result<Kind> {
    match number {
        1 => Ok(Kind::Host),
        2 => Ok(Kind::Pinned),
        3 => Ok(Kind::Device),
        4 => Ok(Kind::Managed),
        5 => Ok(Kind::Unified),
        _ => custom_numbered(number),
    }
}

fn custom_numbered(number: i32) -> Result<Kind> {
    let index = usize::try_from(number.saturating_sub(FIRST_CUSTOM)).ok();
    index.and_then(custom::nth).ok_or_else(|| {
        Error::Argument(if number == SYMMETRIC {
            "a symmetric block takes a collective call. Use shmem_partition_malloc or symmap_signal_alloc.".into()
        } else {
            format!("{number} is not a kind. Use a SYMMAP_KIND_ constant, or a result of symmap_register_kind.")
        })
    })
}

/// The number of the kind of the live block that holds `address`.
pub fn kind_of(address: usize) -> Result<i32> {
    let symmetric = || directory::read().in_window(address).map(|_| SYMMETRIC);
    registry::kind_of(address).map(number_of).or_else(symmetric).ok_or_else(|| {
        Error::Argument(format!("{address:#x} is in no live block of symmap_alloc or of the symmetric heap."))
    })
}

/// Frees the block that starts at `address`, unless that is 0.
///
/// # Safety
/// If it is a live block, it is the caller's, and is no longer used.
#[inline(always)]
pub unsafe fn free(address: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    if address == 0 || unsafe { registry::free(address) }? {
        return Ok(());
    }
    // SAFETY: as the caller promises.
    unsafe { partition_free(address) }
}

/// Frees the symmetric block that starts at `address`, unless that is 0.
///
/// # Safety
/// As for [`free`].
#[inline(never)]
pub unsafe fn partition_free(address: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    if address == 0 || unsafe { route::partition_free(address) }? {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "can't free {address:#x}: it is already freed, or didn't come from symmap. Free a block once, with the \
         deallocator that goes with it."
    )))
}

/// `shmem_partition_malloc`, which has its own rule for errors.
pub extern "C" fn partition_malloc(bytes: usize, device: c_int, caller: Caller) -> usize {
    route::partition_malloc(bytes, device, caller.address())
}

fn bytes_of_signals(count: usize) -> Result<usize> {
    count.checked_mul(size_of::<u64>()).ok_or_else(|| Error::Overflow(format!("a count of {count} signals")))
}

/// Collective.
pub fn allocate_signals(count: usize, caller: Caller) -> Result<usize> {
    let bytes = bytes_of_signals(count);
    let place = bytes.clone().map(|_| Place::Signals);
    let label = Label::at_address(caller.address());
    Ok(heap::running()?.allocate_one(place, Holder::Program, bytes.unwrap_or(0), label)?.address)
}

/// Collective.
pub fn allocate_device_signals(count: usize, caller: Caller) -> Result<usize> {
    Ok(heap::running()?.allocate_device_signals(bytes_of_signals(count), Label::at_address(caller.address()))?.address)
}

/// Sets the allocator of a device: with `None`, the runtime's own. `heap` is the addresses of the heap's C functions.
///
/// # Safety
/// The two functions behave as `malloc` and `free` for the device's memory, for as long as their blocks live.
pub unsafe fn set_allocator(device: i64, functions: Option<(AllocateFn, FreeFn)>, heap: [usize; 2]) -> Result<()> {
    let allocator = match functions {
        None => Allocator::Runtime,
        // Its maps would all be local.
        Some((allocate, _))
            if allocate as usize == heap[0] && heap::running().is_err_and(|error| error == Error::Finalized) =>
        {
            return Err(Error::Finalized);
        }
        Some((allocate, free)) if [allocate as usize, free as usize] == heap => Allocator::Heap,
        Some((allocate, free)) => Allocator::Program(allocate, free),
    };
    offload::set_allocator(device, allocator)
}
