//! Keeps the communication libraries usable until symmap has finalized them, which may be very late in the process's exit.
//!
//! Two things would get in the way. MPICH 5 leaves its launcher in an exit handler, which would run before the handlers that
//! the program registered earlier. And the loader may destruct a module that a library has opened, such as UCX, before the
//! code that needs it. So MPI's exit handlers are put off, and the modules' destructors are hidden from the loader.

use std::ffi::{CString, c_int, c_void};

use crate::sys::exit::{self, LibraryHooks};
use crate::sys::loader::{self, Object};
use crate::sys::locks::Mutex;

/// An exit handler that MPI has registered.
struct ExitHandler {
    function: unsafe extern "C" fn(*mut c_void),
    argument: usize,
}

/// A shared object that was opened while a library started.
struct Module {
    path: CString,
    /// The true size of its list of destructors, while the loader is shown an empty list.
    hidden_bytes: Option<usize>,
}

/// MPI's exit handlers, oldest first.
static HANDLERS: Mutex<Vec<ExitHandler>> = Mutex::new(Vec::new());
static MODULES: Mutex<Vec<Module>> = Mutex::new(Vec::new());

/// Runs `start`, which starts `mpi` or a library on top of it, and notes the exit handlers and modules that this adds.
pub fn record_start<T>(mpi: Option<Object>, start: impl FnOnce() -> T) -> T {
    exit::set_library_hooks(LibraryHooks { on_successful_exit: hide_destructors, after_last_moment: run_handlers });
    // An MPI that is linked statically shares its imports with the program, whose handlers must stay as they are.
    let is_shared_library =
        |mpi: &Object| [Object::own(), Object::executable()].iter().flatten().all(|other| !other.is(mpi));
    if let Some(mpi) = mpi.filter(is_shared_library) {
        // If this fails, the handlers run early.
        let _ = loader::rebind_imports(&mpi, c"__cxa_atexit", register as *const () as usize);
    }

    let loaded_before = loaded_paths();
    let result = start();
    let opened = loaded_paths().into_iter().filter(|path| !loaded_before.contains(path));
    MODULES.lock().extend(opened.map(|path| Module { path, hidden_bytes: None }));
    result
}

/// Gives the modules their destructors back. Call it before a library finalizes, since the library then unloads them.
pub fn before_finalize() {
    for_each_module(|object, module| {
        if let Some(bytes) = module.hidden_bytes.take() {
            loader::swap_destructor_bytes(object, bytes);
        }
    });
    MODULES.lock().clear();
}

/// Replaces MPI's `__cxa_atexit`.
extern "C" fn register(function: unsafe extern "C" fn(*mut c_void), argument: usize) -> c_int {
    HANDLERS.lock().push(ExitHandler { function, argument });
    0
}

fn loaded_paths() -> Vec<CString> {
    loader::objects_where(|_| true).iter().map(|object| object.path().to_owned()).collect()
}

/// Calls `change` on each module that is still loaded.
fn for_each_module(mut change: impl FnMut(&Object, &mut Module)) {
    for module in MODULES.lock().iter_mut() {
        loader::find_object(|object| (object.path() == &*module.path).then(|| change(&object, module)));
    }
}

/// Makes the loader skip the modules' destructors.
fn hide_destructors() {
    for_each_module(|object, module| {
        if module.hidden_bytes.is_none() {
            module.hidden_bytes = loader::swap_destructor_bytes(object, 0);
        }
    });
}

/// Runs MPI's exit handlers, newest first.
fn run_handlers() {
    // The lock is released before each call, since a handler may register another.
    let newest = || HANDLERS.lock().pop();
    while let Some(ExitHandler { function, argument }) = newest() {
        // SAFETY: the library has registered this function with this argument, and is still loaded.
        unsafe { function(argument as *mut c_void) };
    }
}
