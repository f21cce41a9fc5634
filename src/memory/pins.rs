//! The table of pinned host ranges.
//!
//! Entries never overlap, and each counts its users. A pin inside an entry shares that entry. An entry also records who
//! locked its pages, since symmap unlocks only what it has locked itself.

use std::collections::BTreeMap;
use std::ops::Range;

use super::page_locks::{Locked, PageLocks};
use super::processor::Processor;
use super::unified;
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::range::IndexedMap;
use crate::base::size::Size;
use crate::device::{Allocation, Gpu, Location};
use crate::sys::locks::Mutex;

/// Why an entry's pages stay where they are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LockedBy {
    /// symmap locked them with `mlock`.
    Pages,
    /// symmap had the driver lock them, in the context of the GPU with this ordinal.
    Driver(u16),
    /// The program or another library locked them, in either way. symmap never unlocks them.
    Adopted,
    /// They are managed memory, which every device can access as it is.
    Managed,
    /// They are a block of the pinned kind, whose entry stays until it is freed.
    Block,
}

struct PinnedRange {
    residency: LockedBy,
    /// The references of [`User::Pin`] and of [`User::Map`]. They are counted apart, so that neither can release the other's.
    pins: u32,
    maps: u32,
    /// The GPU that the range was last pinned for.
    gpu: Option<u16>,
    /// The address at which kernels on `gpu` access the range's start.
    accessible: usize,
}

impl PinnedRange {
    fn new(residency: LockedBy) -> Self {
        Self { residency, pins: 0, maps: 0, gpu: None, accessible: 0 }
    }

    fn count(&mut self, user: User) -> &mut u32 {
        if user == User::Pin { &mut self.pins } else { &mut self.maps }
    }

    /// Adds a reference to the entry at `start`, and gives the address at which `processor` accesses `start`.
    #[inline]
    fn share(&mut self, start: usize, processor: Processor, user: User) -> Result<usize> {
        let accessible = match processor {
            Processor::Gpu(gpu) if user == User::Pin && self.residency != LockedBy::Managed => {
                if self.gpu != Some(gpu as u16) {
                    self.accessible = Gpu::get(gpu)?.device_address_of(start)?;
                    self.gpu = Some(gpu as u16);
                }
                self.accessible
            }
            _ => start,
        };
        let count = self.count(user);
        *count = count.checked_add(1).ok_or_else(|| {
            Error::Unsupported(format!("its range has {} pins, which is the most. Unpin each once.", u32::MAX))
        })?;
        Ok(accessible)
    }
}

/// Who holds a reference to a pinned range.
#[derive(Clone, Copy, PartialEq, Eq)]
enum User {
    /// The program, which has called [`pin`].
    Pin,
    /// An OpenMP map, under `LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS`.
    Map,
}

struct PinTable {
    entries: IndexedMap<PinnedRange>,
    page_locks: PageLocks,
    /// How many references maps hold, by their device and host address. A map whose pin failed has none.
    maps: BTreeMap<(DeviceId, usize), usize>,
}

static TABLE: Mutex<PinTable> =
    Mutex::new(PinTable { entries: IndexedMap::new(), page_locks: PageLocks::new(), maps: BTreeMap::new() });

fn partial_overlap(other: &Range<usize>) -> Error {
    Error::Argument(format!(
        "it overlaps the pinned range {:#x} to {:#x} without lying inside it. Pin the whole buffer before its parts.",
        other.start, other.end
    ))
}

impl PinTable {
    /// Takes a reference to the entry that holds `range`, or to a new one. Gives the address at which `processor`
    /// accesses the range.
    #[inline]
    fn acquire(&mut self, range: &Range<usize>, processor: Processor, user: User) -> Result<usize> {
        match self.entries.find_mut(range.start) {
            Some((whole, _)) if range.end > whole.end => Err(partial_overlap(&whole)),
            Some((whole, entry)) => Ok(entry.share(whole.start, processor, user)? + (range.start - whole.start)),
            None => self.add(range, processor, user),
        }
    }

    /// Locks `range`, whose start is in no entry, and makes an entry for it with one reference.
    fn add(&mut self, range: &Range<usize>, processor: Processor, user: User) -> Result<usize> {
        if let Some((other, ())) = self.entries.ranges().last_overlapping(range.clone()) {
            return Err(partial_overlap(&other));
        }
        let (whole, residency) = match processor.gpu_for_shared_memory() {
            Some(gpu) => self.lock_with_driver(range, gpu)?,
            None => self.lock_pages(range)?,
        };
        let mut entry = PinnedRange::new(residency);
        let accessible = match entry.share(whole.start, processor, user) {
            Ok(accessible) => accessible,
            Err(error) => {
                // If unlocking fails too, the first failure is the one to report.
                let _ = self.unlock(&whole, residency);
                return Err(error);
            }
        };
        if unified::contains(range.start) {
            unified::note_referenced();
        }
        assert!(self.entries.insert(whole.clone(), entry), "the range was vacant");
        Ok(accessible + (range.start - whole.start))
    }

    /// Has the driver lock `range`, unless the driver keeps it resident already. Gives the range of the new entry, which
    /// in that case is the driver's whole allocation.
    fn lock_with_driver(&self, range: &Range<usize>, ordinal: u32) -> Result<(Range<usize>, LockedBy)> {
        let gpu = Gpu::get(ordinal)?;
        let allocation = gpu.allocation_at(range.start)?;
        if allocation.as_ref().is_some_and(|allocation| allocation.location == Location::Device) {
            return Err(Error::Argument("it is device memory. Pin host memory only.".into()));
        }
        // An allocation that overlaps an entry was locked by symmap, for a neighbouring range.
        let foreign = allocation.filter(|Allocation { addresses, .. }| {
            addresses.contains(&range.start) && self.entries.ranges().last_overlapping(addresses.clone()).is_none()
        });
        match foreign {
            Some(Allocation { addresses, .. }) if range.end > addresses.end => Err(partial_overlap(&addresses)),
            Some(Allocation { addresses, location: Location::Managed }) => Ok((addresses, LockedBy::Managed)),
            Some(Allocation { addresses, .. }) => Ok((addresses, LockedBy::Adopted)),
            None if gpu.page_lock(range, true)? => Ok((range.clone(), LockedBy::Driver(ordinal as u16))),
            None => Err(Error::Argument(
                "it overlaps a range that someone else pinned, without lying inside it. \
                 Pin the whole buffer before its parts."
                    .into(),
            )),
        }
    }

    /// Locks `range` with `mlock`, unless someone else has. Gives the range of the new entry, which in that case is their
    /// run of locked pages.
    fn lock_pages(&mut self, range: &Range<usize>) -> Result<(Range<usize>, LockedBy)> {
        let Locked::Already(run) = self.page_locks.lock(range)? else { return Ok((range.clone(), LockedBy::Pages)) };
        // The kernel reports their run and the locked pages of neighbouring entries as one, so those pages are cut off.
        let gap = self.entries.ranges().gap_around(range.start);
        let page = crate::sys::pages::page_bytes();
        let start = run.start.max(gap.start.next_multiple_of(page)).min(range.start);
        let end = run.end.min(gap.end / page * page).max(range.end);
        Ok((start..end, LockedBy::Adopted))
    }

    fn unlock(&mut self, whole: &Range<usize>, residency: LockedBy) -> Result<()> {
        match residency {
            LockedBy::Pages => self.page_locks.unlock(whole),
            LockedBy::Driver(gpu) => Gpu::get(gpu.into())?.page_unlock(whole.start)?,
            LockedBy::Adopted | LockedBy::Managed | LockedBy::Block => {}
        }
        Ok(())
    }

    /// Drops one of `user`'s references to the entry that holds `address`. The last reference unlocks the entry.
    #[inline]
    fn release(&mut self, address: usize, user: User) -> Result<()> {
        let not_pinned = |why| Error::Argument(format!("{why}. Unpin once for each pin."));
        let (whole, entry) = self.entries.find_mut(address).ok_or_else(|| not_pinned("it is not pinned"))?;
        if *entry.count(user) == 0 {
            return Err(not_pinned("it has no pin of the program's, and is pinned as a map or a pinned block"));
        }
        let residency = entry.residency;
        if residency == LockedBy::Block || entry.pins.saturating_add(entry.maps) > 1 {
            *entry.count(user) -= 1;
        } else {
            self.unlock(&whole, residency)?;
            self.entries.remove(whole.start);
        }
        Ok(())
    }
}

/// Pins the range, or shares the pinned one that holds it. Gives the address at which the device accesses `host`.
pub fn pin(host: usize, bytes: usize, device: Option<u32>) -> Result<usize> {
    // The upper half of the address space is the kernel's.
    let Some(end) = host.checked_add(bytes).filter(|&end| end <= isize::MAX as usize) else {
        return Err(Error::Overflow(format!("a range of {bytes} bytes at {host:#x}")));
    };
    let attempt = || {
        if host == 0 || bytes == 0 {
            return Err(Error::Argument("the range is empty or null. Pin at least one byte of a buffer.".into()));
        }
        let processor = Processor::of_argument(device)?;
        TABLE.lock().acquire(&(host..end), processor, User::Pin)
    };
    attempt().map_err(|error| Error::while_doing(error, format_args!("can't pin {} at {host:#x}", Size(bytes as u64))))
}

/// Gives back one pin of the range that holds `host`. Pins are for all devices, so `device` is only checked.
pub fn unpin(host: usize, device: Option<u32>) -> Result<()> {
    let attempt = || {
        if device.is_some() {
            Processor::of_argument(device)?;
        }
        TABLE.lock().release(host, User::Pin)
    };
    attempt().map_err(|error| Error::while_doing(error, format_args!("can't unpin {host:#x}")))
}

/// Pins the host side of a new map on `device`.
pub(super) fn pin_mapped(host: &Range<usize>, device: DeviceId) -> Result<()> {
    let processor = Processor::of_offload(device)?;
    let mut table = TABLE.lock();
    table.acquire(host, processor, User::Map)?;
    *table.maps.entry((device, host.start)).or_default() += 1;
    Ok(())
}

/// Undoes [`pin_mapped`], if that succeeded.
pub(super) fn unpin_mapped(host: usize, device: DeviceId) -> Result<()> {
    let mut table = TABLE.lock();
    let Some(references) = table.maps.remove(&(device, host)) else { return Ok(()) };
    if references > 1 {
        table.maps.insert((device, host), references - 1);
    }
    let released = table.release(host, User::Map);
    // After a failure the map is gone all the same. The pages are still locked, so the entry stays for its next user to unlock.
    if released.is_err()
        && let Some((_, entry)) = table.entries.find_mut(host)
    {
        entry.maps = 0;
    }
    released
}

/// Adds an entry for a block of the pinned kind, whose pages its allocator has locked.
pub(super) fn add_block(block: &Range<usize>) -> Result<()> {
    let mut table = TABLE.lock();
    let is_adopted =
        |(whole, entry): (Range<usize>, &PinnedRange)| entry.residency == LockedBy::Adopted && block.end <= whole.end;
    if table.entries.find(block.start).is_some_and(is_adopted)
        || table.entries.insert(block.clone(), PinnedRange::new(LockedBy::Block))
    {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "the new block at {:#x} lies where memory was freed while it was pinned. Unpin memory before you free it.",
        block.start
    )))
}

/// Prepares for freeing `block`: checks that no pinned range inside it is in use. With `is_pinned_kind`, also undoes [`add_block`].
pub(super) fn retire(block: &Range<usize>, is_pinned_kind: bool) -> Result<()> {
    let mut table = TABLE.lock();
    let inside = table.entries.ranges().starting_in(block.clone()).filter(|(range, ())| range.end <= block.end);
    let mut entries = inside.filter_map(|(range, ())| table.entries.find(range.start));
    if let Some((_, PinnedRange { pins, maps, .. })) = entries.find(|(_, entry)| entry.pins > 0 || entry.maps > 0) {
        return Err(Error::Argument(format!("it is in use (pins: {pins}, maps: {maps}). Unpin and unmap it first.")));
    }
    drop(entries);
    if is_pinned_kind && table.entries.find(block.start).is_some_and(|(_, entry)| entry.residency == LockedBy::Block) {
        table.entries.remove(block.start);
    }
    Ok(())
}
