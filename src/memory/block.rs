//! [`Block`], the owner of one allocation of some kind of memory.

use std::mem::ManuallyDrop;

use super::blocks;
use super::kind::Kind;
use crate::base::error::{Error, Result};
use crate::diag::report;

/// Memory of one kind, which is freed when this is dropped. A failure then is printed as a warning.
///
/// It starts uninitialised, and a device may write it, so it is accessed by pointer only.
#[derive(Debug)]
pub struct Block {
    address: usize,
    bytes: usize,
    kind: Kind,
}

impl Block {
    /// Allocates `bytes`, which may be 0. [`Kind::Host`] ignores `device`.
    ///
    /// # Errors
    /// There is no such device, the kind can't be had here, or there isn't enough memory.
    pub fn new(bytes: usize, kind: Kind, device: Option<u32>) -> Result<Self> {
        blocks::allocate(bytes, kind, device).map(|address| Self { address, bytes, kind })
    }

    /// The first byte. It is never null. The CPU can't access it if the block is a GPU's [`Kind::Device`].
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// The number of bytes that were asked for.
    pub fn size(&self) -> usize {
        self.bytes
    }

    /// Where its memory came from.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Frees the block now, and reports a failure as an error.
    ///
    /// # Errors
    /// It is still pinned, also by a map under `LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS`, or the driver fails. The memory then stays allocated.
    pub fn free(self) -> Result<()> {
        ManuallyDrop::new(self).release()
    }

    fn release(&mut self) -> Result<()> {
        // SAFETY: the block is ours, and this is its last use.
        if unsafe { blocks::free(self.address) }? {
            return Ok(());
        }
        Err(Error::Freed(format!("can't free {:#x}: no block is live there. Free a block once.", self.address)))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.release().unwrap_or_else(report::warn);
    }
}

/// The kind of the live [`Block`] that holds `address`, if there is one.
pub fn kind_of<T>(address: *const T) -> Option<Kind> {
    blocks::kind_of(address as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::pinned::Pinned;

    #[test]
    fn a_block_has_its_kind_until_it_is_dropped() {
        // No other test asks for this much, so none is given this place after the drop.
        let block = Block::new(3 << 20, Kind::Unified, None).unwrap();
        let last = block.as_ptr().wrapping_add(block.size() - 1);
        assert_eq!(kind_of(last), Some(block.kind()));
        drop(block);
        assert_eq!(kind_of(last), None);
    }

    #[test]
    fn a_pin_guard_keeps_a_block_from_being_freed() {
        for forget in [false, true] {
            let block = Block::new(64, Kind::Pinned, None).unwrap();
            // SAFETY: the block has 64 bytes, which are not read.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(block.as_ptr().cast::<std::mem::MaybeUninit<u8>>(), 64) };
            let guard = Pinned::new_mut(bytes, None).unwrap();
            if forget {
                std::mem::forget(guard)
            } else {
                drop(guard)
            }
            assert_eq!(block.free().is_err(), forget);
        }
    }
}
