//! The data arguments of collective calls and the index lists of exchanges, by address.
//!
//! The host address of mapped data stands for its device copy. But a program that passes a scalar or a block of parameters has
//! mostly just set it on the host, and will read the result there, as it would with MPI. So symmap doesn't guess: such a source
//! must be the same in both copies, and such a result goes to both.

use super::on_host::OnHost;
use crate::access::{Region, by_address, copies, host_mark};
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::transport::copy::copy;

/// Beyond this, what a collective call other than a broadcast is given is no scalar.
pub const LARGEST_SCALAR: usize = 16;

/// The host's copy of a result, which is to get what the device's has got.
#[must_use]
pub struct HostCopy(Option<(usize, Region, usize)>);

/// The region of `bytes` at `address`, and whether that is a device copy whose host's copy matters too.
#[inline(always)]
fn find(address: usize, bytes: usize, may_be_scalar: bool) -> Result<(Region, bool)> {
    let region = by_address::local(address, bytes)?;
    let is_translated = bytes > 0 && region.address() != address;
    Ok((region, is_translated && copies::is_parameter_block(address, bytes)? && may_be_scalar))
}

/// Checks the argument `name`, which is read.
///
/// # Safety
/// Where `address` is the host's, `bytes` of it can be read.
#[inline(always)]
pub unsafe fn source(heap: &Heap, name: &str, (address, bytes): (usize, usize), may_be_scalar: bool) -> Result<Region> {
    let (region, has_two_copies) = find(address, bytes, may_be_scalar)?;
    if has_two_copies {
        // SAFETY: as the caller promises.
        unsafe { agreeing_copy(heap, name, address, region, bytes) }?;
    }
    Ok(region)
}

/// Checks an argument that is written.
#[inline(always)]
pub fn result((address, bytes): (usize, usize), may_be_scalar: bool) -> Result<(Region, HostCopy)> {
    let (region, has_two_copies) = find(address, bytes, may_be_scalar)?;
    Ok((region, HostCopy(has_two_copies.then_some((address, region, bytes)))))
}

/// Brings an index list to the host. One that is mapped must be the same in both copies, whatever its size.
///
/// # Safety
/// As for [`source`].
pub unsafe fn index_list(heap: &Heap, address: usize, bytes: usize) -> Result<OnHost> {
    let region = by_address::local(address, bytes)?;
    // SAFETY: the region is checked, and the caller vouches for the host's copy.
    unsafe {
        if region.address() == host_mark::unmarked(address) || bytes == 0 {
            OnHost::new(heap, region, bytes)
        } else {
            agreeing_copy(heap, "indices", address, region, bytes)
        }
    }
}

/// Brings the device's copy to the host, and refuses it unless it is the same as that at `host`.
///
/// # Safety
/// `device` was checked for `bytes`, and as many can be read at `host`.
unsafe fn agreeing_copy(heap: &Heap, name: &str, host: usize, device: Region, bytes: usize) -> Result<OnHost> {
    // SAFETY: as the caller promises.
    let device = unsafe { OnHost::new(heap, device, bytes) }?;
    // SAFETY: as above.
    if unsafe { libc::memcmp(host as *const _, device.address as *const _, bytes) } == 0 {
        return Ok(device);
    }
    Err(Error::Argument(format!(
        "`{name}` is mapped, and its copies on the host and on the device differ. Say which is meant: pass \
         symmap_host_copy(address) or symmap_device_copy(address), or in Fortran, copy=SYMMAP_COPY_HOST or \
         copy=SYMMAP_COPY_DEVICE."
    )))
}

impl HostCopy {
    pub const NONE: Self = Self(None);

    /// To be called once the call has succeeded.
    ///
    /// # Safety
    /// The host's copy can be written.
    #[inline(always)]
    pub unsafe fn update(self, heap: &Heap) -> Result<()> {
        let Some((host, device, bytes)) = self.0 else { return Ok(()) };
        // SAFETY: the region was checked for so many bytes.
        let device = unsafe { OnHost::new(heap, device, bytes) }?;
        // SAFETY: as the caller promises.
        unsafe { copy(host, device.address, bytes) };
        Ok(())
    }
}
