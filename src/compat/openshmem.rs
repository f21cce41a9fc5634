//! Patches that every OpenSHMEM library gets before it starts.

use std::ffi::c_int;

use super::{heap_mapping, open_mpi};
use crate::base::error::Result;
use crate::settings::table::SYMMETRIC_SIZE;
use crate::sys::loader::{self, Object};

/// The variables in which a user may give the size of the library's heap. The first that is set counts.
pub const HEAP_VARIABLES: [&str; 3] = ["SHMEM_SYMMETRIC_HEAP_SIZE", open_mpi::HEAP_VARIABLE, SYMMETRIC_SIZE.name];

/// The variable from which the loaded library takes the size of its heap.
pub fn heap_variable() -> &'static str {
    if open_mpi::library().is_some() { open_mpi::HEAP_VARIABLE } else { SYMMETRIC_SIZE.name }
}

/// Has `library` find `bytes` as the size of its heap, whatever the environment says. With `None` it finds no size.
pub fn set_heap_size(library: &Object, bytes: Option<u64>) -> Result<()> {
    heap_mapping::note_heap_size(bytes);
    let variables = HEAP_VARIABLES.into_iter().map(|name| (name, bytes.filter(|_| name == heap_variable())));
    loader::tell_settings(library, variables)
}

/// Whether `library` is OSHMPI, and has been started.
pub fn is_oshmpi_started(library: &Object) -> bool {
    // SAFETY: the structure starts with the flag.
    library.symbol(c"OSHMPI_global").is_some_and(|state| unsafe { (state as *const c_int).read() } != 0)
}

/// Patches `library`, which is about to start with a heap of `heap_bytes`, or of its default size.
pub fn before_start(library: &Object, heap_bytes: Option<u64>) -> Result<()> {
    let Some(executable) = Object::executable() else { return Ok(()) };
    set_heap_size(library, heap_bytes)?;
    // A library that is linked statically is in symmap's own object, whose other imports must stay as they are.
    if Object::own().is_some_and(|own| own.is(library)) {
        return Ok(());
    }
    point_at_static_data(library, &executable)?;
    drop_exit_handler(library)?;
    heap_mapping::share_heap(library);
    open_mpi::before_start(heap_bytes.unwrap_or(0))
}

/// Gives `library` the two symbols that enclose the program's static data. An executable that wasn't linked with the
/// library doesn't export them, and the library would then find those of some other object.
fn point_at_static_data(library: &Object, executable: &Object) -> Result<()> {
    loader::rebind_imports(library, c"__data_start", executable.data_start())?;
    loader::rebind_imports(library, c"_end", executable.extent().end)?;
    Ok(())
}

/// Keeps `library` from registering an exit handler. That handler finalizes, and so waits for every PE: also after a
/// failure, in a forked child, and before the program's destructors. symmap's own handler takes its place.
fn drop_exit_handler(library: &Object) -> Result<()> {
    extern "C" fn ignore() -> c_int {
        0
    }

    for name in [c"on_exit", c"__cxa_atexit"] {
        loader::rebind_imports(library, name, ignore as *const () as usize)?;
    }
    Ok(())
}
