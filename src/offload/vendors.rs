//! Recognizes the offload runtimes that symmap can't hook, so that the error can name the one that the program has.

use std::path::Path;

use crate::base::error::Error;
use crate::sys::loader::Object;

const INTEL: &str = "Intel's compilers";

fn path_of(object: &Object) -> String {
    object.path().to_string_lossy().into_owned()
}

/// The first such runtime in the process: whose compilers it belongs to, and its library.
fn find() -> Option<(&'static str, Object)> {
    let libomptarget = Object::named("libomptarget.so");
    let is_in = |folder: &str| libomptarget.filter(|library| path_of(library).to_lowercase().contains(folder));
    // MKL brings Intel's host runtime to programs of any compiler. Its own libomptarget lies beside it.
    let is_beside =
        |host: &Object, library: Object| Path::new(&path_of(host)).parent() == Path::new(&path_of(&library)).parent();
    let intel = Object::named("libiomp5.so").filter(|host| libomptarget.is_none_or(|library| is_beside(host, library)));
    let runtimes = [
        ("NVIDIA's compilers (NVHPC)", Object::named("libnvomp.so")),
        ("Cray's compilers (CCE)", Object::named("libcrayacc")),
        ("AMD's compilers (ROCm or AOMP)", is_in("rocm").or(is_in("aomp"))),
        (INTEL, intel),
    ];
    runtimes.into_iter().find_map(|(name, library)| Some((name, library?)))
}

/// Whether the only such runtime is the one that MKL brings, which can map nothing by itself.
#[cfg(feature = "mpi")]
pub fn is_only_from_mkl() -> bool {
    find().is_some_and(|(name, _)| name == INTEL) && Object::named("libomptarget.so").is_none()
}

/// The error that explains why no device can be hooked, if the process has such a runtime.
pub fn unsupported_runtime() -> Option<Error> {
    find().map(|(name, library)| {
        Error::Offload(format!(
            "the program has the OpenMP runtime of {name}, {}, whose maps symmap can't make symmetric. Build the \
             offload code with clang 19 to 23, or with GCC 12 to 16.",
            path_of(&library)
        ))
    })
}
