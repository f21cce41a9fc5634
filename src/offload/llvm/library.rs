//! Hooking libomptarget, and probing each device to check that the hook sees its allocations.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::abi::{
    self, DATA_BEGIN, DATA_END, DEFAULT_DEVICE, DEVICE_COUNT, LEVEL, MAPPED_PTR, TARGET_ALLOC, TARGET_FREE,
};
#[cfg(feature = "cuda")]
use super::cuda_plugin;
use super::{entry, host_plugin, images, libomp};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::compat::libomptarget::POOL_SETTING;
use crate::compat::{libomptarget as patches, ompt};
use crate::job::PROCESS;
use crate::offload::placement::{Frame, route};
use crate::openmp::{self, OffloadRuntime, routines};
use crate::sys::loader::{self, CallsBy, Object};

/// Hooks libomptarget, if it is loaded.
pub fn install() -> Result<()> {
    static INSTALLED: OnceLock<Result<()>> = OnceLock::new();
    if let Some(result) = INSTALLED.get() {
        return result.clone();
    }
    let Some(library) = Object::named("libomptarget.so") else { return Ok(()) };
    INSTALLED.get_or_init(|| hook(library)).clone()
}

/// Starts a `library` that is not hooked, if it is a libomptarget whose queries would crash before that.
pub fn start_unhooked(library: &Object) {
    abi::INIT_ALL_PLUGINS.bind(library);
    if abi::RUNTIME_INIT.bind(library) {
        // SAFETY: the function counts its calls, and has no precondition.
        unsafe { abi::RUNTIME_INIT.get()() };
    }
}

fn hook(library: Object) -> Result<()> {
    // This comes before any routine is bound, as those must stay the first runtime's.
    if openmp::runtime().is_some() {
        return Err(openmp::second_runtime(&Libomptarget(library).name()));
    }
    let libomp = Object::defining(c"__kmpc_fork_call").ok_or_else(|| cannot_hook(&library, "libomp is not loaded"))?;
    let is_complete = routines::bind(library)
        && TARGET_FREE.bind(&library)
        && MAPPED_PTR.bind(&library)
        && DEVICE_COUNT.bind(&library)
        && abi::COMPONENT_COUNT.bind(&library)
        && DEFAULT_DEVICE.bind(&libomp)
        && LEVEL.bind(&libomp);
    if !is_complete || library.symbol(c"__tgt_target_kernel").is_none() {
        return Err(cannot_hook(&library, "it lacks entry points that symmap needs"));
    }
    abi::RUNTIME_INIT.bind(&library);
    abi::INIT_ALL_PLUGINS.bind(&library);

    let runtime = Box::leak(Box::new(Libomptarget(library)));
    patches::install(&library)?;
    host_plugin::install(&library)?;
    openmp::register_runtime(runtime)?;
    loader::interpose(&library, &entry::hooks(), CallsBy::Everyone)?;
    loader::interpose(&library, &images::hooks(), CallsBy::Everyone)?;
    ompt::install(&libomp)?;
    loader::interpose(&libomp, &libomp::hooks(), CallsBy::Everyone)
}

fn cannot_hook(library: &Object, why: &str) -> Error {
    let path = library.path().to_string_lossy();
    Error::Offload(format!("{path} can't be hooked: {why}. symmap hooks the shared libomptarget of LLVM 19 to 23."))
}

struct Libomptarget(Object);

impl OffloadRuntime for Libomptarget {
    fn name(&self) -> String {
        self.0.path().to_string_lossy().into_owned()
    }

    fn device_count(&self) -> u32 {
        images::ensure_started();
        // SAFETY: the function has no other precondition.
        unsafe { DEVICE_COUNT.get()() }.max(0) as u32
    }

    fn why_no_device(&self) -> Option<Error> {
        crate::compat::exclusive_gpus::why_no_device()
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

    fn device_address(&self, host: HostAddress, device: DeviceId) -> Option<DeviceAddress> {
        // SAFETY: the address is only looked up.
        let address = Frame::Bypass.run(|| unsafe { MAPPED_PTR.get()(host.get(), device.0 as c_int) });
        // Under unified_shared_memory every address maps to itself. That counts as mapped only if it was associated so.
        DeviceAddress::unless_null(address)
            .filter(|_| address != host.get() || PROCESS.registry.read().mapped(device, host).is_some())
    }

    fn load_images(&self, device: DeviceId) -> bool {
        // Any construct loads the images. This one maps a byte that no other thread knows, to see if that gets a copy.
        let byte = 0u8;
        let begin = &raw const byte as usize;
        let mut base = begin;
        let null = std::ptr::null();
        let entries =
            abi::Entries { bases: &mut base, begins: &begin, sizes: &1, types: &0, names: null, mappers: null };
        // SAFETY: this is one well-formed entry, which copies nothing.
        let pass =
            |function| Frame::Bypass.run(|| unsafe { entries.pass_to(function, std::ptr::null(), device.0.into(), 1) });
        pass(DATA_BEGIN.get());
        let is_shared = self.device_address(HostAddress::new(begin), device).is_none();
        pass(DATA_END.get());
        is_shared
    }

    fn probe(&self, device: DeviceId) -> Result<Memory> {
        // Any look-up makes the device load its images, whose allocations the probe must not see.
        self.device_address(HostAddress::new(&raw const device as usize), device);
        #[cfg(feature = "cuda")]
        cuda_plugin::install(&self.0);
        match (route::probe_hook(self, device, host_plugin::PROBE_BYTES), route::probe_hook(self, device, 1)) {
            (Some(memory), Some(_)) => Ok(memory),
            (Some(memory), None) => {
                openmp::note_memory_before_failure(device, memory);
                Err(Error::Offload(format!(
                    "libomptarget's pool of small blocks is on, and would keep them from the allocator. Set {}=0: it is \
                     set to something else, or libomptarget started before symmap was loaded.",
                    POOL_SETTING.to_string_lossy()
                )))
            }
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

    fn target_alloc(&self, bytes: usize, device: DeviceId) -> Option<DeviceAddress> {
        // SAFETY: the device exists.
        DeviceAddress::unless_null(unsafe { TARGET_ALLOC.get()(bytes, device.0 as c_int) })
    }

    unsafe fn target_free(&self, address: DeviceAddress, device: DeviceId) {
        // SAFETY: as the caller promises.
        unsafe { TARGET_FREE.get()(address.get(), device.0 as c_int) }
    }

    fn original_allocate(&self, bytes: usize, memory: Memory) -> Option<DeviceAddress> {
        match memory {
            #[cfg(feature = "cuda")]
            Memory::Gpu(_) => cuda_plugin::original_allocate(bytes).ok().and_then(DeviceAddress::unless_null),
            // SAFETY: `malloc` has no precondition.
            _ => DeviceAddress::unless_null(unsafe { libc::malloc(bytes) } as usize),
        }
    }

    unsafe fn original_free(&self, address: DeviceAddress, memory: Memory) {
        match memory {
            #[cfg(feature = "cuda")]
            Memory::Gpu(_) => {
                // SAFETY: as the caller promises.
                unsafe { cuda_plugin::original_free(address.get()) };
            }
            // SAFETY: the block came from `malloc`, above.
            _ => unsafe { libc::free(address.get() as *mut _) },
        }
    }
}
