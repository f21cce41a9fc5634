//! libgomp as the process's offload runtime: adopting it, serving its plugins' allocations, and probing its devices.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::abi::{
    self, DATA_BEGIN, DATA_END, DEFAULT_DEVICE, DEVICE_COUNT, IS_PRESENT, LEVEL, TARGET_ALLOC, TARGET_FREE,
};
use super::globals;
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::compat::libgomp as patches;
use crate::compat::libgomp::openacc;
use crate::diag::report;
use crate::job::PROCESS;
use crate::offload::placement::{Frame, allocator, route, with_frame};
use crate::openmp::{self, OffloadRuntime, routines};
use crate::sys::loader::{self, Object};

struct Libgomp {
    object: Object,
    /// Whether it became the process's offload runtime, once that is decided.
    is_adopted: OnceLock<bool>,
    /// Why libgomp has no device, if a plugin failed to load.
    failure: OnceLock<Error>,
    /// Whether the GPU's plugin can run a `nowait` kernel after its construct has returned.
    defers_kernels: AtomicBool,
}

static LIBGOMP: OnceLock<Libgomp> = OnceLock::new();

crate::sys::loader::originals! {
    pub static GPU_ALLOC = c"GOMP_OFFLOAD_alloc": fn(c_int, usize) -> usize;
    pub static GPU_FREE = c"GOMP_OFFLOAD_free": fn(c_int, usize) -> bool;
}

/// Looks up the functions that symmap calls. Says whether all are there.
pub fn bind(libgomp: Object) -> bool {
    let is_complete = DATA_BEGIN.bind(&libgomp)
        && DATA_END.bind(&libgomp)
        && TARGET_FREE.bind(&libgomp)
        && IS_PRESENT.bind(&libgomp)
        && DEVICE_COUNT.bind(&libgomp)
        && DEFAULT_DEVICE.bind(&libgomp)
        && LEVEL.bind(&libgomp)
        && patches::bind(&libgomp);
    let runtime = Libgomp {
        object: libgomp,
        is_adopted: OnceLock::new(),
        failure: OnceLock::new(),
        defers_kernels: AtomicBool::new(false),
    };
    is_complete && LIBGOMP.set(runtime).is_ok()
}

pub fn object() -> Option<Object> {
    LIBGOMP.get().map(|libgomp| libgomp.object)
}

/// The objects, other than libgomp, that import a symbol with one of these prefixes.
fn importers(prefixes: &[&str]) -> Vec<Object> {
    let is_wanted = |name: &CStr| prefixes.iter().any(|prefix| name.to_bytes().starts_with(prefix.as_bytes()));
    loader::objects_where(|other| object().is_some_and(|libgomp| !libgomp.is(other)) && other.refers_to(is_wanted))
}

/// The objects that hold GCC's offload constructs or device images.
fn offloading_objects() -> Vec<Object> {
    importers(&["GOMP_target", "GOMP_offload_register", "GOACC_"])
}

/// Whether the program, as far as it is loaded, offloads through libgomp. Many programs load it only for a library's threads.
///
/// `asked_for_devices` says that libgomp is looking for devices, which counts too unless LLVM's libomp is loaded.
pub fn is_chosen(asked_for_devices: bool) -> bool {
    let has_libomp = Object::defining(c"__kmpc_fork_call").is_some();
    (!has_libomp && (asked_for_devices || !importers(&["omp_target_"]).is_empty())) || !offloading_objects().is_empty()
}

/// Makes libgomp the runtime if there is none yet, and the program has code that offloads through it.
pub fn adopt_if_used() {
    if LIBGOMP.get().is_some() && openmp::runtime().is_none() && is_chosen(false) {
        adopt();
    }
}

/// Makes libgomp the runtime, unless another one is.
#[inline]
pub fn adopt() -> Option<&'static dyn OffloadRuntime> {
    let libgomp = LIBGOMP.get()?;
    libgomp
        .is_adopted
        .get_or_init(|| {
            openmp::runtime().is_none() && routines::bind(libgomp.object) && openmp::register_runtime(libgomp).is_ok()
        })
        .then_some(libgomp)
}

pub fn is_adopted() -> bool {
    LIBGOMP.get().is_some_and(|libgomp| libgomp.is_adopted.get() == Some(&true))
}

/// Records why libgomp has no device. The first reason is kept.
pub fn note_failure(why: &str) {
    if let Some(libgomp) = LIBGOMP.get() {
        libgomp.failure.get_or_init(|| Error::Offload(why.into()));
    }
}

/// Ends the job where a construct for `device` is about to run on the host, and the program didn't ask for that.
#[cold]
pub fn check_host_is_meant(runtime: &dyn OffloadRuntime, device: c_int) {
    let number = if device == abi::DEFAULT_DEVICE_NUMBER { runtime.default_device() } else { device.into() };
    let count = runtime.device_count();
    let is_attached = allocator::of(DeviceId(0)).is_set();
    let has_failed = LIBGOMP.get().is_some_and(|libgomp| libgomp.failure.get().is_some());
    if count == 0 && (has_failed || (is_attached && !is_disabled())) {
        report::fatal(&openmp::no_device());
    }
    // The number after the last device's is the host's.
    if is_attached
        && count > 0
        && number > count.into()
        && let Err(error) = openmp::check_device(number)
    {
        report::fatal(&error);
    }
}

fn is_disabled() -> bool {
    std::env::var("OMP_TARGET_OFFLOAD").is_ok_and(|value| value.trim().eq_ignore_ascii_case("disabled"))
}

/// Serves a plugin's allocation in `memory`. Gives 0 on failure.
pub fn allocate(memory: Memory, bytes: usize) -> usize {
    route::allocate(bytes, || Some(memory)).unwrap_or_else(|| original_allocate(memory, bytes))
}

/// Serves a plugin's free. Says whether it succeeded.
///
/// # Safety
/// `address` is a block of [`allocate`] in `memory` that is no longer used.
pub unsafe fn free(memory: Memory, address: usize) -> bool {
    // SAFETY: as the caller promises, and `route::free` has found that no allocator of symmap's owns the block.
    route::free(DeviceAddress::new(address)) || unsafe { original_free(memory, address) }
}

/// Allocates as the plugin would without the hook.
fn original_allocate(memory: Memory, bytes: usize) -> usize {
    match memory {
        // SAFETY: `malloc` has no precondition.
        Memory::Host => unsafe { libc::malloc(bytes) as usize },
        // SAFETY: libgomp has started the device, since an allocation has reached it.
        Memory::Gpu(ordinal) => unsafe { GPU_ALLOC.get()(ordinal as c_int, bytes) },
    }
}

/// Frees a block of [`original_allocate`].
unsafe fn original_free(memory: Memory, address: usize) -> bool {
    if let Memory::Gpu(ordinal) = memory {
        // SAFETY: the caller passes a block of `original_allocate`.
        return unsafe { GPU_FREE.get()(ordinal as c_int, address) };
    }
    // SAFETY: as above.
    unsafe { libc::free(address as *mut _) };
    true
}

/// Notes that the current construct has launched its kernel on a device, and not fallen back on the host.
pub fn note_launch() {
    with_frame(|frame| {
        if let Some(Frame::Construct(construct)) = frame {
            construct.has_launched.set(true);
        }
    })
}

#[allow(dead_code, reason = "only a build with a GPU back end calls it")]
pub fn note_deferred_kernels() {
    if let Some(libgomp) = LIBGOMP.get() {
        libgomp.defers_kernels.store(true, Relaxed);
    }
}

/// Whether a kernel with these `flags` may still be running when its construct returns.
pub fn may_defer(flags: u32) -> bool {
    flags & abi::NOWAIT != 0 && LIBGOMP.get().is_some_and(|libgomp| libgomp.defers_kernels.load(Relaxed))
}

/// As [`OffloadRuntime::device_address`]. It needs no hook, once the functions are [bound](bind).
pub fn device_address(host: HostAddress, device: DeviceId) -> Option<DeviceAddress> {
    let host = host.get();
    // SAFETY: the address is only looked up.
    if host == 0 || Frame::Bypass.run(|| unsafe { IS_PRESENT.get()(host, device.0 as c_int) }) == 0 {
        return None;
    }
    // GCC 12 has no `omp_get_mapped_ptr`.
    let mut address = host;
    let kind = u16::from(abi::USE_DEVICE_PTR_IF_PRESENT);
    // SAFETY: this is one well-formed entry, which maps nothing.
    Frame::Bypass.run(|| unsafe { DATA_BEGIN.get()(device.0 as c_int, 1, &mut address, &0, &kind) });
    // SAFETY: this ends the region that was just begun.
    unsafe { DATA_END.get()() };
    Some(DeviceAddress::new(address))
}

impl OffloadRuntime for Libgomp {
    fn name(&self) -> String {
        self.object.path().to_string_lossy().into_owned()
    }

    fn device_count(&self) -> u32 {
        // SAFETY: the function has no precondition.
        unsafe { DEVICE_COUNT.get()() }.max(0) as u32
    }

    fn why_no_device(&self) -> Option<Error> {
        let why = if is_disabled() {
            "OMP_TARGET_OFFLOAD is disabled. Unset it."
        } else {
            "either it was built with no offload targets, or it looked for devices before symmap was loaded. Use a \
             GCC that was configured with --enable-offload-targets, and link symmap or start with symmap run."
        };
        let text = format!("{} has no offload device, so maps would stay on the host: {why}", self.name());
        Some(self.failure.get().cloned().unwrap_or(Error::Offload(text)))
    }

    fn has_started_openacc(&self) -> bool {
        openacc::is_started()
    }

    fn default_device(&self) -> i64 {
        // SAFETY: the function has no precondition.
        unsafe { DEFAULT_DEVICE.get()() }.into()
    }

    fn parallel_level(&self) -> i32 {
        // SAFETY: the function has no precondition.
        unsafe { LEVEL.get()() }
    }

    fn device_address(&self, host: HostAddress, device: DeviceId) -> Option<DeviceAddress> {
        device_address(host, device)
    }

    fn probe(&self, device: DeviceId) -> Result<Memory> {
        // Any look-up starts the device, whose own allocations the probe must not see.
        self.device_address(HostAddress::new(&raw const device as usize), device);
        let Some(memory) = route::probe_hook(self, device, 1) else {
            return Err(Error::Offload(format!(
                "{} can't be hooked: the allocations of {device} don't reach symmap. It supports NVIDIA GPUs{} and \
                 its own CPU device, without requires unified_shared_memory. To get the CPU device, hide the GPUs \
                 (ROCR_VISIBLE_DEVICES= or {}=).",
                self.name(),
                if crate::device::has_backend() {
                    String::new()
                } else {
                    format!(" (once it is built with the {} feature)", crate::device::DEFAULT_FEATURE)
                },
                crate::device::visibility_variable()
            )));
        };
        let globals = globals::declared_in(&offloading_objects());
        PROCESS.registry.note_globals(globals.iter().cloned().map(HostAddress::range), true);
        if memory == Memory::Host {
            globals::share_with_host(globals, device);
        } else if !importers(&["GOACC_", "acc_"]).is_empty() {
            openacc::start();
        }
        Ok(memory)
    }

    fn target_alloc(&self, bytes: usize, device: DeviceId) -> Option<DeviceAddress> {
        // SAFETY: the device exists.
        DeviceAddress::unless_null(unsafe { TARGET_ALLOC.get()(bytes, device.0 as c_int) })
    }

    unsafe fn target_free(&self, address: DeviceAddress, device: DeviceId) {
        // SAFETY: as the caller promises.
        unsafe { TARGET_FREE.get()(address.get(), device.0 as c_int) }
    }

    fn original_allocate(&self, bytes: usize, memory: Memory) -> Option<DeviceAddress> {
        DeviceAddress::unless_null(original_allocate(memory, bytes))
    }

    unsafe fn original_free(&self, address: DeviceAddress, memory: Memory) {
        // SAFETY: as the caller promises.
        unsafe { original_free(memory, address.get()) };
    }
}
