//! Whether the running MPI takes messages in a device's memory.

use super::mpi_library::is_running;
use crate::compat::gpu_aware_mpi;
use crate::settings::at_load;
use crate::settings::value::GpuMpi;
use crate::sys::loader::{self, Object};
use crate::{device, openmp};
use std::ffi::c_int;

/// The kinds of device memory that an MPI can be asked about, each with MPICH's `MPIX_GPU_SUPPORT_` constant.
#[derive(Clone, Copy)]
pub enum GpuMemory {
    Nvidia = 0,
    Amd = 2,
}

/// Whether messages may lie in such `memory`: because the running MPI says so, unless the `setting` overrules that.
pub fn takes_memory(memory: GpuMemory, setting: GpuMpi) -> bool {
    if setting != GpuMpi::IfItSaysSo {
        return setting == GpuMpi::Always;
    }
    // Cray's takes it only with this setting, whatever it was built for.
    let is_cray_mpi = ["cray", "gnu", "nvidia", "amd", "aocc", "intel"]
        .iter()
        .any(|it| Object::named(&format!("libmpi_{it}")).is_some());
    if is_cray_mpi && std::env::var_os("MPICH_GPU_SUPPORT_ENABLED").is_none_or(|value| value != "1") {
        return false;
    }
    let find = |name| loader::find_object(|object| object.symbol(name));
    // This comes first, as MPICH 3.4's other queries fail an assertion.
    if let Some(query) = find(c"MPIX_GPU_query_support") {
        // SAFETY: this is its signature in the libraries that derive from MPICH.
        let query = unsafe { std::mem::transmute::<usize, extern "C" fn(c_int, &mut c_int) -> c_int>(query) };
        let mut answer = 0;
        return query(memory as c_int, &mut answer) == 0 && answer == 1;
    }
    let (query, platform) = match memory {
        GpuMemory::Nvidia => (find(c"MPIX_Query_cuda_support"), "cuda"),
        GpuMemory::Amd => (find(c"MPIX_Query_rocm_support"), "rocm"),
    };
    // SAFETY: this is the signature of both in Open MPI.
    query.is_some_and(|query| unsafe { std::mem::transmute::<usize, extern "C" fn() -> c_int>(query) }() == 1)
        && !gpu_aware_mpi::ucx_lacks(platform)
}

/// Whether this process may have devices that only OpenMP reaches, and MPI takes their memory. It starts no device.
pub fn takes_memory_of_openmp_devices(setting: GpuMpi) -> bool {
    let has_own_driver = device::find_driver() && !at_load::disabled().gpu_driver;
    let may_have_such_devices = openmp::has_unhooked_devices() && (device::hsa::is_loaded() || !has_own_driver);
    may_have_such_devices
        && is_running()
        && (setting == GpuMpi::Always || (device::hsa::is_loaded() && takes_memory(GpuMemory::Amd, setting)))
}
