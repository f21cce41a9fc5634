//! The slots of flang's allocator registry, from which CUDA Fortran's attributes take their memory.
//!
//! flang's runtime is a static library. Its registry is initialised data, with no constructor to undo our work.

use std::ffi::c_void;

use super::memory;
use crate::base::error::Error;
use crate::diag::report;
use crate::memory::Kind;
use crate::sys::loader;

#[repr(C)]
struct RegistrySlot {
    /// The second argument names a stream, and may be null.
    allocate: Option<extern "C" fn(usize, *mut i64) -> *mut c_void>,
    free: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// The kinds of slots 1 to 4. Slot 0 is flang's own `malloc`.
const KINDS: [Kind; 4] = [Kind::Pinned, Kind::Device, Kind::Managed, Kind::Unified];

/// Fills those slots that are empty, if flang's runtime is in the program. Only the constructor calls this.
pub fn fill_slots() {
    let name = c"_ZN7Fortran7runtime17allocatorRegistryE";
    let Some(registry) = loader::find_object(|object| object.symbol(name)) else { return };
    for (index, allocate) in [allocate::<0>, allocate::<1>, allocate::<2>, allocate::<3>].into_iter().enumerate() {
        // SAFETY: the registry is seven slots of writable data, and nobody uses an empty one.
        let slot = unsafe { &mut *(registry as *mut RegistrySlot).wrapping_add(1 + index) };
        if slot.allocate.is_none() {
            *slot = RegistrySlot { allocate: Some(allocate), free: Some(free) };
        }
    }
}

/// flang can pass on no cause, so it is printed.
fn tell(error: &Error) {
    report::record(error);
    report::warn(error);
}

extern "C" fn allocate<const INDEX: usize>(bytes: usize, _: *mut i64) -> *mut c_void {
    memory::allocate(bytes, KINDS[INDEX], None).inspect_err(tell).unwrap_or(0) as *mut c_void
}

unsafe extern "C" fn free(address: *mut c_void) {
    // SAFETY: flang has given the block up.
    unsafe { memory::free(address as usize) }.unwrap_or_else(|error| tell(&error));
}
