//! Mapped data has two copies, on the host and on the device. This finds the address of either, and tells a
//! collective call when it must use both.

use std::ops::Range;

use super::cache::LookupCache;
use super::host_mark::{self, MARK};
use super::region::{Region, Residence};
use super::resolve::Resolver;
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::device;
use crate::heap::registry::Registry;
use crate::job::ProcessView;
use crate::{offload, openmp};

/// `symmap_host_copy`: gives the host address of the data at `address`, tagged with the [host mark](host_mark). Later calls then use
/// the host's bytes, and not their device copy. The result is only for passing to symmap, and can't be dereferenced.
pub fn host_copy(registry: &Registry, address: usize) -> Result<usize> {
    if address == 0 || host_mark::is_marked(address) {
        return Ok(address);
    }
    let on_device = DeviceAddress::new(address);
    let record = registry.read().buffer_at(on_device).copied();
    let is_on_device = || {
        let is_unhooked = openmp::has_unhooked_devices() && device::unhooked::recognize(address)?.is_some();
        Ok::<_, Error>(is_unhooked || device::device_allocation(address).is_some())
    };
    match record {
        Some(record) if record.host.is_some() => {
            let on_host = record.host_range().start + (on_device - record.address);
            Ok(MARK | on_host.get())
        }
        // Signals have only one copy, which is in host memory.
        Some(record) if record.is_signals() => Ok(address),
        None if !is_on_device()? => Ok(MARK | address),
        _ => Err(Error::NotMapped(format!(
            "{address:#x} is device memory that has no copy on the host. Pass the address itself, or a host address."
        ))),
    }
}

/// The address of the device copy of `address`. A device address is returned as it is.
pub fn device_copy(process: ProcessView, address: usize) -> Result<usize> {
    offload::follow_new_runtime(address)?;
    let resolver = Resolver::new(process);
    let address = host_mark::unmarked(address);
    if address == 0 {
        return Ok(0);
    }
    match resolver.buffer_at(address)? {
        Some((span, offset)) => Ok(span.address + offset),
        // Under `unified_shared_memory` a map allocates nothing, and the device uses the host's bytes.
        None if openmp::has_ignored_maps() || is_shared_with_device(address) => Ok(address),
        None => Err(Error::NotMapped(format!(
            "{address:#x} has no device copy. Map it with target data or target enter data. Under clang, a declare \
             target global must be neither static nor hidden. In Fortran, it may be a compiler's temporary: pass the mapped \
             array itself, through assumed-shape dummy arguments."
        ))),
    }
}

/// Whether a device that the hook doesn't see has the host's bytes at `address` for its own.
fn is_shared_with_device(address: usize) -> bool {
    let device = openmp::default_offload_device().filter(|&device| openmp::why_unhookable(device).is_some());
    device.is_some_and(|device| openmp::routines::is_present(HostAddress::new(address), device))
}

/// Which bytes of a mapped range a collective must also read or write in the host's copy.
pub struct HostSide {
    /// Whether the range may be a scalar, and is in a `declare target` global or a map of up to 4 KiB. Programs keep parameters and scalars in those,
    /// which they set and read on the host too.
    pub is_parameter_block: bool,
    /// The offsets of the bytes that lie between mapped members of a struct. Their device copy holds nothing.
    pub gaps: Vec<Range<usize>>,
}

/// Whether this thread's cache shows that only the device copy at `address` matters. If not, [`host_side`] must be asked.
#[inline(always)]
pub fn is_known_as_device_only(registry: &Registry, address: usize) -> bool {
    let entry = LookupCache::new(registry).get(address);
    entry.is_some_and(|entry| !entry.is_parameter_block && !entry.has_gaps)
}

/// Finds out which of the `bytes` at `address`, whose device copy is `copy`, a collective call must use in the host's copy too. Unless
/// they `may_be_scalar`, it makes no difference whether they are in a parameter block.
pub fn host_side(
    process: ProcessView,
    address: usize,
    copy: Region,
    bytes: usize,
    may_be_scalar: bool,
) -> Result<HostSide> {
    let resolver = Resolver::new(process);
    // On an unhooked device the search is not cached, and would ask the runtime again, so it is skipped.
    let is_unhooked = matches!(copy.residence, Residence::OpenMpDevice(_));
    let Some(entry) = (!is_unhooked).then(|| resolver.find(address)).transpose()?.filter(|entry| !entry.is_untracked)
    else {
        let is_parameter_block = may_be_scalar && resolver.is_untracked_parameter_block(address, copy.address());
        return Ok(HostSide { is_parameter_block, gaps: Vec::new() });
    };
    let gaps = if entry.has_gaps { gaps_in(&resolver, HostAddress::new(address), bytes) } else { Vec::new() };
    Ok(HostSide { is_parameter_block: entry.is_parameter_block && may_be_scalar, gaps })
}

/// The gaps that start within `bytes` of `address`, as offsets from it. `address` itself lies in none, or it would not be mapped.
#[cold]
fn gaps_in(resolver: &Resolver, address: HostAddress, bytes: usize) -> Vec<Range<usize>> {
    let Some(map) = resolver.resolve(address.get(), 1).map else { return Vec::new() };
    let tables = resolver.registry().read();
    let gaps = tables.gaps_of(map);
    let first = gaps.partition_point(|gap| gap.start < address);
    let offsets = gaps[first..].iter().map(|gap| gap.start - address..gap.end - address);
    offsets.take_while(|gap| gap.start < bytes).map(|gap| gap.start..gap.end.min(bytes)).collect()
}
