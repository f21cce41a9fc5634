//! The hook in GCC's stock libgomp. docs/hook.md explains the method.

mod abi;
mod cpu_device;
mod entry;
mod globals;
mod library;
mod list;
#[cfg(feature = "cuda")]
mod nvptx;
mod plugins;

use std::sync::OnceLock;

use crate::base::error::Result;
use crate::compat::libgomp as patches;
use crate::sys::loader::{self, CallsBy, Object};

pub(super) use library::{adopt_if_used, device_address, is_adopted};

/// Hooks libgomp, if it is loaded. The hooks pass everything on until libgomp is adopted as the process's offload runtime.
pub(super) fn install() -> Result<()> {
    static INSTALLED: OnceLock<Result<()>> = OnceLock::new();
    let hook = |libgomp: Object| {
        // A libgomp from before GCC 6 has no constructs that symmap knows.
        if !library::bind(libgomp) {
            return Ok(());
        }
        plugins::install(&libgomp)?;
        patches::install(&libgomp)?;
        loader::interpose(&libgomp, &entry::hooks(), CallsBy::Everyone)
    };
    Object::named("libgomp.so").map_or(Ok(()), |libgomp| INSTALLED.get_or_init(|| hook(libgomp)).clone())
}

/// In place of the hook: gives libgomp, if the program offloads through it, with the functions bound that [`device_address`] needs.
pub(super) fn bind_if_used() -> Option<Object> {
    let libgomp = Object::named("libgomp.so")?;
    (library::object().is_some() || library::bind(libgomp)).then_some(libgomp).filter(|_| library::is_chosen(false))
}
