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
use crate::base::range::intersection;
use crate::job::ProcessView;
use crate::lookup::copies::{self, HostSide};
use crate::lookup::on_host::OnHost;
use crate::lookup::{Region, host_mark, locate};
use crate::team::Team;
use crate::transport::copy::copy;

/// The largest argument that counts as a scalar, in any call but a broadcast.
pub const LARGEST_SCALAR: usize = 16;

/// The team of a call, and the process whose memory its arguments are in.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub process: ProcessView,
    pub team: &'a Team,
}

/// What must be copied between a result's two copies, once the call has succeeded.
#[must_use]
pub struct HostCopy(Option<HostParts>);

/// The parts of a mapped argument for which the host copy matters.
struct HostParts {
    host: usize,
    device: Region,
    /// The size of the whole argument.
    bytes: usize,
    offsets: SmallVec<[Range<usize>; 1]>,
    /// Whether the call writes its result to the host's copy, and not to the device's.
    has_result: bool,
}

/// Whether `region`, which the program names by `address`, is a device copy whose host copy may matter.
#[inline(always)]
fn may_need_host_copy(caller: Caller, address: usize, bytes: usize, region: Region) -> bool {
    bytes > 0 && region.address() != address && !copies::is_known_as_device_only(caller.process.registry, address)
}

/// Resolves the argument `name`, which the call reads. If it `may_be_scalar`, and is in a [parameter block](HostSide::is_parameter_block), its
/// copies must agree.
///
/// # Safety
/// If `address` is a host address, `bytes` can be read there.
#[inline(always)]
pub unsafe fn source(caller: Caller, name: &str, address: usize, bytes: usize, may_be_scalar: bool) -> Result<Region> {
    let device = locate::local_region(caller.process, address, bytes)?;
    if may_need_host_copy(caller, address, bytes, device) {
        // SAFETY: as the caller promises.
        return unsafe { read_host_copy(caller, name, address, device, bytes, may_be_scalar) };
    }
    Ok(device)
}

/// The rest of [`source`], for an argument whose `host` copy may matter.
#[inline(never)]
unsafe fn read_host_copy(
    caller: Caller,
    name: &str,
    host: usize,
    device: Region,
    bytes: usize,
    may_be_scalar: bool,
) -> Result<Region> {
    let HostSide { is_parameter_block, gaps } = copies::host_side(caller.process, host, device, bytes, may_be_scalar)?;
    // SAFETY: as the caller of `source` promises.
    unsafe {
        if !gaps.is_empty() {
            HostParts { host, device, bytes, offsets: gaps.into(), has_result: false }.copy_to_device(caller)?;
        }
        if is_parameter_block {
            agreeing_copy(caller, name, host, device, bytes)?;
        }
    }
    // Of two copies that agree, the host's is the one that needs no fetching.
    Ok(if is_parameter_block && device.is_on_device() { Region::on_host(host) } else { device })
}

/// Resolves an argument that the call writes. If it `may_be_scalar`, and is in a parameter block, both copies get the result.
/// `host_copy` is told what the host's copy needs.
#[inline(always)]
pub fn result(
    caller: Caller,
    address: usize,
    bytes: usize,
    may_be_scalar: bool,
    host_copy: &mut HostCopy,
) -> Result<Region> {
    let device = locate::local_region(caller.process, address, bytes)?;
    if may_need_host_copy(caller, address, bytes, device) {
        return host_copy.plan(caller, address, device, bytes, may_be_scalar);
    }
    Ok(device)
}

/// Brings an index list to the host. A mapped list must be the same in both copies, whatever its size.
///
/// # Safety
/// As for [`source`].
pub unsafe fn index_list(caller: Caller, address: usize, bytes: usize) -> Result<OnHost> {
    let region = locate::local_region(caller.process, address, bytes)?;
    // SAFETY: the region is checked, and the caller vouches for the host's copy.
    unsafe {
        if region.address() == host_mark::unmarked(address) || bytes == 0 {
            OnHost::new(caller.team, region, bytes)
        } else {
            agreeing_copy(caller, "indices", address, region, bytes)
        }
    }
}

/// Brings the device copy to the host. Fails if it differs from the host copy, which is at `host`.
///
/// # Safety
/// `device` was checked for `bytes`, and as many can be read at `host`.
unsafe fn agreeing_copy(caller: Caller, name: &str, host: usize, device: Region, bytes: usize) -> Result<OnHost> {
    // SAFETY: as the caller promises.
    let device = unsafe { OnHost::new(caller.team, device, bytes) }?;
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

    /// The rest of [`result`], for an argument whose `host` copy may matter.
    #[inline(never)]
    fn plan(
        &mut self,
        caller: Caller,
        host: usize,
        device: Region,
        bytes: usize,
        may_be_scalar: bool,
    ) -> Result<Region> {
        let HostSide { is_parameter_block, gaps } =
            copies::host_side(caller.process, host, device, bytes, may_be_scalar)?;
        let offsets = if is_parameter_block { SmallVec::from_elem(0..bytes, 1) } else { gaps.into() };
        // That way, one copy to the device gives both the result.
        let has_result = is_parameter_block && device.is_on_device();
        self.0 = (!offsets.is_empty()).then_some(HostParts { host, device, bytes, offsets, has_result });
        Ok(if has_result { Region::on_host(host) } else { device })
    }

    /// Leaves out what is not in one of the `parts` of the result, as the call doesn't write that.
    #[inline(always)]
    pub fn keep_only(&mut self, parts: impl Iterator<Item = Range<usize>>) {
        if let Some(HostParts { offsets, .. }) = &mut self.0 {
            let in_part = |part: Range<usize>| offsets.iter().map(move |offsets| intersection(offsets, &part));
            *offsets = parts.flat_map(in_part).filter(|offsets| !offsets.is_empty()).collect();
        }
    }

    /// Makes the two copies agree. Call it once the collective call has succeeded.
    ///
    /// # Safety
    /// The host copy can be written.
    #[inline(always)]
    pub unsafe fn update(&self, caller: Caller) -> Result<()> {
        // SAFETY: as the caller promises.
        self.0.as_ref().map_or(Ok(()), |parts| unsafe {
            if parts.has_result { parts.copy_to_device(caller) } else { parts.copy_to_host(caller) }
        })
    }
}

impl HostParts {
    /// # Safety
    /// The host copy can be read.
    unsafe fn copy_to_device(&self, caller: Caller) -> Result<()> {
        for part in &self.offsets {
            // SAFETY: the part lies within both copies.
            let device = unsafe { OnHost::blank(self.device.skipping(part.start), part.len()) }?;
            // SAFETY: as above.
            unsafe { copy(device.address, self.host + part.start, part.len()) };
            device.write_back(caller.team)?;
        }
        Ok(())
    }

    /// # Safety
    /// The host copy can be written.
    unsafe fn copy_to_host(&self, caller: Caller) -> Result<()> {
        // SAFETY: the region was checked for `self.bytes`.
        let device = unsafe { OnHost::new(caller.team, self.device, self.bytes) }?;
        for part in &self.offsets {
            // SAFETY: the part lies within both copies.
            unsafe { copy(self.host + part.start, device.address + part.start, part.len()) };
        }
        Ok(())
    }
}
