//! Which allocator each device has.

use std::ops::Range;

use crate::base::ids::DeviceId;
use crate::openmp::{AllocateFn, FreeFn, MAX_DEVICES};
use crate::sys::locks::SpinMutex;

#[derive(Clone, Copy)]
pub enum DeviceAllocator {
    /// The runtime's own.
    Runtime,
    /// The heap for what is symmetric or asymmetric, and the runtime's own for the rest.
    Heap,
    /// They behave as `malloc` and `free` for the device's memory, for as long as their blocks live.
    Program(AllocateFn, FreeFn),
}

impl DeviceAllocator {
    pub fn is_set(self) -> bool {
        !matches!(self, Self::Runtime)
    }
}

static ALLOCATORS: SpinMutex<[DeviceAllocator; MAX_DEVICES]> = SpinMutex::new([DeviceAllocator::Runtime; MAX_DEVICES]);

/// Live blocks still return to the allocators that made them.
pub fn set(devices: Range<usize>, allocator: DeviceAllocator) {
    ALLOCATORS.lock()[devices].fill(allocator);
}

#[inline]
pub fn of(device: DeviceId) -> DeviceAllocator {
    ALLOCATORS.lock()[device.0 as usize]
}

pub fn is_any_set() -> bool {
    ALLOCATORS.lock().iter().any(|allocator| allocator.is_set())
}
