//! Resolves the addresses that collective calls get for their data, and exchanges for their index lists.
//!
//! The host address of mapped data stands for its device copy. But a program that passes a scalar or a block of parameters has
//! usually just set it on the host, and will read the result there, as it would with MPI. symmap doesn't guess which copy is
//! meant: such a source must be the same in both copies, and such a result is written to both.
//!
//! A struct may be only partly mapped. Its unmapped members exist only on the host, and leave gaps in the device copy. A call
//! passes their values through those gaps.

use std::ops::Range;

use smallvec::SmallVec;

use crate::base::error::{Error, Result};
use crate::job::Job;
use crate::lookup::copies::{self, HostSide};
use crate::lookup::on_host::OnHost;
use crate::lookup::{Region, host_mark, locate};
use crate::transport::copy::copy;

/// The largest argument that counts as a scalar, in any call but a broadcast.
pub const LARGEST_SCALAR: usize = 16;

/// What must be copied from a result's device copy to its host copy, once the call has succeeded.
#[must_use]
pub struct HostCopy(Option<HostParts>);

/// The parts of a mapped argument for which the host copy matters.
struct HostParts {
    host: usize,
    device: Region,
    /// The size of the whole argument.
    bytes: usize,
    offsets: SmallVec<[Range<usize>; 1]>,
}

/// The region of `bytes` at `address`. If that is a device copy whose host copy may matter, also the facts about that.
#[inline(always)]
fn find(job: &'static Job, address: usize, bytes: usize) -> Result<(Region, Option<HostSide>)> {
    let region = locate::local_region(job, address, bytes)?;
    let is_translated = bytes > 0 && region.address() != address;
    if is_translated && !copies::is_known_as_device_only(job.heap.registry, address) {
        return Ok((region, Some(copies::host_side(job, address, bytes)?)));
    }
    Ok((region, None))
}

/// Resolves the argument `name`, which the call reads. If it `may_be_scalar`, and is in a [parameter block](HostSide::is_parameter_block), its
/// copies must agree.
///
/// # Safety
/// If `address` is a host address, `bytes` can be read there.
#[inline(always)]
pub unsafe fn source(
    job: &'static Job,
    name: &str,
    address: usize,
    bytes: usize,
    may_be_scalar: bool,
) -> Result<Region> {
    let (device, host_side) = find(job, address, bytes)?;
    let Some(HostSide { is_parameter_block, gaps }) = host_side else { return Ok(device) };
    // SAFETY: as the caller promises.
    unsafe {
        if !gaps.is_empty() {
            HostParts { host: address, device, bytes, offsets: gaps.into() }.copy_to_device(job)?;
        }
        if is_parameter_block && may_be_scalar {
            agreeing_copy(job, name, address, device, bytes)?;
        }
    }
    Ok(device)
}

/// Resolves an argument that the call writes. If it `may_be_scalar`, and is in a parameter block, both copies get the result.
#[inline(always)]
pub fn result(job: &'static Job, address: usize, bytes: usize, may_be_scalar: bool) -> Result<(Region, HostCopy)> {
    let (device, host_side) = find(job, address, bytes)?;
    let offsets = match host_side {
        Some(side) if side.is_parameter_block && may_be_scalar => SmallVec::from_elem(0..bytes, 1),
        Some(side) if !side.gaps.is_empty() => side.gaps.into(),
        _ => return Ok((device, HostCopy::NONE)),
    };
    Ok((device, HostCopy(Some(HostParts { host: address, device, bytes, offsets }))))
}

/// Brings an index list to the host. A mapped list must be the same in both copies, whatever its size.
///
/// # Safety
/// As for [`source`].
pub unsafe fn index_list(job: &'static Job, address: usize, bytes: usize) -> Result<OnHost> {
    let region = locate::local_region(job, address, bytes)?;
    // SAFETY: the region is checked, and the caller vouches for the host's copy.
    unsafe {
        if region.address() == host_mark::unmarked(address) || bytes == 0 {
            OnHost::new(&job.world.waiter, region, bytes)
        } else {
            agreeing_copy(job, "indices", address, region, bytes)
        }
    }
}

/// Brings the device copy to the host. Fails if it differs from the host copy, which is at `host`.
///
/// # Safety
/// `device` was checked for `bytes`, and as many can be read at `host`.
unsafe fn agreeing_copy(job: &'static Job, name: &str, host: usize, device: Region, bytes: usize) -> Result<OnHost> {
    // SAFETY: as the caller promises.
    let device = unsafe { OnHost::new(&job.world.waiter, device, bytes) }?;
    // SAFETY: as above.
    if unsafe { libc::memcmp(host as *const _, device.address as *const _, bytes) } == 0 {
        return Ok(device);
    }
    let keyword = if ["indices", "pes"].contains(&name) { "indices_copy" } else { "copy" };
    Err(Error::Argument(format!(
        "`{name}` is mapped, and its copies on the host and on the device differ. Say which is meant: pass \
         symmap_host_copy(address) or symmap_device_copy(address), or in Fortran, {keyword}=SYMMAP_COPY_HOST or \
         {keyword}=SYMMAP_COPY_DEVICE."
    )))
}

impl HostCopy {
    pub const NONE: Self = Self(None);

    /// Updates the host copy. Call it once the collective call has succeeded.
    ///
    /// # Safety
    /// The host copy can be written.
    #[inline(always)]
    pub unsafe fn update(self, job: &'static Job) -> Result<()> {
        // SAFETY: as the caller promises.
        self.0.map_or(Ok(()), |parts| unsafe { parts.copy_to_host(job) })
    }
}

impl HostParts {
    /// # Safety
    /// The host copy can be read.
    #[cold]
    unsafe fn copy_to_device(&self, job: &'static Job) -> Result<()> {
        // SAFETY: the region was checked for `self.bytes`.
        let device = unsafe { OnHost::new(&job.world.waiter, self.device, self.bytes) }?;
        for part in &self.offsets {
            // SAFETY: the part lies within both copies.
            unsafe { copy(device.address + part.start, self.host + part.start, part.len()) };
        }
        device.write_back(&job.world.waiter)
    }

    /// # Safety
    /// The host copy can be written.
    unsafe fn copy_to_host(&self, job: &'static Job) -> Result<()> {
        // SAFETY: the region was checked for `self.bytes`.
        let device = unsafe { OnHost::new(&job.world.waiter, self.device, self.bytes) }?;
        for part in &self.offsets {
            // SAFETY: the part lies within both copies.
            unsafe { copy(self.host + part.start, device.address + part.start, part.len()) };
        }
        Ok(())
    }
}
