//! References by address, for C and for Fortran.

use super::descriptor::Array;
use crate::base::error::{Error, Result};
use crate::rma::reference;
pub use crate::rma::reference::{Words, of};
use crate::transport::Direction;

/// # Safety
/// `words` is null or a reference. Where `local` is plain memory, `bytes` of it can be read (put) or written (get).
#[inline(always)]
pub unsafe fn transfer(
    direction: Direction,
    words: *const Words,
    offset: usize,
    local: usize,
    bytes: usize,
) -> Result<()> {
    #[cold]
    fn null() -> Error {
        Error::Argument("`ref` is null. Pass the address of a symmap_ref.".into())
    }

    if words.is_null() {
        return Err(null());
    }
    // SAFETY: as the caller promises.
    unsafe { reference::transfer(direction, &*words, offset, local, bytes) }
}

/// # Safety
/// `words` is a reference, and `array` a whole descriptor.
pub unsafe fn transfer_array(direction: Direction, words: *const Words, offset: usize, array: Array) -> Result<()> {
    // SAFETY: as the caller promises.
    let local = unsafe { array.flat(if direction == Direction::Put { "source" } else { "dest" }) }?;
    // SAFETY: the size is the array's own.
    unsafe { transfer(direction, words, offset, local.address, local.bytes()) }
}
