//! Lets a program use OpenACC beside OpenMP. OpenACC's buffers are local.
//!
//! `acc_init` refuses a GPU that is active already, and symmap's probe or a look-up activates it. `acc_set_device_type` does the same
//! work without that check, so it is called instead.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::base::error::Result;
use crate::sys::loader::{self, CallsBy, Object};

/// `acc_device_default`, which `ACC_DEVICE_TYPE` decides.
const DEFAULT_TYPE: c_int = 1;

loader::originals! {
    static INIT = c"acc_init": fn(c_int);
    static SET_TYPE = c"acc_set_device_type": fn(c_int);
}

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static HAS_LOOKUPS: AtomicBool = AtomicBool::new(false);

pub(super) fn install(libgomp: &Object) -> Result<()> {
    if SET_TYPE.try_get().is_none() && SET_TYPE.bind(libgomp) {
        loader::interpose(libgomp, &[INIT.replaced_by(init)], CallsBy::Everyone)
    } else {
        Ok(())
    }
}

/// Call it before symmap first asks OpenACC where an address is mapped. It needs no hook.
pub fn allow_lookups(libgomp: &Object) -> Result<()> {
    HAS_LOOKUPS.store(true, Relaxed);
    install(libgomp)
}

/// Starts OpenACC. Call it once the probe has started a GPU, if the program uses OpenACC.
pub fn start() {
    if let Some(set_type) = SET_TYPE.try_get().filter(|_| !IS_STARTED.swap(true, Relaxed)) {
        // SAFETY: the function has no precondition.
        unsafe { set_type(DEFAULT_TYPE) };
    }
}

/// Whether OpenACC is started. The GPU's plugin then allocates outside OpenMP constructs too.
pub fn is_started() -> bool {
    IS_STARTED.load(Relaxed)
}

unsafe extern "C" fn init(device_type: c_int) {
    // SAFETY: the argument is passed on.
    unsafe {
        if is_started() || HAS_LOOKUPS.load(Relaxed) { SET_TYPE.get()(device_type) } else { INIT.get()(device_type) }
    }
}
