//! Patches of GCC's libgomp.

pub mod deferred;
mod exit_handlers;
pub mod late_free;
pub mod openacc;
pub mod structs;

use crate::base::error::Result;
use crate::sys::loader::Object;

/// Looks up the functions that the patches call, and says whether all are there. Call it before libgomp is hooked.
pub fn bind(libgomp: &Object) -> bool {
    deferred::bind(libgomp) && structs::bind(libgomp)
}

/// Applies the patches that rebind a function. The hook's wrappers call the others.
pub fn install(libgomp: &Object) -> Result<()> {
    exit_handlers::install(libgomp)?;
    late_free::install(libgomp)?;
    openacc::install(libgomp)
}
