//! Where the program has made the call that is under way. It walks the stack, so only the statistics and the trace ask.

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::label::file_and_line;
use crate::sys::loader;
use crate::sys::locks::Mutex;

/// How the names of the functions start that lie between the program and the library: those of this crate and the ones that it
/// calls through, of the C++ header, and of the Fortran module under gfortran and flang.
const OWN_FUNCTIONS: [&str; 9] = [
    "symmap::",
    "<symmap::",
    "core::",
    "<core::",
    "backtrace::",
    "_ZN6symmap",
    "_ZNK6symmap",
    "__symmap_MOD_",
    "_QMsymmapP",
];

/// The source files of symmap's that are compiled into the program.
const OWN_FILES: [&str; 2] = ["symmap.hpp", "symmap.f90"];

/// The place of each return address that has been met, or `None` for one in symmap.
static PLACES: Mutex<FxHashMap<usize, Option<&'static str>>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// The innermost place on this thread's stack that is the program's: `heat.c:41`, or `heat+0x1a2b` without `-g`.
pub fn here() -> &'static str {
    let mut place = None;
    backtrace::trace(|frame| {
        let address = frame.ip() as usize;
        let known = PLACES.lock().get(&address).copied();
        place = known.unwrap_or_else(|| {
            let place = place_of(address).map(|place| &*place.leak());
            *PLACES.lock().entry(address).or_insert(place)
        });
        place.is_none()
    });
    place.unwrap_or("an unknown place")
}

/// Describes the call that returns to `address`, unless symmap's own code makes it.
fn place_of(address: usize) -> Option<String> {
    if loader::own_library().contains(&address) {
        return None;
    }
    // One entry for each function that is inlined there, the innermost first.
    let mut functions = Vec::new();
    backtrace::resolve(address as *mut _, |symbol| {
        let name = symbol.name().map(|name| name.to_string()).unwrap_or_default();
        let is_own = OWN_FUNCTIONS.iter().any(|prefix| name.starts_with(prefix))
            || symbol.filename().is_some_and(|path| OWN_FILES.iter().any(|file| path.ends_with(file)));
        let line = symbol.filename().zip(symbol.lineno().filter(|&line| line > 0));
        functions.push((!is_own).then(|| line.map(|(path, line)| file_and_line(&path.to_string_lossy(), line))));
    });
    let line = if functions.is_empty() { None } else { functions.into_iter().flatten().next()? };
    Some(line.unwrap_or_else(|| loader::describe_address(address)))
}
