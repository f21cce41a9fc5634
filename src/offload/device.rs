//! The OpenMP runtime in this process, and its devices.

use std::sync::OnceLock;

use crate::error::{Error, Result};
use crate::ids::{DeviceId, Memory};
use crate::report;

/// Devices from this number on are left alone.
pub const MAX_DEVICES: usize = 128;

/// What the hook needs of an OpenMP runtime.
pub(super) trait Runtime: Sync {
    /// The library's path.
    fn name(&self) -> String;
    fn device_count(&self) -> u32;
    /// Why it has no device, where it knows better than the general advice.
    fn why_no_device(&self) -> Option<Error> {
        None
    }
    fn default_device(&self) -> i64;
    /// `omp_get_level()`.
    fn parallel_level(&self) -> i32;
    /// The device copy of a host address. This takes the runtime's lock, so an allocator can't call it.
    fn device_address(&self, host: usize, device: DeviceId) -> Option<usize>;
    /// Whether kernels use the host's own copy of `host`, as under `requires unified_shared_memory`.
    fn shares_host_memory(&self, host: usize, device: DeviceId) -> bool;
    /// Hooks the device, and proves that its allocations and frees arrive.
    fn probe(&self, device: DeviceId) -> Result<Memory>;
    /// `omp_target_alloc`, without entering a construct. 0 is failure.
    fn target_alloc(&self, bytes: usize, device: DeviceId) -> usize;
    /// `omp_target_free`.
    ///
    /// # Safety
    /// `address` is a live block of `target_alloc` on `device`.
    unsafe fn target_free(&self, address: usize, device: DeviceId);
    /// What the runtime would have called without the hook. Only an allocator may call it. 0 is failure.
    fn own_allocate(&self, bytes: usize, device: DeviceId) -> usize;
    /// # Safety
    /// `address` is a live block of `own_allocate` on `device`.
    unsafe fn own_free(&self, address: usize, device: DeviceId);
}

static RUNTIME: OnceLock<&'static dyn Runtime> = OnceLock::new();
static DEVICES: [OnceLock<Result<Memory>>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];

/// A process has one hooked runtime: the first. Nobody may be there to return the error to, so it is printed too.
pub(super) fn register_runtime(runtime: &'static dyn Runtime) -> Result<()> {
    RUNTIME.set(runtime).map_err(|_| {
        let text = format!(
            "{} was loaded after {} became the offload runtime, so its maps are not symmetric. Build all offload \
             code with one compiler.",
            runtime.name(),
            runtime_name().unwrap_or_default()
        );
        report::warn(&text);
        Error::Offload(text)
    })
}

#[inline]
pub(super) fn runtime() -> Option<&'static dyn Runtime> {
    RUNTIME.get().copied()
}

pub fn runtime_name() -> Option<String> {
    runtime().map(Runtime::name)
}

pub fn device_count() -> u32 {
    runtime().map_or(0, Runtime::device_count)
}

pub(super) fn no_device() -> Error {
    let advice = "the program has no offload device, so its maps would stay on the host. Build it with -fopenmp: under \
        clang add -fopenmp-targets=x86_64-pc-linux-gnu (or --offload-arch for a GPU whose driver is installed), and \
        under GCC link the shared libgomp. Leave OMP_TARGET_OFFLOAD enabled, and open any library of kernels before \
        this call.";
    runtime().and_then(Runtime::why_no_device).unwrap_or_else(|| Error::Offload(advice.into()))
}

/// Checks that `number` names an offload device.
pub fn check_device(number: i64) -> Result<DeviceId> {
    match device_count().min(MAX_DEVICES as u32) {
        0 => Err(no_device()),
        count if (0..count.into()).contains(&number) => Ok(DeviceId(number as u32)),
        count => Err(Error::Offload(format!(
            "device {number} is not an offload device. Use a device number from 0 to {}.",
            count - 1
        ))),
    }
}

pub fn default_device() -> Result<DeviceId> {
    check_device(runtime().ok_or_else(no_device)?.default_device())
}

/// Hooks the device on its first use, and tells what its memory is. An allocator can call this only for the
/// device that it was called for.
pub fn memory_of(device: DeviceId) -> Result<Memory> {
    probed(runtime().ok_or_else(no_device)?, device).clone()
}

#[inline]
pub(super) fn probed(runtime: &dyn Runtime, device: DeviceId) -> &'static Result<Memory> {
    DEVICES[device.0 as usize].get_or_init(|| runtime.probe(device))
}

/// The offload device that a construct's device argument names. `None` stands for the host.
#[inline]
pub(super) fn of_construct(runtime: &dyn Runtime, number: i64) -> Option<DeviceId> {
    let number = if number == -1 { runtime.default_device() } else { number };
    let is_probed = DEVICES.get(usize::try_from(number).ok()?)?.get().is_some();
    (is_probed || number < runtime.device_count().into()).then_some(DeviceId(number as u32))
}

/// The memory of a device that has passed its probe.
pub(super) fn known_memory(device: DeviceId) -> Option<Memory> {
    DEVICES.get(device.0 as usize)?.get()?.as_ref().ok().copied()
}
