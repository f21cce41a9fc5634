//! GCC's libgomp, unpatched. docs/gcc.md explains the method.

mod abi;
mod cpu_device;
mod deferred;
mod entry;
mod exit_handlers;
mod globals;
mod late_free;
mod library;
mod list;
#[cfg(feature = "cuda")]
mod nvptx;
mod openacc;
mod plugins;
mod structs;

use std::sync::OnceLock;

use crate::base::error::Result;
use crate::sys::loader::{self, Object, Reach};

pub(super) use library::{adopt_if_used, is_adopted};

/// Hooks libgomp, if it is loaded. The hooks pass everything on until libgomp is adopted as the runtime.
pub(super) fn install() -> Result<()> {
    static INSTALLED: OnceLock<Result<()>> = OnceLock::new();
    let hook = |libgomp: Object| {
        // One from before GCC 6 has no constructs that symmap knows.
        if !library::bind(libgomp) {
            return Ok(());
        }
        plugins::install(&libgomp)?;
        exit_handlers::install(&libgomp)?;
        late_free::install(&libgomp)?;
        openacc::install(&libgomp)?;
        loader::interpose(&libgomp, &entry::hooks(), Reach::Everyone)
    };
    Object::named("libgomp.so").map_or(Ok(()), |libgomp| INSTALLED.get_or_init(|| hook(libgomp)).clone())
}
