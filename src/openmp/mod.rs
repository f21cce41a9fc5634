//! The OpenMP offload runtime in this process, and its devices. `offload` implements the trait, and lower layers query it here.

pub mod routines;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};

use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::diag::report;

/// Devices from this number on are left alone.
pub const MAX_DEVICES: usize = 128;

/// A program's allocator of device memory. It takes a size and an OpenMP device number.
pub type AllocateFn = unsafe extern "C" fn(usize, c_int) -> *mut c_void;
/// Frees a block of an [`AllocateFn`]. It takes an address and an OpenMP device number.
pub type FreeFn = unsafe extern "C" fn(*mut c_void, c_int);

pub const SHARED_MEMORY_ADVICE: &str = "the program requires unified_shared_memory, under which maps allocate \
    nothing, so no mapped buffer is symmetric. Drop that requirement, or use omp_target_alloc.";

/// What symmap needs of an OpenMP runtime: LLVM's libomptarget, GCC's libgomp, or one that it can't hook.
pub trait OffloadRuntime: Sync {
    /// The library's path.
    fn name(&self) -> String;
    fn device_count(&self) -> u32;
    /// Why it has no device, if it can be more specific than [`no_device`].
    fn why_no_device(&self) -> Option<Error> {
        None
    }
    /// Whether it also allocates for another programming model, such as OpenACC.
    fn has_started_openacc(&self) -> bool {
        false
    }
    fn default_device(&self) -> i64;
    /// `omp_get_level()`. It decides only where the hook places a map, so a runtime that has no hook need not tell.
    fn parallel_level(&self) -> i32 {
        0
    }
    /// Whether the program may have maps on `device`, although the hook has seen no construct for it.
    fn may_have_used(&self, _: DeviceId) -> bool {
        false
    }
    /// The device copy of a host address. This takes the runtime's lock, so an allocator can't call it.
    fn device_address(&self, host: HostAddress, device: DeviceId) -> Option<DeviceAddress>;
    /// Whether `host` has a copy on `device`, although [`device_address`](Self::device_address) can't tell where.
    fn hides_copy(&self, _host: HostAddress, _: DeviceId) -> bool {
        false
    }
    /// Has the device load any device images that are new. Says whether its maps then allocate nothing, as under
    /// `requires unified_shared_memory`.
    fn load_images(&self, _: DeviceId) -> bool {
        false
    }
    /// Hooks the device, and checks by a trial allocation that the hook sees its allocations and frees. Gives the device's memory.
    fn probe(&self, device: DeviceId) -> Result<Memory>;
    /// `omp_target_alloc`, without entering a construct. `None` is failure.
    fn target_alloc(&self, bytes: usize, device: DeviceId) -> Option<DeviceAddress>;
    /// `omp_target_free`.
    ///
    /// # Safety
    /// `address` is a live block of `target_alloc` on `device`.
    unsafe fn target_free(&self, address: DeviceAddress, device: DeviceId);
    /// Allocates as the runtime would without the hook. It may be called only from inside the allocator's hook. `None` is failure.
    fn original_allocate(&self, bytes: usize, memory: Memory) -> Option<DeviceAddress>;
    /// Frees a block of `original_allocate`.
    ///
    /// # Safety
    /// `address` is a live block of `original_allocate` in `memory`.
    unsafe fn original_free(&self, address: DeviceAddress, memory: Memory);
}

struct DeviceState {
    /// The result of its probe.
    memory: OnceLock<Result<Memory>>,
    /// Its memory, if the probe has found that out and has then failed.
    memory_despite_failure: OnceLock<Memory>,
    /// How many images had been registered when it last loaded them.
    images: AtomicU32,
    shares_host_memory: AtomicBool,
}

struct OpenMp {
    runtime: OnceLock<&'static dyn OffloadRuntime>,
    devices: [DeviceState; MAX_DEVICES],
    /// How many device images have been registered.
    images: AtomicU32,
    /// Whether some device has maps that the hook can never see.
    has_unhooked_devices: AtomicBool,
}

static OPENMP: OpenMp = OpenMp {
    runtime: OnceLock::new(),
    devices: [const {
        DeviceState {
            memory: OnceLock::new(),
            memory_despite_failure: OnceLock::new(),
            images: AtomicU32::new(0),
            shares_host_memory: AtomicBool::new(false),
        }
    }; MAX_DEVICES],
    images: AtomicU32::new(0),
    has_unhooked_devices: AtomicBool::new(false),
};

/// Makes `runtime` the process's offload runtime, unless it has one.
pub fn register_runtime(runtime: &'static dyn OffloadRuntime) -> Result<()> {
    OPENMP.runtime.set(runtime).map_err(|_| second_runtime(&runtime.name()))
}

/// The error for a runtime of that `name`, in a process that has one already. It is printed too, since the caller may be a constructor
/// that has nobody to return it to.
pub fn second_runtime(name: &str) -> Error {
    let text = format!(
        "{name} was loaded after {} became the offload runtime, so its maps are not symmetric. Build all offload code with one \
         compiler.",
        runtime_name().unwrap_or_default()
    );
    report::warn(&text);
    Error::Offload(text)
}

#[inline]
pub fn runtime() -> Option<&'static dyn OffloadRuntime> {
    OPENMP.runtime.get().copied()
}

pub fn runtime_name() -> Option<String> {
    runtime().map(OffloadRuntime::name)
}

pub fn device_count() -> u32 {
    runtime().map_or(0, OffloadRuntime::device_count)
}

/// The error for a program that needs an offload device, and has none.
pub fn no_device() -> Error {
    let advice = "the program has no offload device, so its maps would stay on the host. Build it with -fopenmp: under \
        clang add -fopenmp-targets=x86_64-pc-linux-gnu (or --offload-arch for a GPU whose driver is installed), and \
        under GCC link the shared libgomp. Leave OMP_TARGET_OFFLOAD enabled, and open any library of kernels before \
        this call.";
    runtime().and_then(OffloadRuntime::why_no_device).unwrap_or_else(|| Error::Offload(advice.into()))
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

/// Tells which memory `device` has, and hooks the device on its first use. That enters the runtime, so an allocator may call
/// this only for the device that it is allocating on.
pub fn memory_of(device: DeviceId) -> Result<Memory> {
    probed(runtime().ok_or_else(no_device)?, device).clone()
}

/// Notes the memory of a device whose probe is about to fail.
pub fn note_memory_before_failure(device: DeviceId, memory: Memory) {
    OPENMP.devices[device.0 as usize].memory_despite_failure.get_or_init(|| memory);
}

/// As [`memory_of`], for a buffer that the runtime has allocated itself. For that, the hook need not see every allocation. It is
/// `None` if the hook sees none.
pub fn memory_of_local_buffers(device: DeviceId) -> Option<Memory> {
    let memory = probed(runtime()?, device).as_ref().ok();
    memory.or(OPENMP.devices[device.0 as usize].memory_despite_failure.get()).copied()
}

/// The probe's error, if the hook sees none of the device's allocations.
pub fn why_unhookable(device: DeviceId) -> Option<&'static Error> {
    probed(runtime()?, device).as_ref().err().filter(|_| memory_of_local_buffers(device).is_none())
}

/// Notes that the runtime, one of its devices or OpenACC has maps that only it knows of.
pub fn note_unhooked_device() {
    OPENMP.has_unhooked_devices.store(true, Release);
}

#[inline(always)]
pub fn has_unhooked_devices() -> bool {
    OPENMP.has_unhooked_devices.load(Acquire)
}

/// The result of the device's [probe](OffloadRuntime::probe), which runs on first use.
#[inline]
pub fn probed(runtime: &dyn OffloadRuntime, device: DeviceId) -> &'static Result<Memory> {
    OPENMP.devices[device.0 as usize].memory.get_or_init(|| runtime.probe(device))
}

/// The offload device that a construct's device argument names, where -1 is the default device. `None` stands for the host.
#[inline]
pub fn device_of_construct(runtime: &dyn OffloadRuntime, number: i64) -> Option<DeviceId> {
    let number = if number == -1 { runtime.default_device() } else { number };
    let is_probed = OPENMP.devices.get(usize::try_from(number).ok()?)?.memory.get().is_some();
    (is_probed || number < runtime.device_count().into()).then_some(DeviceId(number as u32))
}

/// This thread's default device, unless that is the host.
pub fn default_offload_device() -> Option<DeviceId> {
    device_of_construct(runtime()?, -1)
}

/// The devices that the program may have used.
pub fn devices_in_use() -> impl Iterator<Item = DeviceId> {
    let runtime = runtime().filter(|_| has_unhooked_devices());
    let count = runtime.map_or(MAX_DEVICES, |runtime| (runtime.device_count() as usize).min(MAX_DEVICES));
    let is_used = move |&number: &usize| {
        OPENMP.devices[number].memory.get().is_some()
            || runtime.is_some_and(|it| it.may_have_used(DeviceId(number as u32)))
    };
    (0..count).filter(is_used).map(|number| DeviceId(number as u32))
}

pub fn note_new_image() {
    OPENMP.images.fetch_add(1, Release);
}

/// Calls [`OffloadRuntime::load_images`] if images have been registered since the last call, and gives its latest result.
///
/// Left to itself, a device loads an image inside its next construct. What it allocates for the image, such as the
/// table of `declare target indirect`, could then be taken for a list item of that size.
#[inline]
pub fn load_images(runtime: &dyn OffloadRuntime, device: DeviceId) -> bool {
    let state = &OPENMP.devices[device.0 as usize];
    let images = OPENMP.images.load(Acquire);
    if state.images.load(Acquire) != images {
        state.shares_host_memory.store(runtime.load_images(device), Relaxed);
        state.images.store(images, Release);
    }
    state.shares_host_memory.load(Relaxed)
}

/// Whether the runtime has allocated nothing for some map, because the program requires `unified_shared_memory`.
static HAS_IGNORED_MAPS: AtomicBool = AtomicBool::new(false);

/// Notes such a map, and says whether it is the first.
pub fn note_ignored_map() -> bool {
    !HAS_IGNORED_MAPS.swap(true, Relaxed)
}

pub fn has_ignored_maps() -> bool {
    HAS_IGNORED_MAPS.load(Relaxed)
}
