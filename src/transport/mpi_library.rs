//! The state of whichever MPI library is in the process. These calls are the same in every MPI's binary
//! interface, so they serve a build without the `mpi` feature too: an OpenSHMEM may start an MPI of its own.

use std::ffi::c_int;
use std::sync::LazyLock;

use crate::base::error::{Error, Result};
use crate::compat::gpu_aware_mpi;
use crate::settings::at_load;
use crate::settings::value::GpuMpi;
use crate::sys::loader::{self, Object, Original};
use crate::{device, openmp};

crate::sys::loader::originals! {
    pub static INITIALIZED = c"PMPI_Initialized": fn(*mut c_int) -> c_int;
    static FINALIZED = c"PMPI_Finalized": fn(*mut c_int) -> c_int;
}

/// Whether `object` is an MPI library. A profiler may define all of MPI's functions too, but not `MPI_F_STATUS_IGNORE`.
pub fn is_mpi(object: &Object) -> bool {
    [c"PMPI_Init", c"MPI_F_STATUS_IGNORE"].iter().all(|name| object.symbol(name).is_some())
}

/// The first MPI library in the process.
pub fn find() -> Option<Object> {
    loader::find_object(|object| Some(object).filter(is_mpi))
}

/// Refuses a process with two MPI libraries. Each call would go to the first, with handles that may be the second's.
pub fn check_only_one_is_loaded() -> Result<()> {
    let [first, second, ..] = &loader::objects_where(is_mpi)[..] else { return Ok(()) };
    Err(Error::Library(format!(
        "this process holds two MPI libraries, {:?} and {:?}.\nInstall symmap with MPICC and OSHCC set to the program's \
         compiler wrappers, or build the program and its libraries with symmap's.",
        first.path(),
        second.path()
    )))
}

/// Calls a query that gives a flag. With no MPI in the process, the answer is no.
fn ask(query: &Original<unsafe extern "C" fn(*mut c_int) -> c_int>) -> bool {
    let mut answer = 0;
    // A query is bound only once. After symmap has wrapped it, a new look-up would find the wrapper, which would take
    // this call for the program's.
    if query.try_get().is_some() || find().is_some_and(|library| query.bind(&library)) {
        // SAFETY: both queries may be called at any time, and write one `int`.
        unsafe { query.get()(&mut answer) };
    }
    answer != 0
}

/// Whether MPI is initialized, and not yet finalized.
pub fn is_running() -> bool {
    ask(&INITIALIZED) && !has_ended()
}

pub fn has_ended() -> bool {
    ask(&FINALIZED)
}

/// Whether `address` is that of C's `MPI_IN_PLACE`, in Open MPI or in MPICH.
pub fn is_in_place(address: usize) -> bool {
    address == 1 || address == usize::MAX
}

/// Whether `address` is that of Fortran's `MPI_IN_PLACE`, which is an ordinary integer variable.
pub fn is_fortran_in_place(address: usize) -> bool {
    /// Open MPI's variable, that of MPICH's `mpi_f08`, and a pointer that MPICH sets to that of its other modules.
    static SYMBOLS: LazyLock<[Option<usize>; 3]> = LazyLock::new(|| {
        [c"mpi_fortran_in_place_", c"MPIR_F08_MPI_IN_PLACE", c"MPIR_F_MPI_IN_PLACE"]
            .map(|name| loader::find_object(|object| object.symbol(name)))
    });
    let [open_mpi, mpich_f08, pointer] = *SYMBOLS;
    // SAFETY: the symbol is a pointer, in a library that stays loaded.
    let mpich = pointer.map(|pointer| unsafe { (pointer as *const usize).read_volatile() });
    [open_mpi, mpich_f08, mpich].contains(&Some(address))
}

/// The kinds of device memory that an MPI can be asked about, each with MPICH's `MPIX_GPU_SUPPORT_` constant.
#[derive(Clone, Copy)]
pub enum GpuMemory {
    Nvidia = 0,
    Amd = 2,
}

/// Whether messages may lie in such `memory`: because the running MPI says so, unless the `setting` overrules that.
pub fn takes(memory: GpuMemory, setting: GpuMpi) -> bool {
    if setting != GpuMpi::IfItSaysSo {
        return setting == GpuMpi::Always;
    }
    // Cray's takes it only with this setting, whatever it was built for.
    let is_cray_s = ["cray", "gnu", "nvidia", "amd", "aocc", "intel"]
        .iter()
        .any(|it| Object::named(&format!("libmpi_{it}")).is_some());
    if is_cray_s && std::env::var_os("MPICH_GPU_SUPPORT_ENABLED").is_none_or(|value| value != "1") {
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
        && (setting == GpuMpi::Always || (device::hsa::is_loaded() && takes(GpuMemory::Amd, setting)))
}
