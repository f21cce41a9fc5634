//! The error mode, and the checks of arguments that several entry points share.

use std::ffi::{c_char, c_int};

use symmap::ffi::constants::bad_constant;
use symmap::ffi::status::{self, status};
use symmap::{Error, Result};

/// Checks a pointer that a result is written through.
pub fn out<T>(pointer: *mut T, name: &str) -> Result<std::ptr::NonNull<T>> {
    std::ptr::NonNull::new(pointer)
        .ok_or_else(|| Error::Argument(format!("`{name}` is null. Pass a place for the result.")))
}

/// Makes `call` once `place` is known to be there, and writes its result.
pub unsafe fn fill<T>(place: *mut T, name: &str, call: impl FnOnce() -> Result<T>) -> Result<()> {
    let place = out(place, name)?;
    // SAFETY: the caller's is null, or a place for the result.
    call().map(|result| unsafe { place.write(result) })
}

/// The result of a call that gives an address, and whose failure ends the job unless errors return.
pub fn address_or_null(function: &str, result: Result<usize>) -> usize {
    let mut address = 0;
    status::checked(function, result.map(|found| address = found));
    address
}

/// Defines entry points whose arguments go on to one call as they are. Each has the name that its errors give.
macro_rules! entry_points {
    ($($name:ident $(as $told:literal)? ($($argument:ident: $type:ty),*) = $call:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the header, or the Fortran module, demands what the call does.
            symmap::ffi::status::checked([$($told,)? stringify!($name)][0], unsafe { $call })
        }
    )*};
}
pub(crate) use entry_points;

#[unsafe(no_mangle)]
pub extern "C" fn symmap_set_error_mode(mode: c_int) -> c_int {
    status(match mode {
        0 | 1 => {
            status::set_errors_return(mode == 1);
            Ok(())
        }
        _ => Err(bad_constant("an error mode", mode, "SYMMAP_ERRORS_")),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn symmap_last_error() -> *const c_char {
    status::last_error()
}
