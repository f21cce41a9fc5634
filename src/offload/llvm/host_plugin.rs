//! The host-offload plugin's allocations, which are calls of `malloc` and `free` through libomptarget's GOT.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::address::DeviceAddress;
use crate::base::error::Result;
use crate::base::ids::Memory;
use crate::offload::placement::{Frame, route, with_frame};
use crate::sys::loader::{self, Caller, Object};

/// The size of the probe's block. It is too large for libomptarget's pool, and nothing that libomptarget asks for by itself.
pub const PROBE_BYTES: usize = 100_003;

/// The return address of the one `malloc` call that is for device memory. A probe finds it.
static DEVICE_SITE: AtomicUsize = AtomicUsize::new(0);

pub fn install(library: &Object) -> Result<()> {
    loader::rebind_imports(library, c"free", free as *const () as usize)?;
    loader::rebind_imports(library, c"malloc", malloc_shim as *const () as usize)?;
    Ok(())
}

crate::with_caller!(fn malloc_shim => malloc);

extern "C" fn malloc(bytes: usize, caller: Caller) -> *mut c_void {
    if bytes == PROBE_BYTES && with_frame(|frame| matches!(frame, Some(Frame::Probe(_)))) {
        DEVICE_SITE.store(caller.address(), Relaxed);
    }
    if caller.address() == DEVICE_SITE.load(Relaxed)
        && let Some(address) = route::allocate(bytes, || Some(Memory::Host))
    {
        return address as *mut c_void;
    }
    // SAFETY: `malloc` has no precondition.
    unsafe { libc::malloc(bytes) }
}

unsafe extern "C" fn free(address: *mut c_void) {
    if !route::free(DeviceAddress::new(address as usize)) {
        // SAFETY: libomptarget is freeing a block that came from `malloc`.
        unsafe { libc::free(address) }
    }
}
