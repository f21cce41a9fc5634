//! Finds the buffer that an address names.
//!
//! Each thread caches the registry's answers until the registry's version changes, so a repeated transfer takes no lock.

use std::ops::Range;

use super::cache::{CacheEntry, LookupCache};
use super::explain;
use super::host_mark::{self, MARK, MARKED};
use super::region::{Region, Residence, Span};
use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::base::error::Result;
use crate::base::range::{Vacant, intersection};
use crate::diag::report::{self, Topic};
use crate::heap::registry::{Provenance, Record, Registry, Resolved, Target};
use crate::job::ProcessView;
use crate::offload::placement::tasks;
use crate::transport::mpi_library;
use crate::{device, openmp};

/// No program has data below this address, so one there is a null pointer, perhaps with an index.
const LOWEST: usize = 4096;

/// A map of at most this size is taken for a scalar or a block of parameters.
const LARGEST_PARAMETER_BLOCK: usize = 4 << 10;

/// No map starts inside a number of this size.
const LARGEST_NUMBER: usize = 8;

/// Looks up the addresses of one call, in this thread's cache and then in the registry.
pub struct Resolver {
    pub process: ProcessView,
    pub(super) cache: LookupCache,
}

impl Resolver {
    #[inline(always)]
    pub fn new(process: ProcessView) -> Self {
        Self { process, cache: LookupCache::new(process.registry) }
    }

    #[inline(always)]
    pub fn registry(&self) -> &'static Registry {
        self.process.registry
    }

    /// What `address` names: a buffer of any kind, or plain memory.
    #[inline(always)]
    pub fn find(&self, address: usize) -> Result<CacheEntry> {
        self.cache.get(address).map_or_else(|| self.look_up(address, 1, false), Ok)
    }

    /// Checks `bytes` at `address` as the local side of a call: they must lie in one buffer of this PE's, or in plain memory.
    #[inline(always)]
    pub fn local(&self, address: usize, bytes: usize) -> Result<Region> {
        let cached = self.cache.get(address).filter(|entry| !entry.must_tell_tasks);
        let entry = cached.map_or_else(|| self.look_up(address, bytes, true), Ok)?;
        let span = entry.span;
        let index = entry.index_of(address);
        if entry.is_plain() && index.saturating_add(bytes) > span.bytes {
            return self.long_plain_range(address, bytes);
        }
        span.own_region(self.process, index, bytes)
    }

    /// Asks the registry, bypassing the cache. Where several devices have a copy, this thread's default device decides.
    pub fn resolve(&self, address: usize, bytes: usize) -> Resolved {
        self.registry().resolve(address, bytes, &openmp::default_offload_device)
    }

    /// Builds the entry for `address` from the registry. Also gives the addresses for which that entry may be cached, if any.
    fn identify(&self, address: usize, bytes: usize) -> Result<(CacheEntry, Option<Range<usize>>)> {
        let job = self.process.job;
        let mut entry = CacheEntry::VACANT;
        if mpi_library::is_in_place(address) {
            return Err(explain::mpi_in_place());
        }
        if host_mark::unmarked(address) < LOWEST {
            return Err(explain::null());
        }
        if host_mark::is_marked(address) {
            let marked = MARK + LOWEST..MARKED.end;
            entry.span = Span::on_host(LOWEST, marked.len());
            entry.displacement = MARK.wrapping_neg();
            return Ok((entry, Some(marked)));
        }
        let Resolved { range, address: start, target, mut stable, map } = self.resolve(address, bytes);
        entry.displacement = start.wrapping_sub(range.start);
        let is_global = matches!(target, Target::Local(Provenance::DeclareTarget, _));
        entry.is_untracked = map.is_none()
            && matches!(target, Target::Local(Provenance::Kernel | Provenance::Unhooked | Provenance::OpenAcc, _));
        let is_small_map = map.is_some() && range.len() <= LARGEST_PARAMETER_BLOCK;
        entry.is_parameter_block = entry.displacement != 0 && (is_global || is_small_map);
        entry.has_gaps = map.is_some_and(|id| !self.registry().read().gaps_of(id).is_empty());
        let windows = || job.iter().flat_map(|job| job.segments.segments()).map(|segment| segment.addresses().get());
        let is_in_window = |address| windows().any(|window| window.contains(&address));
        match target {
            Target::Ambiguous(devices) => return Err(explain::several_copies(address, devices)),
            Target::Hidden(device) => return Err(explain::hidden_copy(address, device)),
            Target::InHeap(record) => {
                let job = job.expect("only a job has buffers in a heap");
                entry.span = Span::in_heap(job, &record);
                entry.provenance = record.is_asymmetric().then_some(Provenance::Asymmetric);
                let checks_ambiguity =
                    entry.displacement != 0 && job.settings.strict && !report::has_warned(Topic::AmbiguousAddress);
                entry.may_be_ambiguous = checks_ambiguity
                    && self.registry().read().covering_on_some_pe(HostAddress::new(range.start)).next().is_some();
            }
            _ if is_in_window(address) || is_in_window(address.wrapping_add(entry.displacement)) => {
                return Err(explain::freed_block(address));
            }
            Target::Local(Provenance::OpenAcc, default_device) => {
                let residence = match device::unhooked::recognize(start)? {
                    Some(memory) => memory.device.into(),
                    None if openmp::device_count() > 0 => Residence::on(default_device)?,
                    None => return Err(explain::unknown_openacc_device(address)),
                };
                entry.span = Span::local(start, range.len(), residence);
                entry.provenance = Some(Provenance::OpenAcc);
            }
            Target::Local(provenance, device) => {
                entry.span = Span::local(start, range.len(), Residence::on(device)?);
                entry.provenance = Some(provenance);
            }
            Target::Plain => {
                if let Some(span) = self.unhooked_device_memory(address, bytes)? {
                    (entry.span, entry.provenance, entry.is_untracked) = (span, Some(Provenance::Unhooked), true);
                    return Ok((entry, None));
                }
                let mut range = range.start.max(LOWEST)..range.end.min(MARK).max(address.saturating_add(1));
                // The span must end at the heap's windows, where an address outside any buffer is an error.
                for window in windows() {
                    let beside = if window.start > address { 0..window.start } else { window.end..usize::MAX };
                    range = intersection(&range, &beside);
                }
                entry.span = Span::on_host(range.start, range.len());
                // No process has memory as high as the mark, so such an address is not worth caching.
                stable = stable.filter(|_| address < MARK).map(|stable| intersection(&stable, &range));
            }
        }
        Ok((entry, stable))
    }

    /// For an `address` that no runtime has mapped: its span, if it is a device address that the hook hasn't seen. Where it is host
    /// memory, this checks that the `bytes` there don't run into a map that the hook hasn't seen.
    fn unhooked_device_memory(&self, address: usize, bytes: usize) -> Result<Option<Span>> {
        if !openmp::has_unhooked_devices() || self.registry().read().buffer_at(DeviceAddress::new(address)).is_some() {
            return Ok(None);
        }
        let last = address.checked_add(bytes.max(1) - 1).ok_or_else(|| explain::overflow(bytes))?;
        if let Some(device::unhooked::Recognized { device, allocation }) = device::unhooked::recognize(address)? {
            let known = allocation.unwrap_or(address..last.saturating_add(1));
            return Ok(Some(Span::local(known.start, known.len(), device.into())));
        }
        if bytes > LARGEST_NUMBER && !matches!(self.resolve(last, 1).target, Target::Plain) {
            return Err(explain::partly_mapped(address, bytes));
        }
        Ok(None)
    }

    /// Whether `address`, which is in a map that the hook hasn't seen, has its copy at `copy`, and may be in a parameter block. The map's
    /// size is unknown, so this asks where it ends, and whether it reaches back too far from there.
    pub(super) fn is_untracked_parameter_block(&self, address: usize, copy: usize) -> bool {
        let reaches = |distance: isize| {
            let Resolved { range, address: start, target, .. } = self.resolve(address.wrapping_add_signed(distance), 1);
            matches!(target, Target::Local(..)) && start.wrapping_sub(range.start) == copy.wrapping_sub(address)
        };
        let most = LARGEST_PARAMETER_BLOCK as isize;
        !reaches(most) && !reaches(self.resolve(address, LARGEST_PARAMETER_BLOCK).range.len() as isize - most - 1)
    }

    /// As [`local`](Self::local), if `address` is in a map or on a device that the hook hasn't seen.
    pub(super) fn untracked(&self, address: usize, bytes: usize) -> Option<Result<Region>> {
        let entry = self.cache.get(address).map_or_else(|| self.look_up(address, bytes, false), Ok);
        let entry = entry.ok().filter(|entry| entry.is_untracked)?;
        if entry.must_tell_tasks {
            return Some(self.local(address, bytes));
        }
        Some(entry.span.own_region(self.process, entry.index_of(address), bytes))
    }

    /// If `address` is the local side of a transfer, tells this thread's `nowait` tasks of its buffer.
    ///
    /// Gives the addresses that may share its cache entry. Any other must miss the cache, so that its buffer is told of too.
    fn tell_tasks(&self, address: usize, entry: &CacheEntry, is_local_side: bool) -> Range<usize> {
        let (record, around) = {
            let tables = self.registry().read();
            let record = tables.buffer_at(DeviceAddress::new(address.wrapping_add(entry.displacement))).copied();
            // The device address of a local buffer looks like plain memory.
            let around = match (entry.is_plain(), &record) {
                (false, _) => 0..usize::MAX,
                (true, Some(record)) => record.device_range().get(),
                (true, None) => tables.between_local_buffers(DeviceAddress::new(address)).get(),
            };
            (record, around)
        };
        if is_local_side && (record.is_some() || !entry.is_plain()) {
            let on_device = entry.span.device_address().spanning(entry.span.bytes);
            let on_device = record.as_ref().map_or(on_device, Record::device_range);
            let program_address =
                HostAddress::new(on_device.start.get().wrapping_sub(entry.displacement)).spanning(on_device.len());
            let on_host =
                record.filter(|record| record.host.is_some()).map_or(program_address, |record| record.host_range());
            tasks::note_communication(on_host, on_device, record.map(|record| record.label));
        }
        around
    }

    /// Handles a miss of the cache.
    #[cold]
    fn look_up(&self, address: usize, bytes: usize, is_local_side: bool) -> Result<CacheEntry> {
        let job = self.process.job;
        let (mut entry, mut stable) = self.identify(address, bytes)?;
        if !host_mark::is_marked(address) && tasks::are_outstanding() {
            let same_buffer = self.tell_tasks(address, &entry, is_local_side);
            stable = stable.map(|stable| intersection(&stable, &same_buffer));
            entry.must_tell_tasks = !is_local_side;
        }

        // The fast paths neither count traffic nor warn.
        let CacheEntry { span, displacement, .. } = entry;
        let needs_slow_path = job
            .is_some_and(|job| job.settings.stats || (job.settings.strict && span.residence == Residence::CpuDevice));
        let end_after = |bytes: usize| span.address.wrapping_add(bytes).wrapping_sub(displacement);
        // The fast paths don't check that the job is running. If it has just ended, the cache may already have the next version.
        let is_running = job.is_some_and(|job| job.is_running());
        if is_running && !needs_slow_path && span.is_symmetric() && !entry.may_be_ambiguous {
            entry.remote_end = end_after(span.least_bytes);
        }
        if !needs_slow_path && span.residence.is_on_host() && !entry.must_tell_tasks {
            entry.local_end = end_after(span.bytes);
        }
        if let Some(range) = stable {
            self.cache.insert(range, entry);
        }
        Ok(entry)
    }

    /// Checks a range of plain memory that is longer than its entry's span, which ends at the next thing that might be mapped.
    #[cold]
    fn long_plain_range(&self, address: usize, bytes: usize) -> Result<Region> {
        let end = address.checked_add(bytes).filter(|&end| end <= MARK).ok_or_else(|| explain::overflow(bytes))?;
        if self.registry().read().overlaps(&HostAddress::range(address..end)) {
            return Err(explain::partly_mapped(address, bytes));
        }
        Ok(Region::on_host(address))
    }
}
