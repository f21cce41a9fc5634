//! The host-offload plugin's allocations, which are calls of `malloc` and `free` through libomptarget's GOT.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::Result;
use crate::ids::Memory;
use crate::loader::{self, Caller, Object};
use crate::offload::construct::{self, Kind};
use crate::offload::{allocator, device};

/// Above libomptarget's default pool, and no size that it would ask for on its own account.
pub const PROBE_BYTES: usize = 100_003;

/// The return address of the one `malloc` call that is for device memory. A probe finds it.
static DEVICE_SITE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static PROBED: Cell<Option<Memory>> = const { Cell::new(None) };
}

pub fn install(library: &Object) -> Result<()> {
    loader::rebind_imports(library, c"free", free as *const () as usize)?;
    loader::rebind_imports(library, c"malloc", malloc_shim as *const () as usize).map(drop)
}

pub fn start_probe() {
    PROBED.set(None);
}

/// Tells this thread's probe, if it is in one, whose plugin its allocation has reached.
pub fn note_probe(memory: impl FnOnce() -> Option<Memory>) -> bool {
    let is_probing = construct::with_innermost(|construct| construct.is_some_and(|inner| inner.kind == Kind::Probe));
    if is_probing {
        PROBED.set(memory());
    }
    is_probing
}

/// What this thread's last probe reached.
pub fn probed_memory() -> Option<Memory> {
    PROBED.get()
}

crate::with_caller!(fn malloc_shim => malloc);

extern "C" fn malloc(bytes: usize, caller: Caller) -> *mut c_void {
    if bytes == PROBE_BYTES && note_probe(|| Some(Memory::Host)) {
        DEVICE_SITE.store(caller.address(), Relaxed);
    }
    if caller.address() == DEVICE_SITE.load(Relaxed)
        && let Some(address) = device::runtime().and_then(|runtime| allocator::route_allocation(runtime, bytes))
    {
        return address as *mut c_void;
    }
    // SAFETY: `malloc` has no precondition.
    unsafe { libc::malloc(bytes) }
}

unsafe extern "C" fn free(address: *mut c_void) {
    if !allocator::route_free(address as usize) {
        // SAFETY: libomptarget is freeing a block that came from `malloc`.
        unsafe { libc::free(address) }
    }
}
