//! The table of pinned host ranges. An entry counts the users of a range; who locked its pages is another matter.

use std::collections::BTreeMap;
use std::ops::Range;

use super::device::Device;
use super::page_locks::{Locked, PageLocks};
use super::{cuda, unified};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::range::IndexedMap;
use crate::base::size::Size;
use crate::sys::locks::Mutex;

/// Why an entry's pages stay where they are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lock {
    /// We locked them with `mlock`.
    Pages,
    /// We registered them with the driver, in this GPU's context.
    Driver(u16),
    /// Someone else did either. That is never undone here.
    Adopted,
    /// They are managed memory, which every device reaches as it is.
    Managed,
    /// They are a block of the pinned kind, whose entry stays until it is freed.
    Block,
}

struct PinnedRange {
    lock: Lock,
    /// Each of the two kinds of user gives back only its own references.
    pins: u32,
    maps: u32,
    /// The GPU that asked last, and the address at which it reaches the range's start.
    gpu: Option<u16>,
    accessible: usize,
}

impl PinnedRange {
    fn new(lock: Lock) -> Self {
        Self { lock, pins: 0, maps: 0, gpu: None, accessible: 0 }
    }

    fn count(&mut self, user: User) -> &mut u32 {
        if user == User::Pin { &mut self.pins } else { &mut self.maps }
    }

    /// Adds a reference to the entry at `start`, and gives that address as `device` sees it.
    #[inline]
    fn share(&mut self, start: usize, device: Device, user: User) -> Result<usize> {
        let accessible = match device {
            Device::Gpu(gpu) if user == User::Pin && self.lock != Lock::Managed => {
                if self.gpu != Some(gpu as u16) {
                    (self.accessible, self.gpu) = (cuda::device_pointer(gpu, start)?, Some(gpu as u16));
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum User {
    Pin,
    Map,
}

struct Pins {
    entries: IndexedMap<PinnedRange>,
    page_locks: PageLocks,
    /// How many references the maps of a device and a host address have. A map whose pin failed has none.
    maps: BTreeMap<(DeviceId, usize), usize>,
}

static TABLE: Mutex<Pins> =
    Mutex::new(Pins { entries: IndexedMap::new(), page_locks: PageLocks::new(), maps: BTreeMap::new() });

fn partial_overlap(other: &Range<usize>) -> Error {
    Error::Argument(format!(
        "it overlaps the pinned range {:#x} to {:#x} without lying inside it. Pin the whole buffer before its parts.",
        other.start, other.end
    ))
}

impl Pins {
    #[inline]
    fn acquire(&mut self, range: &Range<usize>, device: Device, user: User) -> Result<usize> {
        match self.entries.find_mut(range.start) {
            Some((whole, _)) if range.end > whole.end => Err(partial_overlap(&whole)),
            Some((whole, entry)) => Ok(entry.share(whole.start, device, user)? + (range.start - whole.start)),
            None => self.add(range, device, user),
        }
    }

    fn add(&mut self, range: &Range<usize>, device: Device, user: User) -> Result<usize> {
        if let Some((other, ())) = self.entries.ranges().last_overlapping(range.clone()) {
            return Err(partial_overlap(&other));
        }
        let (whole, lock) = match device.context() {
            Some(gpu) => self.lock_with_driver(range, gpu)?,
            None => self.lock_pages(range)?,
        };
        let mut entry = PinnedRange::new(lock);
        // Where the undoing fails too, the first failure is the one to tell.
        let accessible = entry.share(whole.start, device, user).inspect_err(|_| drop(self.unlock(&whole, lock)))?;
        if unified::contains(range.start) {
            unified::note_lent();
        }
        assert!(self.entries.insert(whole.clone(), entry), "the range was vacant");
        Ok(accessible + (range.start - whole.start))
    }

    fn lock_with_driver(&self, range: &Range<usize>, gpu: u32) -> Result<(Range<usize>, Lock)> {
        let is_foreign =
            |(whole, _): &(Range<usize>, bool)| self.entries.ranges().last_overlapping(whole.clone()).is_none();
        match cuda::resident_range(gpu, range.start)?.filter(is_foreign) {
            Some((whole, _)) if range.end > whole.end => Err(partial_overlap(&whole)),
            Some((whole, is_managed)) => Ok((whole, if is_managed { Lock::Managed } else { Lock::Adopted })),
            None if cuda::register(gpu, range)? => Ok((range.clone(), Lock::Driver(gpu as u16))),
            None => Err(Error::Argument(
                "it overlaps a range that someone else pinned, without lying inside it. \
                 Pin the whole buffer before its parts."
                    .into(),
            )),
        }
    }

    fn lock_pages(&mut self, range: &Range<usize>) -> Result<(Range<usize>, Lock)> {
        let Locked::Already(run) = self.page_locks.lock(range)? else { return Ok((range.clone(), Lock::Pages)) };
        // The kernel doesn't tell their run from the pages of our entries beside it.
        let (gap, page) = (self.entries.ranges().gap_around(range.start), crate::sys::pages::page_bytes());
        let start = run.start.max(gap.start.next_multiple_of(page)).min(range.start);
        Ok((start..run.end.min(gap.end / page * page).max(range.end), Lock::Adopted))
    }

    fn unlock(&mut self, whole: &Range<usize>, lock: Lock) -> Result<()> {
        match lock {
            Lock::Pages => self.page_locks.unlock(whole),
            Lock::Driver(gpu) => cuda::unregister(gpu.into(), whole.start)?,
            Lock::Adopted | Lock::Managed | Lock::Block => {}
        }
        Ok(())
    }

    #[inline]
    fn release(&mut self, address: usize, user: User) -> Result<()> {
        let not_pinned = |why| Error::Argument(format!("{why}. Unpin once for each pin."));
        let (whole, entry) = self.entries.find_mut(address).ok_or_else(|| not_pinned("it is not pinned"))?;
        if *entry.count(user) == 0 {
            return Err(not_pinned("it has no pin of the program's, and is pinned as a map or a pinned block"));
        }
        let lock = entry.lock;
        if lock == Lock::Block || entry.pins.saturating_add(entry.maps) > 1 {
            *entry.count(user) -= 1;
        } else {
            self.unlock(&whole, lock)?;
            self.entries.remove(whole.start);
        }
        Ok(())
    }
}

/// Pins the range, or shares the pinned one that holds it. Gives the address at which the device reaches `host`.
pub fn pin(host: usize, bytes: usize, device: Option<u32>) -> Result<usize> {
    // The upper half of the address space is the kernel's.
    let Some(end) = host.checked_add(bytes).filter(|&end| end <= isize::MAX as usize) else {
        return Err(Error::Overflow(format!("a range of {bytes} bytes at {host:#x}")));
    };
    let attempt = || {
        if host == 0 || bytes == 0 {
            return Err(Error::Argument("the range is empty or null. Pin at least one byte of a buffer.".into()));
        }
        let device = Device::named(device)?;
        TABLE.lock().acquire(&(host..end), device, User::Pin)
    };
    attempt().map_err(|error| Error::while_doing(error, format_args!("can't pin {} at {host:#x}", Size(bytes as u64))))
}

/// Gives back one pin of the range that holds `host`. Pins are for all devices, so `device` is only checked.
pub fn unpin(host: usize, device: Option<u32>) -> Result<()> {
    let checked = if device.is_some() { Device::named(device).map(drop) } else { Ok(()) };
    checked
        .and_then(|()| TABLE.lock().release(host, User::Pin))
        .map_err(|error| Error::while_doing(error, format_args!("can't unpin {host:#x}")))
}

pub(super) fn pin_mapped(host: &Range<usize>, device: DeviceId) -> Result<()> {
    let seen_by = Device::of_offload(device)?;
    let mut table = TABLE.lock();
    table.acquire(host, seen_by, User::Map)?;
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
    table.release(host, User::Map).inspect_err(|_| {
        // The map is gone all the same. The entry stays, as its pages are still locked, for its next user to undo.
        if let Some((_, entry)) = table.entries.find_mut(host) {
            entry.maps = 0;
        }
    })
}

/// Enters a block of the pinned kind, whose pages its allocator has locked.
pub(super) fn add_block(block: &Range<usize>) -> Result<()> {
    let mut table = TABLE.lock();
    let is_adopted =
        |(whole, entry): (Range<usize>, &PinnedRange)| entry.lock == Lock::Adopted && block.end <= whole.end;
    if table.entries.find(block.start).is_some_and(is_adopted)
        || table.entries.insert(block.clone(), PinnedRange::new(Lock::Block))
    {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "the new block at {:#x} lies where memory was freed while it was pinned. Unpin memory before you free it.",
        block.start
    )))
}

/// Checks that no range inside `block` is in use. With `is_pinned_kind`, also undoes [`add_block`].
pub(super) fn retire(block: &Range<usize>, is_pinned_kind: bool) -> Result<()> {
    let mut table = TABLE.lock();
    let inside = table.entries.ranges().starting_in(block.clone()).filter(|(range, ())| range.end <= block.end);
    let mut entries = inside.filter_map(|(range, ())| table.entries.find(range.start));
    if let Some((_, PinnedRange { pins, maps, .. })) = entries.find(|(_, entry)| entry.pins > 0 || entry.maps > 0) {
        return Err(Error::Argument(format!("it is in use (pins: {pins}, maps: {maps}). Unpin and unmap it first.")));
    }
    drop(entries);
    if is_pinned_kind && table.entries.find(block.start).is_some_and(|(_, entry)| entry.lock == Lock::Block) {
        table.entries.remove(block.start);
    }
    Ok(())
}
