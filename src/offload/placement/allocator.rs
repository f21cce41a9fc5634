//! Which allocator serves the OpenMP runtime's allocations on each device.

use std::ops::Range;

use crate::base::ids::DeviceId;
use crate::openmp::{AllocateFn, FreeFn, MAX_DEVICES};
use crate::sys::locks::SpinMutex;

#[derive(Clone, Copy)]
pub enum DeviceAllocator {
    /// The runtime's own, as if there were no hook.
    Runtime,
    /// The heap for symmetric and asymmetric buffers, and the runtime's own allocator for local ones.
    Heap,
    /// The program's functions. They behave as `malloc` and `free` for the device's memory, for as long as their blocks live.
    Program(AllocateFn, FreeFn),
}

impl DeviceAllocator {
    /// Whether it replaces the runtime's own.
    pub fn is_set(self) -> bool {
        !matches!(self, Self::Runtime)
    }
}

static ALLOCATORS: SpinMutex<[DeviceAllocator; MAX_DEVICES]> = SpinMutex::new([DeviceAllocator::Runtime; MAX_DEVICES]);

/// Sets the allocator of `devices`. Live blocks still return to the allocators that made them.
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
