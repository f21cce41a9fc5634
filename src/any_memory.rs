//! Memory by address and by number, as C has it: the blocks of the memory kinds and those of the symmetric heap.

use crate::error::{Error, Result};
use crate::heap;
pub use crate::memory::pins::{pin, unpin};
pub use crate::memory::registry::allocate;
use crate::memory::{Kind, custom, registry};

/// The `SYMMAP_KIND_` constants that stand for no [`Kind`].
const SYMMETRIC: i32 = 6;
const FIRST_CUSTOM: i32 = 64;

pub fn number_of(kind: Kind) -> i32 {
    match kind {
        Kind::Host => 1,
        Kind::Pinned => 2,
        Kind::Device => 3,
        Kind::Managed => 4,
        Kind::Unified => 5,
        Kind::Custom(kind) => FIRST_CUSTOM + i32::from(kind.0),
    }
}

/// The kind to allocate from.
#[inline(always)]
pub fn kind_numbered(number: i32) -> Result<Kind> {
    match number {
        1 => Ok(Kind::Host),
        2 => Ok(Kind::Pinned),
        3 => Ok(Kind::Device),
        4 => Ok(Kind::Managed),
        5 => Ok(Kind::Unified),
        _ => custom_numbered(number),
    }
}

fn custom_numbered(number: i32) -> Result<Kind> {
    let index = usize::try_from(number.saturating_sub(FIRST_CUSTOM)).ok();
    index.and_then(custom::nth).ok_or_else(|| {
        Error::Argument(if number == SYMMETRIC {
            "a symmetric block takes a collective call. Use shmem_partition_malloc or symmap_signal_alloc.".into()
        } else {
            format!("{number} is not a kind. Use a SYMMAP_KIND_ constant, or a result of symmap_register_kind.")
        })
    })
}

/// The number of the kind of the live block that holds `address`.
pub fn kind_of(address: usize) -> Result<i32> {
    let symmetric = || heap::started()?.buffer_at(address).map(|_| SYMMETRIC);
    registry::kind_of(address).map(number_of).or_else(symmetric).ok_or_else(|| {
        Error::Argument(format!("{address:#x} is in no live block of symmap_alloc or of the symmetric heap."))
    })
}

/// Frees the block that starts at `address`, unless that is 0.
///
/// # Safety
/// If it is a live block, it is the caller's, and is no longer used.
#[inline(always)]
pub unsafe fn free(address: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    if address == 0 || unsafe { registry::free(address) }? { Ok(()) } else { free_symmetric(address) }
}

#[inline(never)]
fn free_symmetric(address: usize) -> Result<()> {
    match heap::started() {
        Some(heap) if heap.owns(address) => heap.free(address),
        _ => Err(Error::Argument(format!(
            "can't free {address:#x}: it is already freed, or didn't come from symmap. Free a block once, \
             with the deallocator that goes with it."
        ))),
    }
}
