//! Puts off libgomp's frees until the end of a `target data` region is complete.
//!
//! Before GCC 14, libgomp removes a mapping at the first entry that names it, and goes on using it for later ones:
//! the other members of a struct, or a second clause on one buffer. That is harmless while the block is the region's
//! own, but symmap gives each buffer its own block, which is freed together with its mapping.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use crate::base::error::Result;
use crate::sys::loader::{self, Object};

type Frees = RefCell<Vec<Box<dyn FnOnce()>>>;

thread_local! {
    /// The frees that are put off, while this thread is inside [`with_frees_put_off`]. Otherwise null.
    static PUT_OFF: Cell<*const Frees> = const { Cell::new(std::ptr::null()) };
}

pub(super) fn install(libgomp: &Object) -> Result<()> {
    loader::rebind_imports(libgomp, c"free", free as *const () as usize)?;
    Ok(())
}

/// Runs `free`, which says whether it succeeded. While this thread is ending a region, it is put off and counts as a success.
#[inline]
pub fn when_safe(free: impl FnOnce() -> bool + 'static) -> bool {
    // SAFETY: `with_frees_put_off` keeps the list alive for as long as `PUT_OFF` points to it.
    let Some(frees) = (unsafe { PUT_OFF.get().as_ref() }) else { return free() };
    frees.borrow_mut().push(Box::new(|| _ = free()));
    true
}

/// Runs `body`, and then the frees that libgomp asked for meanwhile.
pub fn with_frees_put_off(body: impl FnOnce()) {
    let frees = Frees::default();
    let outer = PUT_OFF.replace(&frees);
    body();
    PUT_OFF.set(outer);
    for free in frees.into_inner() {
        free();
    }
}

/// Replaces the `free` by which libgomp releases its own records of a mapping.
unsafe extern "C" fn free(address: *mut c_void) {
    when_safe(move || {
        // SAFETY: libgomp has given up this block of `malloc`.
        unsafe { libc::free(address) };
        true
    });
}
