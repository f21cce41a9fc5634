//! AMD's HSA runtime, loaded at run time. The declarations follow `hsa.h` and `hsa_ext_amd.h`.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use libloading::Library;

use crate::base::error::{Error, Result};

const LIBRARY: &str = "libhsa-runtime64.so.1";

const SUCCESS: u32 = 0;
/// What `hsa_init` gives on a machine with no AMD GPU. Distributions install the library with LLVM.
const OUT_OF_RESOURCES: u32 = 0x1008;

const ATTRIBUTE_GLOBAL_FLAG: u64 = 0;
const COARSE_GRAINED: u64 = 1;

#[repr(C)]
struct AttributePair {
    attribute: u64,
    value: u64,
}

type SetAttributes = unsafe extern "C" fn(*mut c_void, usize, *mut AttributePair, usize) -> u32;

fn failure(what: impl std::fmt::Display) -> Error {
    Error::Library(format!("the HSA runtime doesn't work: {what}. Repair it, or take {LIBRARY} off the loader's path."))
}

/// Loads and starts the runtime, and gives its function that sets attributes. There is none without an AMD GPU.
fn start() -> Result<Option<SetAttributes>> {
    // SAFETY: the runtime's constructors have no precondition.
    let Ok(library) = (unsafe { Library::new(LIBRARY) }) else { return Ok(None) };
    let library = Box::leak(Box::new(library));
    // SAFETY: this is the function's signature.
    let init = unsafe { library.get::<unsafe extern "C" fn() -> u32>("hsa_init") };
    let init = init.map_err(|_| failure("it lacks hsa_init"))?;
    // SAFETY: the function counts its calls, and has no precondition.
    match unsafe { init() } {
        SUCCESS => {}
        OUT_OF_RESOURCES => return Ok(None),
        status => return Err(failure(format_args!("hsa_init gave {status:#x}"))),
    }
    // SAFETY: this is the function's signature.
    let set = unsafe { library.get::<SetAttributes>("hsa_amd_svm_attributes_set") };
    set.map(|set| Some(*set)).map_err(|_| failure("it lacks hsa_amd_svm_attributes_set"))
}

/// Where there is an AMD GPU, lets it cache `pages` until a kernel ends, which it needs for full speed.
pub fn set_coarse_grained(pages: &Range<usize>) -> Result<()> {
    static SET: OnceLock<Result<Option<SetAttributes>>> = OnceLock::new();
    let Some(set) = SET.get_or_init(start).clone()? else { return Ok(()) };
    let mut pair = AttributePair { attribute: ATTRIBUTE_GLOBAL_FLAG, value: COARSE_GRAINED };
    // SAFETY: the runtime is started, checks the range, and reads one pair.
    match unsafe { set(pages.start as *mut c_void, pages.len(), &mut pair, 1) } {
        SUCCESS => Ok(()),
        status => Err(failure(format_args!("hsa_amd_svm_attributes_set gave {status:#x}"))),
    }
}
