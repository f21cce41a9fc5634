//! Recognizes the vendors' OpenMP runtimes, none of which symmap hooks.

use std::ffi::CStr;
use std::path::PathBuf;

use crate::sys::loader::{self, Object};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Cray,
    Amd,
    Intel,
    /// The runtime is linked into the executable, where nothing tells whose it is.
    Unknown,
}

impl std::fmt::Display for Vendor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Nvidia => "NVIDIA's compilers (NVHPC)",
            Self::Cray => "Cray's compilers (CCE)",
            Self::Amd => "AMD's compilers (ROCm or AOMP)",
            Self::Intel => "Intel's compilers",
            Self::Unknown => "a static library",
        })
    }
}

fn folder_of(object: &Object) -> PathBuf {
    let mut path = PathBuf::from(&*object.path().to_string_lossy());
    path.pop();
    path
}

/// Whose fork of libomptarget `library` is, unless it is LLVM's own.
fn maker_of(library: &Object) -> Option<Vendor> {
    let folder = folder_of(library);
    // MKL brings Intel's host runtime to programs of any compiler.
    let is_beside_intel_s = Object::named("libiomp5.so").is_some_and(|host| folder_of(&host) == folder);
    if is_beside_intel_s || library.symbol(c"ompx_get_device_from_ptr").is_some() {
        return Some(Vendor::Intel);
    }
    let is_amd_s = |name: &str| {
        matches!(name.trim_end_matches(|c: char| c.is_ascii_digit() || "-_.".contains(c)), "rocm" | "aomp")
    };
    let mut names =
        folder.iter().rev().filter_map(|name| name.to_str()).skip_while(|&name| matches!(name, "lib" | "llvm"));
    (library.symbol(c"ompx_get_team_procs").is_some() || names.next().is_some_and(is_amd_s)).then_some(Vendor::Amd)
}

/// The vendor's runtime that the program offloads through, and its library.
///
/// A library that a vendor's compiler has built brings that runtime into programs of any compiler. So it doesn't count beside
/// libomptarget, or beside code that offloads through libgomp. NVIDIA's and Cray's still tell their maps through OpenACC.
pub fn find() -> Option<(Vendor, Object)> {
    if let Some(library) = Object::named("libomptarget.so") {
        return maker_of(&library).zip(Some(library));
    }
    let linked_in = Object::executable()
        .filter(|it| [c"omp_get_num_devices", c"omp_target_is_present"].iter().any(|name| it.symbol(name).is_some()));
    let runtimes = [
        (Vendor::Nvidia, Object::named("libnvomp.so")),
        (Vendor::Cray, Object::named("libcrayacc")),
        (Vendor::Unknown, linked_in),
    ];
    let is_gcc_s =
        |name: &CStr| [&b"GOMP_target"[..], b"GOACC_"].iter().any(|prefix| name.to_bytes().starts_with(prefix));
    let found = runtimes.into_iter().find_map(|(vendor, library)| Some((vendor, library?)))?;
    loader::objects_where(|object| !object.is(&found.1) && object.refers_to(is_gcc_s)).is_empty().then_some(found)
}
