//! Finds out whether anything but symmap may call OpenSHMEM or MPI, from the functions that the loaded objects import.

use std::ffi::CStr;

use crate::sys::loader::{self, Object};
use crate::sys::locks::Mutex;

/// How the names of the libraries' functions start, in C and in Fortran. The last is for the handles of MPI's C++ bindings.
const FUNCTIONS: [&str; 8] = ["MPI_", "MPIX_", "PMPI", "mpi_", "pmpi_", "shmem", "pshmem", "_ZN3MPI"];

/// symmap's own, although it has the prefix of OpenSHMEM.
const OWN_FUNCTIONS: &str = "shmem_partition_";

/// How the file names of the libraries' own parts start. Any other object counts as the program's.
const LIBRARY_FILES: [&str; 10] = [
    "libmpi.",
    "libmpi_",
    "libmpich",
    "libmpicxx.",
    "libmpifort.",
    "liboshmem.",
    "liboshmpi.",
    "libsma.",
    "libmca_",
    "mca_",
];

fn is_library_function(symbol: &CStr) -> bool {
    let name = symbol.to_str().unwrap_or_default();
    FUNCTIONS.iter().any(|prefix| name.starts_with(prefix)) && !name.starts_with(OWN_FUNCTIONS)
}

/// Whether the program, or a library of its, imports a function of OpenSHMEM's or MPI's. In a Rust program, the executable does.
/// A program that looks symmap's functions up at run time, as an interpreter does, counts too, since it may look up any others.
pub fn may_exist() -> bool {
    /// The answer, and how many objects had been loaded when it was found.
    static KNOWN: Mutex<Option<(u64, bool)>> = Mutex::new(None);
    let loads = loader::count_loads();
    if let Some((_, answer)) = KNOWN.lock().filter(|&(then, _)| then == loads) {
        return answer;
    }
    let own_library = loader::own_library();
    let is_caller = |object: &Object| {
        object.extent() != own_library
            && object.refers_to(is_library_function)
            && !LIBRARY_FILES.iter().any(|prefix| object.file_name().starts_with(prefix))
    };
    let imports_symmap =
        |object: &Object| object.extent() != own_library && object.refers_to(|name| name == c"symmap_init");
    let answer = !loader::objects_where(is_caller).is_empty() || loader::objects_where(imports_symmap).is_empty();
    *KNOWN.lock() = Some((loads, answer));
    answer
}
