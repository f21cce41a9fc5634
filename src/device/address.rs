//! Telling a GPU's addresses from the host's. A program that never loads the driver doesn't pay for it here.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::backend::Location;
use super::discovery::driver;
use super::hsa;
use super::selection::backend;
use crate::base::error::Result;
use crate::sys::loader::LoadCount;

static HAS_DRIVER: AtomicBool = AtomicBool::new(false);

/// Whether an earlier [`find_driver`] has found the driver. It is one load, for hot paths.
#[inline(always)]
pub fn has_driver() -> bool {
    HAS_DRIVER.load(Relaxed)
}

/// Whether the process may come to have memory on a GPU. A program may load the driver long after its start.
pub fn may_have_gpus() -> bool {
    find_driver() || backend().is_ok_and(|backend| backend.is_installed())
}

/// Whether anything in the process has loaded the driver. This neither loads it nor starts it. The search notes AMD's runtime too.
pub fn find_driver() -> bool {
    static LOADS: LoadCount = LoadCount::new();
    if !has_driver()
        && let Some(loads) = LOADS.if_changed()
    {
        hsa::look_for_runtime();
        HAS_DRIVER.fetch_or(backend().is_ok_and(|backend| backend.is_loaded()), Relaxed);
        LOADS.note_searched(loads);
    }
    has_driver()
}

/// The allocation that holds `address`, if that is a GPU's own memory, which the CPU can't access.
pub fn device_allocation(address: usize) -> Option<Range<usize>> {
    if !find_driver() {
        return None;
    }
    let backend = backend().ok()?;
    // SAFETY: the driver is loaded.
    let allocation = unsafe { backend.allocation_at(address) }.ok()??;
    (allocation.location == Location::Device).then_some(allocation.addresses)
}

/// The GPU that holds a device address.
pub fn ordinal_of(address: usize) -> Result<u32> {
    let backend = driver()?.backend;
    // SAFETY: the driver is started.
    unsafe { backend.ordinal_of(address) }
}
