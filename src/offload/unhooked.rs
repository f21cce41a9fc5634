//! Runtimes whose maps the hook doesn't see: a vendor's, any under `SYMMAP_DISABLE=hook`, and OpenACC's.
//!
//! Their maps are local, and each call asks the runtime where its arrays are.

use std::ffi::CStr;
use std::sync::OnceLock;

use super::placement::expect_untracked_maps;
use super::vendors::{self, Vendor};
use super::{gnu, llvm};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory};
use crate::compat::libgomp::openacc;
use crate::openmp::routines::{self, is_libgomp};
use crate::openmp::{self, OffloadRuntime};
use crate::settings::at_load;
use crate::sys::loader::{self, Object};

/// Whether the hook leaves the process's OpenMP runtime alone.
pub fn is_hook_off() -> bool {
    at_load::disabled().hook || vendors::find().is_some()
}

/// Whether the process's OpenMP runtime is one to [serve](register_openmp). A libomptarget that lacks what the hook needs is left as it was.
pub fn is_unhooked() -> bool {
    is_hook_off() || (openmp::runtime().is_none() && llvm::install().is_err())
}

/// Serves the OpenMP runtime that the program offloads through, if there is one, and it is not served yet.
pub fn register_openmp() -> Result<()> {
    static SERVED: OnceLock<Result<()>> = OnceLock::new();
    let vendor = vendors::find();
    let library = vendor.map(|(_, library)| library).or_else(|| Object::named("libomptarget.so"));
    let Some(library) = library.or_else(gnu::bind_if_used) else { return Ok(()) };
    let serve = || {
        let name = library.path().to_string_lossy().into_owned();
        let cause = match vendor {
            Some((vendor, _)) => {
                format!("the program has the OpenMP runtime of {vendor}, {name}, which symmap can't hook")
            }
            None if at_load::disabled().hook => "SYMMAP_DISABLE has turned the hook off".into(),
            None => format!("{name} can't be hooked, as only those of LLVM 19 to 23 can"),
        };
        let vendor = vendor.map(|(vendor, _)| vendor);
        // A program that has only threads, or only OpenACC, may have a part of the routines.
        let has_no_maps =
            || (routines::has_openacc() || vendor == Some(Vendor::Unknown)) && !routines::may_have_devices();
        if !routines::bind(library) && !has_no_maps() {
            return Err(Error::Offload(format!(
                "{cause}. It lacks the routines of OpenMP 4.5 by which symmap could ask it where an array is mapped. Link the \
                 program with its compiler's offload flags, and with the shared runtime."
            )));
        }
        llvm::start_unhooked(&library);
        let reason = Error::Unsupported(format!("{cause}, so all maps are local."));
        openmp::register_runtime(Box::leak(Box::new(Unhooked {
            name,
            reason,
            vendor,
            is_libgomp: is_libgomp(&library),
        })))?;
        expect_untracked_maps();
        Ok(())
    };
    SERVED.get_or_init(serve).clone()
}

/// Has OpenACC's maps looked up too, if the program has any. Those never pass through the hook.
pub fn register_openacc() -> Result<()> {
    let is_openacc = |name: &CStr| [&b"GOACC_"[..], b"acc_"].iter().any(|prefix| name.to_bytes().starts_with(prefix));
    // Every libgomp has OpenACC, and any other library that has it is loaded for that.
    let is_used = |library: &Object| {
        !is_libgomp(library)
            || !loader::objects_where(|other| !other.is(library) && other.refers_to(is_openacc)).is_empty()
    };
    if !routines::has_openacc()
        && let Some(library) =
            loader::objects_where(|it| it.symbol(c"acc_deviceptr").is_some()).into_iter().find(is_used)
        && routines::bind_openacc(&library)
    {
        expect_untracked_maps();
        if is_libgomp(&library) {
            openacc::allow_lookups(&library)?;
        }
    }
    Ok(())
}

struct Unhooked {
    name: String,
    reason: Error,
    vendor: Option<Vendor>,
    is_libgomp: bool,
}

impl OffloadRuntime for Unhooked {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn device_count(&self) -> u32 {
        routines::device_count()
    }

    fn default_device(&self) -> i64 {
        if self.device_count() == 0 { 0 } else { routines::default_device() }
    }

    fn may_have_used(&self, device: DeviceId) -> bool {
        // Cray's ignores the device that a construct names.
        self.vendor != Some(Vendor::Cray) || self.default_device() == i64::from(device.0)
    }

    fn device_address(&self, host: HostAddress, device: DeviceId) -> Option<DeviceAddress> {
        let address =
            if self.is_libgomp { gnu::device_address(host, device) } else { routines::mapped_address(host, device) };
        // Where maps allocate nothing, as under unified shared memory, an address maps to itself.
        address.filter(|address| address.get() != host.get())
    }

    fn hides_copy(&self, host: HostAddress, device: DeviceId) -> bool {
        !self.is_libgomp && !routines::tells_mapped_addresses() && routines::is_present(host, device)
    }

    fn probe(&self, _: DeviceId) -> Result<Memory> {
        Err(self.reason.clone())
    }

    fn target_alloc(&self, bytes: usize, device: DeviceId) -> Option<DeviceAddress> {
        routines::allocate(bytes, device).ok().map(DeviceAddress::new)
    }

    unsafe fn target_free(&self, address: DeviceAddress, device: DeviceId) {
        // SAFETY: as the caller promises.
        unsafe { routines::free(address.get(), device) }
    }

    fn original_allocate(&self, _: usize, _: Memory) -> Option<DeviceAddress> {
        unreachable!("only the hook allocates so")
    }

    unsafe fn original_free(&self, _: DeviceAddress, _: Memory) {
        unreachable!("only the hook allocates so")
    }
}
