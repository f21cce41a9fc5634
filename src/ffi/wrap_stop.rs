//! A wrapper of gfortran's `STOP` with a text. That is how Fortran programs give up, though it exits with status 0.

use crate::base::error::Result;
use crate::lifecycle;
use crate::sys::loader::{self, Object, Reach};

loader::originals! {
    static STOP = c"_gfortran_stop_string": fn(usize, usize, bool);
}

pub fn install() -> Result<()> {
    let library = Object::named("libgfortran.so");
    library.map_or(Ok(()), |library| loader::interpose(&library, &[STOP.replaced_by(stop)], Reach::Everyone))
}

unsafe extern "C" fn stop(text: usize, length: usize, is_quiet: bool) {
    if length > 0 {
        lifecycle::program_stops();
    }
    // SAFETY: the arguments are passed on.
    unsafe { STOP.get()(text, length, is_quiet) }
}
