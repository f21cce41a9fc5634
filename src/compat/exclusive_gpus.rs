//! Shares out GPUs that are in exclusive-process mode.
//!
//! libomptarget makes a context on every GPU before `main`, and leaves out the GPUs on which that fails. In this mode the quickest PE
//! of a node would so take them all. Its plugin is therefore refused the GPUs that are for the node's other PEs.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::base::error::Error;
use crate::sys::launcher::{self, PlaceOnNode};
use crate::sys::loader::{self, Object};

/// The driver's result for a GPU that another process has.
const DEVICE_UNAVAILABLE: c_int = 46;

loader::originals! {
    static RETAIN_CONTEXT = c"cuDevicePrimaryCtxRetain": fn(*mut usize, c_int) -> c_int;
    static GET_COUNT = c"cuDeviceGetCount": fn(*mut c_int) -> c_int;
    static GET_ATTRIBUTE = c"cuDeviceGetAttribute": fn(*mut c_int, c_int, c_int) -> c_int;
}

static HAS_MET_TAKEN_GPU: AtomicBool = AtomicBool::new(false);

/// Redirects the call of the plugin in `library`, if that has loaded the driver. Call it before each device starts.
pub fn install(library: &Object) {
    if RETAIN_CONTEXT.try_get().is_none()
        && Object::named("libcuda.so").is_some_and(|driver| {
            GET_COUNT.bind(&driver) && GET_ATTRIBUTE.bind(&driver) && RETAIN_CONTEXT.bind(&driver)
        })
    {
        let replacement = retain_context as *const () as usize;
        // A plugin that was linked against the driver has GOT entries in place of a table.
        let _ = loader::rebind_imports(library, c"cuDevicePrimaryCtxRetain", replacement);
        loader::swap_words(library, RETAIN_CONTEXT.get() as usize, replacement);
    }
}

/// Under MPS, the server is the one process that has the GPU.
fn is_exclusive(ordinal: c_int) -> bool {
    const COMPUTE_MODE: c_int = 20;
    const EXCLUSIVE_PROCESS: c_int = 3;
    const MPS_ENABLED: c_int = 133;
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the driver writes an `int`, or after a failure nothing.
        unsafe { GET_ATTRIBUTE.get()(&mut value, attribute, ordinal) };
        value
    };
    attribute(COMPUTE_MODE) == EXCLUSIVE_PROCESS && attribute(MPS_ENABLED) == 0
}

/// Whether a launcher has put this PE's own GPU first, in a list that is otherwise ascending.
fn are_gpus_rotated() -> bool {
    let list = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    !list.split(',').filter_map(|number| number.trim().parse::<u32>().ok()).is_sorted()
}

/// With fewer GPUs in sight than PEs, the launcher has shared them out already, or else no rule gives each PE one.
fn is_for_another_pe(ordinal: c_int) -> bool {
    let mut count = 0;
    // SAFETY: the driver writes an `int`, or after a failure nothing.
    unsafe { GET_COUNT.get()(&mut count) };
    launcher::place_on_node().is_some_and(|PlaceOnNode { rank, processes }| {
        let own = if are_gpus_rotated() { 0 } else { rank };
        count as u64 >= processes && ordinal as u64 % processes != own && is_exclusive(ordinal)
    })
}

unsafe extern "C" fn retain_context(context: *mut usize, ordinal: c_int) -> c_int {
    if is_for_another_pe(ordinal) {
        return DEVICE_UNAVAILABLE;
    }
    // SAFETY: the arguments are passed on.
    let status = unsafe { RETAIN_CONTEXT.get()(context, ordinal) };
    HAS_MET_TAKEN_GPU.fetch_or(status != 0 && is_exclusive(ordinal), Relaxed);
    status
}

/// Why the process has no device, if the cause is this mode.
pub fn why_no_device() -> Option<Error> {
    HAS_MET_TAKEN_GPU.load(Relaxed).then(|| {
        Error::Offload(
            "the program has no offload device, because the GPUs are in exclusive-process mode, and other processes have them. \
             Run no more PEs on a node than it has GPUs, or use MPS."
                .into(),
        )
    })
}
