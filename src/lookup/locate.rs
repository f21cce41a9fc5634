//! Finds the buffer of a range in this PE's memory, for exchanges and collectives.
//!
//! Unlike the lookup for a put, this also recognizes the device address of a local buffer, and blocks from the GPU's driver.
//! And the range may lie on either side of its origin, as a piece with negative strides does.

use std::cell::Cell;
use std::ops::Range;

use super::cache::LookupCache;
use super::host_mark::MARK;
use super::region::{Region, Residence, Span};
use super::resolve::Resolver;
use super::{explain, host_mark};
use crate::base::address::DeviceAddress;
use crate::base::error::Result;
use crate::device;
use crate::heap::registry::Record;
use crate::job::ProcessView;
use crate::memory::blocks;
use crate::offload::{self, placement::tasks};
use crate::sys::pages;

pub struct LocatedRange {
    /// Starts at the range's lowest byte.
    pub region: Region,
    /// The address by which the buffer was found, as the program would write it: the origin, or else the lowest byte.
    pub program_address: usize,
}

impl Resolver {
    /// The buffer that `address` names, and how many bytes into that buffer it is. `None` is plain memory.
    pub fn buffer_at(&self, address: usize) -> Result<Option<(Span, usize)>> {
        let entry = self.find(address)?;
        if !entry.is_plain() {
            return Ok(Some((entry.span, entry.index_of(address))));
        }
        if host_mark::is_marked(address) {
            return Ok(None);
        }
        let record = self.registry().read().buffer_at(DeviceAddress::new(address)).copied();
        let span_of =
            |record: Record| Residence::on(record.device).map(|it| Span::on_device(record.device_range(), it));
        let local = record.map(span_of).transpose()?;
        let on_gpu =
            || device::device_allocation(address).map(|block| Span::local(block.start, block.len(), Residence::Gpu));
        Ok(local.or_else(on_gpu).map(|span| (span, address - span.address)))
    }

    /// Checks the bytes at `offsets` from `origin`, of which there are at most `isize::MAX`.
    ///
    /// They must lie in the origin's buffer, if it has one. But the origin of an index list may lie before its array, as for indices
    /// that count from 1, and so by chance in another buffer. So if all the bytes lie beyond the origin's buffer, the buffer of the
    /// lowest byte is taken.
    pub fn locate(&self, origin: usize, offsets: Range<isize>) -> Result<LocatedRange> {
        let bytes = offsets.start.abs_diff(offsets.end);
        if offload::follow_new_runtime(origin)? {
            return Self::new(self.process).locate(origin, offsets);
        }
        let lowest = origin.checked_add_signed(offsets.start).ok_or_else(|| explain::overflow(bytes))?;
        if let Some(region) = self.untracked(lowest, bytes) {
            return Ok(LocatedRange { region: region?, program_address: lowest });
        }
        let in_buffer = |program_address, (span, index): (Span, usize), offsets| {
            span.around(self.process, index, offsets).map(|region| LocatedRange { region, program_address })
        };
        if offsets.start != 0
            && let Some(entry) = self.find(origin).ok().filter(|entry| entry.is_untracked)
        {
            return self.outside_untracked(origin, entry.displacement, offsets);
        }
        let at_origin = self.buffer_at(origin);
        let is_beyond = match &at_origin {
            Ok(Some((span, index))) => offsets.start > 0 && index.saturating_add(offsets.start as usize) >= span.bytes,
            Ok(None) => offsets.start != 0,
            Err(_) => offsets.start > 0,
        };
        let at_lowest = if is_beyond { self.buffer_at(lowest) } else { Ok(None) };
        let is_memory = || pages::is_mapped(lowest..lowest.saturating_add(bytes));
        match (at_origin, at_lowest) {
            // An origin at the very start of a buffer is no chance, so an index beyond that buffer is an error.
            (Ok(Some(buffer @ (_, 0))), _) => in_buffer(origin, buffer, offsets),
            (_, Ok(Some(buffer))) => in_buffer(lowest, buffer, 0..bytes as isize),
            (Ok(Some(_)), Ok(None)) if is_beyond && is_memory() => self.plain_range(lowest, bytes),
            (Ok(Some(buffer)), _) => in_buffer(origin, buffer, offsets),
            (Err(error), _) | (_, Err(error)) => Err(error),
            (Ok(None), Ok(None)) => self.plain_range(lowest, bytes),
        }
    }

    /// The rest of [`locate`](Self::locate), where `origin` is in a map or on a device that the hook hasn't seen, and the lowest byte
    /// is not. The origin's device address is `displacement` away.
    fn outside_untracked(&self, origin: usize, displacement: usize, offsets: Range<isize>) -> Result<LocatedRange> {
        if offsets.start < 0 {
            return Err(explain::before_start(self.registry(), DeviceAddress::new(origin), offsets.start));
        }
        let (lowest, bytes) = (origin + offsets.start as usize, offsets.len());
        let is_inside_map =
            displacement != 0 && self.find(origin - 1).is_ok_and(|before| before.displacement == displacement);
        if !(is_inside_map && pages::is_mapped(lowest..lowest.saturating_add(bytes))) {
            self.local(origin, offsets.end as usize)?;
        }
        self.plain_range(lowest, bytes)
    }

    /// As [`locate`](Self::locate), for an array that one start of an exchange names. It knows the sizes of the blocks of the
    /// memory kinds too, and tells this thread's `nowait` tasks.
    #[inline(always)]
    pub fn locate_array(&self, origin: usize, offsets: Range<isize>) -> Result<Region> {
        // The usual array is a buffer that this thread has used before, and that holds all the bytes.
        if let Some(entry) =
            self.cache.get(origin).filter(|it| !(it.is_plain() || it.is_untracked || it.must_tell_tasks))
            && let Ok(region) = entry.span.around(self.process, entry.index_of(origin), offsets.clone())
        {
            return Ok(region);
        }
        self.search_for_array(origin, offsets)
    }

    fn search_for_array(&self, origin: usize, offsets: Range<isize>) -> Result<Region> {
        let LocatedRange { region, program_address } = self.locate(origin, offsets.clone())?;
        self.check_within_block(region, origin, offsets)?;
        if tasks::are_outstanding() {
            self.local(program_address, 1)?;
        }
        Ok(region)
    }

    /// If `region`, which is the bytes at `offsets` from `origin`, belongs to a block of one of the memory kinds, checks that it lies
    /// within that block, and gives the block's start. The block is chosen as [`locate`](Self::locate) chooses a buffer.
    pub(super) fn check_within_block(
        &self,
        region: Region,
        origin: usize,
        offsets: Range<isize>,
    ) -> Result<Option<usize>> {
        let origin = host_mark::unmarked(origin);
        let is_in_place = origin.wrapping_add_signed(offsets.start) == region.address;
        let at_origin = blocks::block_at(origin).filter(|block| is_in_place && block.start == origin);
        let Some(block) = at_origin.or_else(|| blocks::block_at(region.address)) else { return Ok(None) };
        let lowest = region.address.wrapping_sub(block.start) as isize;
        let bytes = offsets.start.abs_diff(offsets.end) as isize;
        Span::on_host(block.start, block.len()).around(self.process, 0, lowest..lowest.saturating_add(bytes))?;
        Ok(Some(block.start))
    }

    /// Checks a range in plain memory, whose extent is unknown.
    fn plain_range(&self, address: usize, bytes: usize) -> Result<LocatedRange> {
        self.local(address, bytes).map(|region| LocatedRange { region, program_address: address })
    }
}

#[inline(always)]
fn is_beside_gpu(process: ProcessView) -> bool {
    process.job.is_some_and(|job| job.segments.is_beside_gpu())
}

/// Notes that this thread uses the page of `address`, and says whether that is none of the latest few.
#[inline(always)]
fn note_page(address: usize) -> bool {
    thread_local! {
        /// The latest first.
        static RECENT_PAGES: [Cell<usize>; 4] = const { [const { Cell::new(0) }; 4] };
    }
    let page = address >> 12;
    RECENT_PAGES.with(|pages| {
        if pages.iter().any(|known| known.get() == page) {
            return false;
        }
        for index in (1..pages.len()).rev() {
            pages[index].set(pages[index - 1].get());
        }
        pages[0].set(page);
        true
    })
}

/// Whether `address`, which the lookup cache has as host memory, may be on a device after all. A program may load a driver or an
/// offload runtime between two calls. To look for those takes a lock, so that is not done again for a page that was host memory just
/// now.
#[inline(always)]
fn may_be_on_device(address: usize) -> bool {
    let is_new_page = note_page(address);
    // An error counts as a new runtime. The slow path then meets it again, and reports it.
    if is_new_page && offload::follow_new_runtime(address).unwrap_or(true) {
        return true;
    }
    (is_new_page || device::has_driver()) && device::device_allocation(address).is_some()
}

/// Checks `bytes` of this PE's at `address`, which may be in any kind of memory. If `bytes` is 0, any address will do.
#[inline(always)]
pub fn local_region(process: ProcessView, address: usize, bytes: usize) -> Result<Region> {
    // The two ways meet as a `Region`, which stays in registers. A `Result` would go through memory.
    let region = if !is_beside_gpu(process)
        && let Some(address) = LookupCache::new(process.registry).local_address(address, bytes)
        && !may_be_on_device(address)
    {
        Region::on_host(address)
    } else {
        uncached_local_region(process, address, bytes)?
    };
    Ok(region)
}

#[inline(never)]
fn uncached_local_region(process: ProcessView, address: usize, bytes: usize) -> Result<Region> {
    offload::follow_new_runtime(address)?;
    let resolver = Resolver::new(process);
    match isize::try_from(bytes) {
        Ok(0) => Ok(Region::on_host(address)),
        // `Resolver::local` would take a local buffer's device address, or a block of the GPU's driver, for host memory.
        Ok(end) if is_beside_gpu(process) || device::device_allocation(address).is_some() => {
            resolver.locate(address, 0..end).map(|located| located.region)
        }
        _ => resolver.local(address, bytes),
    }
}

/// How many bytes there are from `address` to the end of its buffer on this PE. Plain memory has no known end.
pub fn rest_of_buffer(process: ProcessView, address: usize) -> Result<Option<usize>> {
    let resolver = Resolver::new(process);
    let address = host_mark::unmarked(address);
    if let Ok(entry) = resolver.find(address)
        && entry.is_untracked
    {
        if entry.displacement != 0 {
            return Ok(Some(resolver.resolve(address, MARK - address).range.len()));
        }
        return Ok(device::unhooked::recognize(address)?.and_then(|it| it.allocation).map(|block| block.end - address));
    }
    // The host's copy of a map is as long as the device's.
    let buffer = resolver.buffer_at(address)?;
    Ok(buffer.map(|(span, index)| span.bytes.saturating_sub(index)))
}
