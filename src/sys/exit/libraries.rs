//! Keeps the libraries under symmap whole until it has ended them, which may be very late in the exit of the process.
//!
//! MPICH 5 leaves its launcher in an exit handler, which would run before the handlers that the program has registered
//! earlier. And the loader may destruct a module that a library has opened, such as UCX, before all that needs it.

use std::ffi::{CString, c_int, c_void};

use crate::sys::loader::{self, Object};
use crate::sys::locks::Mutex;

type Handler = unsafe extern "C" fn(*mut c_void);

/// The exit handlers of the MPI library, each with its argument.
static HANDLERS: Mutex<Vec<(Handler, usize)>> = Mutex::new(Vec::new());

/// An object that was opened during a start.
struct Module {
    path: CString,
    /// The size of its list of destructors, while the loader sees an empty one.
    hidden_bytes: Option<usize>,
}

static MODULES: Mutex<Vec<Module>> = Mutex::new(Vec::new());

/// Runs `start`, in which `mpi` or a library above it starts.
pub fn starting<T>(mpi: Option<Object>, start: impl FnOnce() -> T) -> T {
    extern "C" fn register(handler: Handler, argument: usize) -> c_int {
        HANDLERS.lock().push((handler, argument));
        0
    }

    // One that is linked statically shares its imports with the program. If this fails, the handlers run early.
    let is_apart = |mpi: &Object| [Object::own(), Object::executable()].iter().flatten().all(|other| !other.is(mpi));
    let _ =
        mpi.filter(is_apart).map(|mpi| loader::rebind_imports(&mpi, c"__cxa_atexit", register as *const () as usize));

    let paths = || loader::objects_where(|_| true).iter().map(|object| object.path().to_owned()).collect::<Vec<_>>();
    let (before, result) = (paths(), start());
    let opened = paths().into_iter().filter(|path| !before.contains(path));
    MODULES.lock().extend(opened.map(|path| Module { path, hidden_bytes: None }));
    result
}

fn for_each_module(mut change: impl FnMut(&Object, &mut Option<usize>)) {
    for Module { path, hidden_bytes } in MODULES.lock().iter_mut() {
        loader::find_object(|object| (object.path() == &**path).then(|| change(&object, hidden_bytes)));
    }
}

/// From now on, the loader passes over the modules' destructors.
pub(super) fn hide_destructors() {
    for_each_module(|object, hidden| *hidden = hidden.or_else(|| loader::swap_destructor_bytes(object, 0)));
}

/// To be called before a library ends, as it then unloads its modules.
pub fn before_end() {
    for_each_module(|object, hidden| _ = hidden.take().map(|bytes| loader::swap_destructor_bytes(object, bytes)));
    MODULES.lock().clear();
}

pub(super) fn run_handlers() {
    let newest = || HANDLERS.lock().pop();
    while let Some((handler, argument)) = newest() {
        // SAFETY: the library has registered this handler with this argument, and is still loaded.
        unsafe { handler(argument as *mut c_void) };
    }
}
