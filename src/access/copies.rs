//! Naming one of the two copies of mapped data.

use super::host_mark::{self, MARK};
use super::resolve::Resolver;
use crate::directory;
use crate::error::{Error, Result};
use crate::gpu;
use crate::report::{self, Topic};

/// An address that stands for the host's bytes at `address`, mapped or not. For a device address, those are its map's.
pub fn host_copy(address: usize) -> Result<usize> {
    if address == 0 || host_mark::is_marked(address) {
        return Ok(address);
    }
    let record = directory::read().search(address).copied();
    match record {
        Some(record) if record.host != 0 => Ok(MARK + record.host + (address - record.address)),
        Some(record) if record.is_signals() => Ok(address),
        None if gpu::device_allocation(address).is_none() => Ok(MARK | address),
        _ => Err(Error::NotMapped(format!(
            "{address:#x} is device memory that has no copy on the host. Pass the address itself, or a host address."
        ))),
    }
}

/// The address of the device copy of `address`. A device address is its own.
pub fn device_copy(address: usize) -> Result<usize> {
    let (resolver, address) = (Resolver::new()?, host_mark::unmarked(address));
    if address == 0 {
        return Ok(0);
    }
    match resolver.buffer_at(address)? {
        Some((span, index)) => Ok(span.address + index),
        // The devices then use the host's memory.
        None if report::has_warned(Topic::SharedMemory) => Ok(address),
        None => Err(Error::NotMapped(format!(
            "{address:#x} has no device copy. Map it with target data or target enter data. In Fortran, it may be a \
             compiler's temporary: pass the mapped array itself, through assumed-shape dummy arguments."
        ))),
    }
}

/// Whether `address` is the host address of a `declare target` global or of a small map. Refuses `bytes` from there on that hold
/// both mapped members of a struct and another.
#[inline]
pub fn is_parameter_block(address: usize, bytes: usize) -> Result<bool> {
    let resolver = Resolver::new()?;
    let known = resolver.find(address)?;
    if known.has_gaps {
        check_members(&resolver, address, bytes)?;
    }
    Ok(known.is_parameter_block)
}

#[cold]
fn check_members(resolver: &Resolver, address: usize, bytes: usize) -> Result<()> {
    let Some(map) = resolver.meaning(address, 1).map else { return Ok(()) };
    let tables = directory::read();
    let gaps = tables.gaps_of(map);
    let mut within =
        gaps[gaps.partition_point(|gap| gap.end <= address)..].iter().take_while(|gap| gap.start < address + bytes);
    // Padding is shorter than the alignment of what follows it.
    match within.find(|gap| gap.len() >= 1 << gap.end.trailing_zeros()) {
        None => Ok(()),
        Some(gap) => Err(Error::NotMapped(format!(
            "the {bytes} bytes at {address:#x} hold members of a struct that are mapped, and at offset {} one that isn't. Pass \
             each member by itself, or the host's struct as symmap_host_copy(address).",
            gap.start - address
        ))),
    }
}
