//! Gives the CPU access to the data of a collective call. Data on a device is copied to the host, and back afterwards.

use super::Region;
use crate::base::error::{Error, Result};
use crate::base::size::Size;
use crate::device::{Device, Engine, Location, Scratch};
use crate::openmp::routines::{self, Towards};
use crate::team::Team;
use crate::transport::wait::Waiter;

/// Allocates zeroed host memory, of which a page costs nothing until it is used.
pub fn host_buffer(bytes: usize) -> Result<Box<[u8]>> {
    bytemuck::try_zeroed_slice_box(bytes).map_err(|()| {
        Error::OutOfMemory(format!(
            "there is no host memory for a buffer of {}. Send less at once.",
            Size(bytes as u64)
        ))
    })
}

/// A region's bytes at an address that the CPU can access: the region's own, or that of a copy if the region is on a device.
pub struct OnHost {
    pub address: usize,
    original: Option<Box<Original>>,
}

/// The region on a device that an [`OnHost`] is a copy of.
struct Original {
    device: Device,
    address: usize,
    bytes: usize,
    copy: Scratch,
}

impl Original {
    /// # Safety
    /// The original is live.
    unsafe fn copy(&self, team: &Team, towards: Towards) -> Result<()> {
        let ends = [self.address, self.copy.address];
        let [from, to] = if towards == Towards::Host { ends } else { [ends[1], ends[0]] };
        // SAFETY: both have that size.
        unsafe {
            match self.device {
                // For short data, a message from this PE to itself is quicker than `omp_target_memcpy`.
                Device::OpenMp(device)
                    if team.context.sends_memory_of(device)? && team.can_copy_by_message(self.bytes) =>
                {
                    team.copy_by_message(to, from..from + self.bytes)
                }
                device => copy_with(&team.waiter, device, towards, self.copy.address, self.address, self.bytes),
            }
        }
    }
}

/// Copies between the host's memory and that of `device`, and returns when that is done.
///
/// # Safety
/// Both sides have so many `bytes`.
pub unsafe fn copy_with(
    waiter: &Waiter,
    device: Device,
    towards: Towards,
    on_host: usize,
    on_device: usize,
    bytes: usize,
) -> Result<()> {
    match device {
        Device::Gpu(ordinal) => {
            let stream = &Engine::of(ordinal)?.stream;
            let (to, from) = if towards == Towards::Host { (on_host, on_device) } else { (on_device, on_host) };
            // SAFETY: as the caller promises.
            unsafe { stream.copy(to, from, bytes) }.and(waiter.for_stream(stream))
        }
        // SAFETY: as the caller promises.
        Device::OpenMp(device) => unsafe { routines::copy(towards, on_host, on_device, bytes, device) },
    }
}

impl OnHost {
    /// As [`new`](Self::new), but without copying the data, for a region that is to be overwritten.
    ///
    /// # Safety
    /// `region` was checked for `bytes`.
    #[inline(always)]
    pub unsafe fn blank(region: Region, bytes: usize) -> Result<Self> {
        let original = if region.is_on_device() && bytes > 0 { Some(Self::blank_copy(region, bytes)?) } else { None };
        Ok(Self { address: original.as_ref().map_or(region.address(), |original| original.copy.address), original })
    }

    #[inline(never)]
    fn blank_copy(region: Region, bytes: usize) -> Result<Box<Original>> {
        let device = region.device()?.expect("the caller has seen that it is on one");
        Ok(Box::new(Original {
            device,
            address: region.address(),
            bytes,
            copy: Scratch::on(device, Location::Pinned, bytes)?,
        }))
    }

    /// Makes `bytes` of `region` readable by the CPU.
    ///
    /// # Safety
    /// As for [`blank`](Self::blank).
    #[inline(always)]
    pub unsafe fn new(team: &Team, region: Region, bytes: usize) -> Result<Self> {
        // SAFETY: as the caller promises.
        let this = unsafe { Self::blank(region, bytes) }?;
        if let Some(original) = &this.original {
            // SAFETY: as the caller promises.
            unsafe { original.copy(team, Towards::Host) }?;
        }
        Ok(this)
    }

    /// Copies the bytes back to the device, if that is where the region is.
    #[inline(always)]
    pub fn write_back(self, team: &Team) -> Result<()> {
        let Some(original) = self.original else { return Ok(()) };
        // SAFETY: the region was live when this was made, within the same call.
        unsafe { original.copy(team, Towards::Device) }
    }
}
