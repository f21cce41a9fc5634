//! The state of whichever MPI library is in the process. These calls are the same in every MPI's binary
//! interface, so they serve a build without the `mpi` feature too: an OpenSHMEM may start an MPI of its own.

use std::ffi::c_int;
use std::sync::LazyLock;

use crate::base::error::{Error, Result};
use crate::sys::loader::{self, Object, Original};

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
