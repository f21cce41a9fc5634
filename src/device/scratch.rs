//! Memory for data on its way. Freed blocks are kept, since the driver allocates slowly, and waits for the GPU to free.

use super::cuda::{Gpu, call, sys};
use super::terms::Location;
use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::sys::locks::Mutex;

/// In all.
const KEPT_BYTES: usize = 64 << 20;

/// A GPU's ordinal, a location and a size.
type Class = (u32, Location, usize);

/// The oldest first.
static IDLE: Mutex<Vec<(Class, usize)>> = Mutex::new(Vec::new());

/// No work that uses it may be pending when it is dropped.
pub struct Scratch {
    pub address: usize,
    class: Class,
}

fn allocate((ordinal, location, bytes): Class) -> Result<usize> {
    let (mut address, flags) = (0u64, sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP);
    Gpu::get(ordinal)?.with_context(|| match location {
        // SAFETY: the driver writes one address. With unified addressing, it is the same for the CPU and for kernels.
        Location::Pinned => unsafe { call!(cuMemHostAlloc((&raw mut address).cast(), bytes, flags)) },
        // SAFETY: the driver writes one address.
        Location::Device => unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) },
    })?;
    Ok(address as usize)
}

/// Frees the oldest idle blocks until at most `bytes` are left.
fn trim(bytes: usize) {
    let mut idle = IDLE.lock();
    let mut total = 0;
    let newest_to_go = idle.iter().rposition(|((.., size), _)| (total += size, total > bytes).1);
    let blocks: Vec<_> = idle.drain(..newest_to_go.map_or(0, |index| index + 1)).collect();
    drop(idle);
    for ((ordinal, location, _), address) in blocks {
        let free = || match location {
            // SAFETY: the block is the driver's, and idle.
            Location::Pinned => unsafe { call!(cuMemFreeHost(address as *mut _)) },
            // SAFETY: as above.
            Location::Device => unsafe { call!(cuMemFree_v2(address as u64)) },
        };
        // A driver that fails here has ended, or will fail the next call too.
        let _ = Gpu::get(ordinal).and_then(|gpu| gpu.with_context(free));
    }
}

impl Scratch {
    pub fn new(ordinal: u32, location: Location, bytes: usize) -> Result<Self> {
        let class = (ordinal, location, if bytes > KEPT_BYTES { bytes } else { bytes.next_power_of_two().max(4096) });
        let mut idle = IDLE.lock();
        if let Some(index) = idle.iter().rposition(|(kept, _)| *kept == class) {
            return Ok(Self { address: idle.remove(index).1, class });
        }
        drop(idle);
        match allocate(class).or_else(|_| (trim(0), allocate(class)).1) {
            Err(Error::OutOfMemory(_)) => Err(Error::OutOfMemory(format!(
                "{} has no room for a buffer of {}. Send less at once.",
                if location == Location::Device {
                    format!("CUDA device {ordinal}")
                } else {
                    "page-locked memory".into()
                },
                Size(bytes as u64)
            ))),
            result => result.map(|address| Self { address, class }),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        IDLE.lock().push((self.class, self.address));
        trim(KEPT_BYTES);
    }
}
