//! Puts off libgomp's frees until the end of a `target data` region is complete.
//!
//! Before GCC 14, libgomp removes a mapping at the first entry that names it, and goes on using it for later ones:
//! the other members of a struct, or a second clause on one buffer. That is harmless while the block is the region's
//! own, but symmap gives each buffer a block that goes with its mapping.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use crate::base::error::Result;
use crate::sys::loader::{self, Object};

type Frees = RefCell<Vec<Box<dyn FnOnce()>>>;

thread_local! {
    static PUT_OFF: Cell<*const Frees> = const { Cell::new(std::ptr::null()) };
}

pub fn install(libgomp: &Object) -> Result<()> {
    loader::rebind_imports(libgomp, c"free", free as *const () as usize).map(drop)
}

/// Runs `free`, now or when this thread's region has ended. Gives its result, or `true` if it has none yet.
#[inline]
pub fn when_safe(free: impl FnOnce() -> bool + 'static) -> bool {
    // SAFETY: `after` keeps the list alive for as long as it is named here.
    let Some(frees) = (unsafe { PUT_OFF.get().as_ref() }) else { return free() };
    frees.borrow_mut().push(Box::new(|| _ = free()));
    true
}

/// Runs `body`, and then the frees that libgomp has made in it.
pub fn after(body: impl FnOnce()) {
    let frees = Frees::default();
    let outer = PUT_OFF.replace(&frees);
    body();
    PUT_OFF.set(outer);
    frees.into_inner().into_iter().for_each(|free| free());
}

unsafe extern "C" fn free(address: *mut c_void) {
    when_safe(move || {
        // SAFETY: libgomp has given up this block of `malloc`.
        unsafe { libc::free(address) };
        true
    });
}
