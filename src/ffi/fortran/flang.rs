//! Serves flang's `pinned`, `device`, `managed` and `unified` attributes from symmap's memory kinds.
//!
//! flang's runtime finds the allocator for each attribute in a slot of its allocator registry. The runtime is a static
//! library, and the registry is initialised data, so no constructor overwrites the slots after symmap has filled them.

use std::ffi::c_void;

use crate::base::error::Error;
use crate::diag::report;
use crate::ffi::memory::free_block;
use crate::memory::{Kind, blocks};
use crate::sys::loader;

#[repr(C)]
struct RegistrySlot {
    /// The second argument names a stream, and may be null.
    allocate: Option<extern "C" fn(usize, *mut i64) -> *mut c_void>,
    free: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// The kinds of slots 1 to 4. Slot 0 is flang's own `malloc`.
const KINDS: [Kind; 4] = [Kind::Pinned, Kind::Device, Kind::Managed, Kind::Unified];

/// Fills the empty slots, if flang's runtime is in the program. Only the library's constructor calls this.
pub fn fill_slots() {
    let name = c"_ZN7Fortran7runtime17allocatorRegistryE";
    let Some(slots) = loader::find_object(|object| object.symbol(name)) else { return };
    for (index, allocate) in [allocate::<0>, allocate::<1>, allocate::<2>, allocate::<3>].into_iter().enumerate() {
        // SAFETY: the registry is seven slots of writable data, and nobody uses an empty one.
        let slot = unsafe { &mut *(slots as *mut RegistrySlot).wrapping_add(1 + index) };
        if slot.allocate.is_none() {
            *slot = RegistrySlot { allocate: Some(allocate), free: Some(free) };
        }
    }
}

/// Prints and records an error, because flang has no way to pass its cause on to the program.
fn report_failure(error: &Error) {
    report::record(error);
    report::warn(error);
}

extern "C" fn allocate<const INDEX: usize>(bytes: usize, _: *mut i64) -> *mut c_void {
    match blocks::allocate(bytes, KINDS[INDEX], None) {
        Ok(address) => address as *mut c_void,
        Err(error) => {
            report_failure(&error);
            std::ptr::null_mut()
        }
    }
}

unsafe extern "C" fn free(address: *mut c_void) {
    // SAFETY: flang no longer uses the block.
    if let Err(error) = unsafe { free_block(address as usize) } {
        report_failure(&error);
    }
}
