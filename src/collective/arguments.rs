//! The data arguments of collective calls and the index lists of exchanges, by address.
//!
//! The host address of mapped data stands for its device copy. But a program that passes a scalar or a block of parameters has
//! mostly just set it on the host, and will read the result there, as it would with MPI. So symmap doesn't guess: such a source
//! must be the same in both copies, and such a result goes to both.
//!
//! The unmapped members of a struct are the host's. They pass through their unused room in the device's copy.

use std::ops::Range;

use smallvec::SmallVec;

use crate::base::error::{Error, Result};
use crate::job::Job;
use crate::lookup::copies::{self, HostSide};
use crate::lookup::on_host::OnHost;
use crate::lookup::{Region, host_mark, locate};
use crate::transport::copy::copy;

/// Beyond this, what a collective call other than a broadcast is given is no scalar.
pub const LARGEST_SCALAR: usize = 16;

/// The parts of a result that the host's copy is to get from the device's.
#[must_use]
pub struct HostCopy(Option<Parts>);

/// Some of the `bytes` of an argument.
struct Parts {
    host: usize,
    device: Region,
    bytes: usize,
    offsets: SmallVec<[Range<usize>; 1]>,
}

/// The region of `bytes` at `address`, and what matters of the host's copy, if that is another.
#[inline(always)]
fn find(job: &'static Job, address: usize, bytes: usize) -> Result<(Region, Option<HostSide>)> {
    let region = locate::local_region(job, address, bytes)?;
    let is_translated = bytes > 0 && region.address() != address;
    Ok((
        region,
        if is_translated && !copies::is_device_data(job.heap.registry, address) {
            Some(copies::host_side(job, address, bytes)?)
        } else {
            None
        },
    ))
}

/// Checks the argument `name`, which is read.
///
/// # Safety
/// Where `address` is the host's, `bytes` of it can be read.
#[inline(always)]
pub unsafe fn source(
    job: &'static Job,
    name: &str,
    (address, bytes): (usize, usize),
    may_be_scalar: bool,
) -> Result<Region> {
    let (device, host_side) = find(job, address, bytes)?;
    let Some(HostSide { is_parameter_block, gaps }) = host_side else { return Ok(device) };
    // SAFETY: as the caller promises.
    unsafe {
        if !gaps.is_empty() {
            Parts { host: address, device, bytes, offsets: gaps.into() }.copy_to_device(job)?;
        }
        if is_parameter_block && may_be_scalar {
            agreeing_copy(job, name, address, device, bytes)?;
        }
    }
    Ok(device)
}

/// Checks an argument that is written.
#[inline(always)]
pub fn result(job: &'static Job, (address, bytes): (usize, usize), may_be_scalar: bool) -> Result<(Region, HostCopy)> {
    let (device, host_side) = find(job, address, bytes)?;
    let offsets = match host_side {
        Some(side) if side.is_parameter_block && may_be_scalar => SmallVec::from_elem(0..bytes, 1),
        Some(side) if !side.gaps.is_empty() => side.gaps.into(),
        _ => return Ok((device, HostCopy::NONE)),
    };
    Ok((device, HostCopy(Some(Parts { host: address, device, bytes, offsets }))))
}

/// Brings an index list to the host. One that is mapped must be the same in both copies, whatever its size.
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

/// Brings the device's copy to the host, and refuses it unless it is the same as that at `host`.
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

    /// To be called once the call has succeeded.
    ///
    /// # Safety
    /// The host's copy can be written.
    #[inline(always)]
    pub unsafe fn update(self, job: &'static Job) -> Result<()> {
        // SAFETY: as the caller promises.
        self.0.map_or(Ok(()), |parts| unsafe { parts.copy_to_host(job) })
    }
}

impl Parts {
    /// # Safety
    /// The host's copy can be read.
    #[cold]
    unsafe fn copy_to_device(&self, job: &'static Job) -> Result<()> {
        // SAFETY: the region was checked for so many bytes.
        let device = unsafe { OnHost::new(&job.world.waiter, self.device, self.bytes) }?;
        for part in &self.offsets {
            // SAFETY: the part lies within both copies.
            unsafe { copy(device.address + part.start, self.host + part.start, part.len()) };
        }
        device.write_back(&job.world.waiter)
    }

    /// # Safety
    /// The host's copy can be written.
    unsafe fn copy_to_host(&self, job: &'static Job) -> Result<()> {
        // SAFETY: the region was checked for so many bytes.
        let device = unsafe { OnHost::new(&job.world.waiter, self.device, self.bytes) }?;
        for part in &self.offsets {
            // SAFETY: the part lies within both copies.
            unsafe { copy(self.host + part.start, device.address + part.start, part.len()) };
        }
        Ok(())
    }
}
