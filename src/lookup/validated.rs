//! The ranges of one exchange's pieces, which are checked once and then used many times.
//!
//! When a buffer that holds a piece is freed or unmapped, the registry marks the exchange's status. It can't do so for memory
//! that has no record: plain memory, and `declare target` globals. Those ranges are checked again whenever the registry's version
//! has changed, with one lookup for each stretch between buffers, however many pieces lie there. Where the hook doesn't see the
//! maps, the version says nothing, and the runtime is asked at every start and wait.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::host_mark;
use super::locate::LocatedRange;
use super::region::Region;
use super::resolve::Resolver;
use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::range::merge_overlapping;
use crate::heap::registry::{BufferId, Provenance, Registry, Resolved, Target};
use crate::offload::placement::tasks;
use crate::openmp;
use crate::team::{ExchangeStage, ExchangeStatus};

const CURE: &str = "Free the exchange, and build a new one.";

/// What an exchange needs to notice that the address of a piece no longer means the same bytes.
pub struct ValidatedRanges {
    registry: &'static Registry,
    pub status: Arc<ExchangeStatus>,
    /// The buffers for which the registry knows of this exchange.
    buffers: FxHashSet<BufferId>,
    /// The pieces in plain memory. The first `sorted` of them are sorted and disjoint.
    plain: Vec<Range<usize>>,
    sorted: usize,
    /// The device copies that have no record, by the start of their host ranges.
    untracked: FxHashMap<HostAddress, UntrackedCopy>,
    /// The registry's version when the exchange was last started.
    checked_version: u64,
}

/// A `declare target` global, or a mapping that the hook didn't see made.
#[derive(Clone)]
struct UntrackedCopy {
    host: Range<HostAddress>,
    address: DeviceAddress,
    device: DeviceId,
}

impl ValidatedRanges {
    pub fn new(registry: &'static Registry) -> Self {
        Self {
            registry,
            status: Arc::default(),
            buffers: FxHashSet::default(),
            plain: Vec::new(),
            sorted: 0,
            untracked: FxHashMap::default(),
            checked_version: 0,
        }
    }

    /// Checks the bytes at `offsets` from `origin`, of which there are at most `isize::MAX`, and from now on notices the end of their buffer.
    pub fn add(&mut self, resolver: &Resolver, origin: usize, offsets: Range<isize>) -> Result<Region> {
        let LocatedRange { region, program_address } = resolver.locate(origin, offsets.clone())?;
        let bytes = offsets.start.abs_diff(offsets.end);
        let record_id = self.registry.read().id_at(region.device_address());
        if let Some(id) = record_id {
            self.subscribe(BufferId::Record(id));
        } else if let Some(block_start) = resolver.check_within_block(region, origin, offsets)? {
            self.subscribe(BufferId::Block(block_start));
        }
        if host_mark::is_marked(program_address) {
            return Ok(region);
        }
        let Resolved { range, address, target, map, .. } = resolver.resolve(program_address, bytes);
        match (map, target) {
            // A map may lie inside another buffer, and either may end first.
            (Some(id), _) => self.subscribe(BufferId::Record(id)),
            // The program has passed a device address of an unhooked device, so there is no host range to check again.
            (None, Target::Plain) if region.is_on_device() && openmp::has_unhooked_devices() => {}
            (None, Target::Plain) if record_id.is_none() => self.plain.push(program_address..program_address + bytes),
            (None, Target::Local(_, device)) => self.note_untracked(range, address, device),
            (None, Target::InHeap(record)) if address != range.start => {
                self.note_untracked(range, address, record.device)
            }
            (None, _) => {}
        }
        Ok(region)
    }

    /// Has the registry ask the exchange's status which arrays it is started on.
    pub fn subscribe_to_every_buffer(&mut self) {
        self.subscribe(BufferId::Any);
    }

    /// The same ranges, for another exchange. It fails as [`check`](Self::check) does.
    pub fn duplicate(&self) -> Result<Self> {
        let mut copy = Self::new(self.registry);
        self.buffers.iter().for_each(|&buffer| copy.subscribe(buffer));
        copy.plain.clone_from(&self.plain);
        copy.untracked.clone_from(&self.untracked);
        // This comes after the subscriptions, so that no free is missed.
        self.status.lost_buffer().map_or(Ok(()), |buffer| Err(lost(buffer)))?;
        copy.check(false)?;
        Ok(copy)
    }

    fn subscribe(&mut self, buffer: BufferId) {
        if self.buffers.insert(buffer) {
            self.registry.add_exchange(buffer, &self.status);
        }
    }

    fn note_untracked(&mut self, host: Range<usize>, address: usize, device: DeviceId) {
        let host = HostAddress::range(host);
        let copy = UntrackedCopy { host: host.clone(), address: DeviceAddress::new(address), device };
        let known = self.untracked.entry(host.start).or_insert(copy);
        known.host.end = known.host.end.max(host.end);
    }

    /// Fails unless every piece's address still means the same bytes. If the exchange is starting, this also tells the thread's
    /// `nowait` tasks of its buffers.
    #[inline(always)]
    pub fn check(&mut self, is_start: bool) -> Result<()> {
        if let Some(buffer) = self.status.lost_buffer() {
            return Err(lost(buffer));
        }
        let version = self.registry.version();
        if version != self.checked_version || openmp::has_unhooked_devices() {
            self.check_untracked()?;
            self.check_plain()?;
            if is_start {
                self.tell_tasks();
                self.checked_version = version;
            }
        }
        Ok(())
    }

    /// Checks that each device copy without a record is still where it was.
    fn check_untracked(&self) -> Result<()> {
        for UntrackedCopy { host, address, device } in self.untracked.values() {
            let start = host.start.get();
            let now = self.registry.resolve(start, host.len(), &|| Some(*device));
            if matches!(now.target, Target::Plain | Target::Hidden(_))
                || now.range.end < host.end.get()
                || now.address.wrapping_add(start - now.range.start) != address.get()
            {
                return Err(lost(&format!("the map of {start:#x}")));
            }
        }
        Ok(())
    }

    /// Checks that no piece in plain memory has been mapped since it was added.
    fn check_plain(&mut self) -> Result<()> {
        if self.sorted < self.plain.len() {
            merge_overlapping(&mut self.plain);
            self.sorted = self.plain.len();
        }
        let is_plain_at = |address| {
            matches!(
                self.registry.resolve(address, 1, &|| None).target,
                Target::Plain | Target::Local(Provenance::DeclareTarget, _)
            )
        };
        let mut rest = &self.plain[..];
        while let Some(piece) = rest.first() {
            let now = self.registry.resolve(piece.start, 1, &|| None);
            // A global that has no device copy is plain memory too.
            let is_plain = matches!(now.target, Target::Plain | Target::Local(Provenance::DeclareTarget, _))
                || (matches!(now.target, Target::Ambiguous(_)) && !openmp::has_unhooked_devices());
            if !is_plain
                || now.map.is_some()
                || (openmp::has_unhooked_devices() && !is_plain_at(piece.end - 1))
                || (piece.end > now.range.end && self.registry.read().overlaps(&HostAddress::range(piece.clone())))
            {
                return Err(Error::Argument(format!(
                    "the piece at {:#x} was plain host memory when it was added, and has been mapped since. {CURE}",
                    piece.start
                )));
            }
            // The same answer holds for every piece that ends in this stretch of plain memory.
            let same = if now.stable.is_some() { rest.partition_point(|piece| piece.end <= now.range.end) } else { 0 };
            rest = &rest[same.max(1)..];
        }
        Ok(())
    }

    fn tell_tasks(&self) {
        if !tasks::are_outstanding() {
            return;
        }
        for buffer in &self.buffers {
            let &BufferId::Record(id) = buffer else { continue };
            let Some(record) = self.registry.read().record(id).copied() else { continue };
            let on_host = if record.host.is_none() { HostAddress::range(0..0) } else { record.host_range() };
            tasks::note_communication(on_host, record.device_range(), Some(record.label));
        }
        for UntrackedCopy { host, address, .. } in self.untracked.values() {
            tasks::note_communication(host.clone(), address.spanning(host.len()), None);
        }
    }
}

#[cold]
fn lost(buffer: &str) -> Error {
    Error::Freed(format!(
        "a piece lies in {buffer}, which has been unmapped or freed since the piece was added. {CURE}"
    ))
}

impl Drop for ValidatedRanges {
    fn drop(&mut self) {
        // The buffers of an exchange that was left halfway stay in use for good.
        if self.status.stage() != ExchangeStage::Idle {
            self.status.set_stage(ExchangeStage::Abandoned);
        } else if !self.buffers.is_empty() {
            self.registry.remove_exchange(self.buffers.drain(), &self.status);
        }
    }
}
