//! Reports gfortran's `STOP 'text'`.
//!
//! Fortran programs give up with that statement, yet the process exits with status 0, as if all were well. Without this
//! patch, symmap would take the exit for a normal one, and wait for the other PEs.

use std::sync::OnceLock;

use crate::base::error::Result;
use crate::sys::loader::{self, CallsBy, Object};

loader::originals! {
    static STOP = c"_gfortran_stop_string": fn(usize, usize, bool);
}

static CALLBACK: OnceLock<fn()> = OnceLock::new();

/// Has `callback` run before each `STOP` that has a text. It does nothing in a program without libgfortran.
pub fn on_stop_with_text(callback: fn()) -> Result<()> {
    let Some(library) = Object::named("libgfortran.so") else { return Ok(()) };
    CALLBACK.get_or_init(|| callback);
    loader::interpose(&library, &[STOP.replaced_by(stop)], CallsBy::Everyone)
}

unsafe extern "C" fn stop(text: usize, length: usize, is_quiet: bool) {
    if length > 0
        && let Some(callback) = CALLBACK.get()
    {
        callback();
    }
    // SAFETY: the arguments are passed on unchanged.
    unsafe { STOP.get()(text, length, is_quiet) }
}
