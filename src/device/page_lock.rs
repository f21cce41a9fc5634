//! Page-locks shared memory of symmap's own, so that a GPU can write what another process reads.

use std::collections::BTreeMap;
use std::ops::Range;

use super::gpu::Gpu;
use crate::base::error::{Error, Result};
use crate::diag::report::{self, Topic};
use crate::sys::locks::Mutex;

/// The start of each range that is locked, and the GPU in whose context that was done.
static LOCKED: Mutex<BTreeMap<usize, Gpu>> = Mutex::new(BTreeMap::new());

/// Keeps a range locked. It must be dropped before the range is unmapped, unless [`unlock_all_within`] has been called for that.
pub struct PageLock {
    /// The range's start, for the CPU and for the GPU.
    start: usize,
    start_on_gpu: usize,
}

impl PageLock {
    /// Locks `addresses`. If the driver refuses, there is a warning.
    pub fn new(gpu: Gpu, addresses: Range<usize>) -> Option<Self> {
        let warn = |error: &Error| {
            report::warn_once(
                Topic::PeerGpu,
                format_args!("exchanges on a GPU are slower, as it can't write their staging memory: {error}"),
            );
        };
        Self::try_new(gpu, addresses).inspect_err(warn).ok()
    }

    fn try_new(gpu: Gpu, addresses: Range<usize>) -> Result<Self> {
        // `false` means that the pages are locked already: UCX locks a whole window, for as long as the window exists.
        if gpu.page_lock(&addresses, false)? {
            LOCKED.lock().insert(addresses.start, gpu);
        }
        let mut lock = Self { start: addresses.start, start_on_gpu: 0 };
        lock.start_on_gpu = gpu.device_address_of(addresses.start)?;
        let last = addresses.end - 1;
        if gpu.device_address_of(last)? != lock.on_gpu(last) {
            return Err(Error::Library("another library has page-locked parts of it.".into()));
        }
        Ok(lock)
    }

    /// The GPU's address for `address`, which lies in the range.
    pub fn on_gpu(&self, address: usize) -> usize {
        self.start_on_gpu + (address - self.start)
    }
}

impl Drop for PageLock {
    fn drop(&mut self) {
        unlock_all_within(self.start..self.start + 1);
    }
}

/// Ends the locks in a window that is about to be unmapped. The driver would take later memory at those addresses for the old pages.
pub fn unlock_all_within(addresses: Range<usize>) {
    let ended: Vec<_> = LOCKED.lock().range(addresses).map(|(&start, &gpu)| (start, gpu)).collect();
    for (start, gpu) in ended {
        LOCKED.lock().remove(&start);
        // A driver that fails here has ended, or will fail the next call too.
        let _ = gpu.page_unlock(start);
    }
}
