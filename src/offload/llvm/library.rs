//! Hooking libomptarget, and proving the hook on each device.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use super::abi::{
    self, DATA_BEGIN, DATA_END, DEFAULT_DEVICE, DEVICE_COUNT, LEVEL, MAPPED_PTR, TARGET_ALLOC, TARGET_FREE,
};
#[cfg(feature = "cuda")]
use super::cuda_plugin;
use super::{entry, host_plugin, nowait};
use crate::error::{Error, Result};
use crate::ids::{DeviceId, Memory};
use crate::loader::{self, Object, Reach};
use crate::offload::allocator;
use crate::offload::construct::{self, Construct, Kind};
use crate::offload::device::{self, Runtime};
use crate::settings::table::LOCK_MAPPED;

const POOL_SETTING: &CStr = c"LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD";

/// Hooks libomptarget, if it is loaded.
pub fn install() -> Result<()> {
    static INSTALLED: OnceLock<Result<()>> = OnceLock::new();
    if let Some(result) = INSTALLED.get() {
        return result.clone();
    }
    let Some(library) = Object::named("libomptarget.so") else { return Ok(()) };
    INSTALLED.get_or_init(|| hook(library)).clone()
}

/// Turns the pool off in a libomptarget that a library may bring with it later. It would start unseen in a Rust
/// program, which has no exported wrapper to catch it. This is a constructor, so no other thread runs yet.
pub extern "C" fn expect_late_libomptarget() {
    if Object::named("libomptarget.so").is_none() {
        // SAFETY: both are C strings. The 0 leaves a value of the user's as it is.
        unsafe { libc::setenv(POOL_SETTING.as_ptr(), c"0".as_ptr(), 0) };
    }
}

fn hook(library: Object) -> Result<()> {
    let libomp = Object::defining(c"__kmpc_fork_call").ok_or_else(|| cannot_hook(&library, "libomp is not loaded"))?;
    let is_complete = [TARGET_FREE.bind(&library), MAPPED_PTR.bind(&library), DEVICE_COUNT.bind(&library)]
        .into_iter()
        .chain([abi::COMPONENT_COUNT.bind(&library), DEFAULT_DEVICE.bind(&libomp), LEVEL.bind(&libomp)])
        .all(|found| found);
    if !is_complete || library.symbol(c"__tgt_target_kernel").is_none() {
        return Err(cannot_hook(&library, "it lacks entry points that symmap needs"));
    }
    abi::RUNTIME_INIT.bind(&library);
    abi::INIT_ALL_PLUGINS.bind(&library);

    let runtime = Box::leak(Box::new(Libomptarget(library)));
    loader::rebind_imports(&library, c"getenv", getenv as *const () as usize)?;
    host_plugin::install(&library)?;
    device::register_runtime(runtime)?;
    loader::interpose(&library, &entry::hooks(), Reach::Everyone)?;
    loader::interpose(&libomp, &[nowait::hook()], Reach::Everyone)
}

/// libomptarget's view of the environment. The process's own stays as the user made it.
unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: `name` is a C string, as `getenv` demands.
    let (value, name) = unsafe { (libc::getenv(name), CStr::from_ptr(name)) };
    if name == POOL_SETTING && value.is_null() {
        // Pooled blocks would bypass the allocator, and be freed after `main` has returned.
        return c"0".as_ptr();
    }
    // symmap does what this one asks, which libomptarget's host and CUDA plugins don't.
    if name.to_bytes() == LOCK_MAPPED.name.as_bytes() { std::ptr::null() } else { value }
}

fn cannot_hook(library: &Object, why: &str) -> Error {
    let path = library.path().to_string_lossy();
    Error::Offload(format!("{path} can't be hooked: {why}. symmap supports the shared libomptarget of LLVM 19 to 22."))
}

struct Libomptarget(Object);

impl Libomptarget {
    /// Allocates and frees a block. Says whether the hook saw each of the two.
    fn round_trip(&self, bytes: usize, device: DeviceId) -> (bool, bool) {
        let address = Construct::unnamed(Kind::Probe, device).run(|| self.target_alloc(bytes, device));
        let arrived = allocator::holds(address);
        // SAFETY: the block is ours, or null.
        unsafe { self.target_free(address, device) };
        (arrived, !allocator::holds(address))
    }
}

impl Runtime for Libomptarget {
    fn name(&self) -> String {
        self.0.path().to_string_lossy().into_owned()
    }

    fn device_count(&self) -> u32 {
        entry::ensure_started();
        // SAFETY: the function has no other precondition.
        unsafe { DEVICE_COUNT.get()() }.max(0) as u32
    }

    #[inline]
    fn default_device(&self) -> i64 {
        // SAFETY: the function has no precondition.
        unsafe { DEFAULT_DEVICE.get()() }.into()
    }

    fn parallel_level(&self) -> i32 {
        // SAFETY: the function has no precondition.
        unsafe { LEVEL.get()() }
    }

    fn device_address(&self, host: usize, device: DeviceId) -> Option<usize> {
        // SAFETY: the address is only looked up.
        Some(unsafe { MAPPED_PTR.get()(host, device.0 as c_int) }).filter(|&address| address != 0 && address != host)
    }

    fn shares_host_memory(&self, _: usize, device: DeviceId) -> bool {
        // A real map of a byte that no other thread knows tells it, on every version.
        let byte = 0u8;
        let (mut base, begin) = (&raw const byte as usize, &raw const byte as usize);
        let null = std::ptr::null();
        let entries =
            abi::Entries { bases: &mut base, begins: &begin, sizes: &1, types: &0, names: null, mappers: null };
        // SAFETY: this is one well-formed entry, which copies nothing.
        let pass = |function| unsafe { entries.pass_to(function, std::ptr::null(), device.0.into(), 1) };
        pass(DATA_BEGIN.get());
        let is_shared = self.device_address(begin, device).is_none();
        pass(DATA_END.get());
        is_shared
    }

    fn probe(&self, device: DeviceId) -> Result<Memory> {
        // Whatever the device allocates as it loads its images happens here, and not in the probe.
        construct::on_own_allocator(|| self.device_address(&raw const device as usize, device));
        #[cfg(feature = "cuda")]
        cuda_plugin::install(&self.0);
        host_plugin::start_probe();
        let large = self.round_trip(host_plugin::PROBE_BYTES, device);
        let memory = host_plugin::probed_memory();
        match (memory, large, self.round_trip(1, device)) {
            (Some(memory), (true, true), (true, true)) => Ok(memory),
            (Some(_), (true, true), _) => Err(Error::Offload(format!(
                "libomptarget's pool of small blocks is on, and would keep them from the allocator. Set {}=0: it is \
                 set to something else, or libomptarget started before symmap was loaded.",
                POOL_SETTING.to_string_lossy()
            ))),
            _ => Err(cannot_hook(
                &self.0,
                &format!(
                    "the allocations of {device} don't reach symmap. Use a host-offload device{}",
                    if cfg!(feature = "cuda") {
                        " or an NVIDIA GPU"
                    } else {
                        ", or build symmap with the cuda feature"
                    }
                ),
            )),
        }
    }

    fn target_alloc(&self, bytes: usize, device: DeviceId) -> usize {
        // SAFETY: the device exists.
        unsafe { TARGET_ALLOC.get()(bytes, device.0 as c_int) }
    }

    unsafe fn target_free(&self, address: usize, device: DeviceId) {
        // SAFETY: as the caller promises.
        unsafe { TARGET_FREE.get()(address, device.0 as c_int) }
    }

    fn own_allocate(&self, bytes: usize, device: DeviceId) -> usize {
        match device::known_memory(device).or_else(host_plugin::probed_memory) {
            #[cfg(feature = "cuda")]
            Some(Memory::Cuda(_)) => cuda_plugin::own_allocate(bytes).unwrap_or(0),
            // SAFETY: `malloc` has no precondition.
            _ => unsafe { libc::malloc(bytes) as usize },
        }
    }

    unsafe fn own_free(&self, address: usize, device: DeviceId) {
        match device::known_memory(device) {
            #[cfg(feature = "cuda")]
            Some(Memory::Cuda(_)) => {
                // SAFETY: as the caller promises.
                unsafe { cuda_plugin::own_free(address) };
            }
            // SAFETY: the block came from `malloc`, above.
            _ => unsafe { libc::free(address as *mut _) },
        }
    }
}
