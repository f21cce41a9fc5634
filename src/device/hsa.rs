//! AMD's HSA runtime, loaded at run time. The declarations follow `hsa.h` and `hsa_ext_amd.h`.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use libloading::Library;

use crate::base::error::{Error, Result};
use crate::sys::loader::{self, Object};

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

/// The values of `hsa_amd_pointer_type_t` for memory that the runtime has allocated, here, in another process or as virtual memory.
const ALLOCATED: [u32; 3] = [1, 4, 6];
const AGENT_INFO_DEVICE: u32 = 17;
const DEVICE_TYPE_GPU: u32 = 1;

/// The start of `hsa_amd_pointer_info_t`. The runtime fills no more than `size` says.
#[derive(Default)]
#[repr(C)]
struct PointerInfo {
    size: u32,
    kind: u32,
    agent_base: usize,
    host_base: usize,
    bytes: usize,
    user_data: usize,
    owner: u64,
}

loader::originals! {
    static POINTER_INFO = c"hsa_amd_pointer_info": fn(usize, *mut PointerInfo, usize, usize, usize) -> u32;
    static AGENT_INFO = c"hsa_agent_get_info": fn(u64, u32, *mut u32) -> u32;
}

/// Notes the runtime, if something in the process has loaded it. This neither loads it nor starts it.
pub fn look_for_runtime() {
    if let Some(library) = Object::named(LIBRARY).filter(|library| AGENT_INFO.bind(library)) {
        POINTER_INFO.bind(&library);
    }
}

/// Whether [`look_for_runtime`] has found it.
pub fn is_loaded() -> bool {
    POINTER_INFO.try_get().is_some()
}

/// The allocation that holds `address`, and the handle of its GPU, if that is a GPU's own memory.
pub fn device_allocation(address: usize) -> Option<(Range<usize>, u64)> {
    let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
    // SAFETY: the address is only looked up, and no list of agents is asked for. A runtime that is not started gives an error.
    let status = unsafe { POINTER_INFO.try_get()?(address, &mut info, 0, 0, 0) };
    if status != SUCCESS || !ALLOCATED.contains(&info.kind) {
        return None;
    }
    let mut device_type = 0;
    // SAFETY: the runtime writes one enumerator.
    let status = unsafe { AGENT_INFO.get()(info.owner, AGENT_INFO_DEVICE, &mut device_type) };
    (status == SUCCESS && device_type == DEVICE_TYPE_GPU)
        .then(|| (info.agent_base..info.agent_base + info.bytes, info.owner))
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
