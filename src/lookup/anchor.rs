//! The buffers that the pieces of one exchange lie in. They are checked once, and then used many times.
//!
//! The directory tells an exchange when such a buffer ends. Memory that has no record there is looked at again whenever the
//! directory's generation has changed, which takes one look for each stretch of it, however many pieces lie there.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::host_mark;
use super::locate::Located;
use super::region::Region;
use super::resolve::Resolver;
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::range::merge_overlapping;
use crate::directory::{self, Meaning, Provenance, Stage, Used, User, What};
use crate::memory::blocks;
use crate::offload::placement::tasks;

const CURE: &str = "Free the exchange, and build a new one.";

#[derive(Default)]
pub struct Anchors {
    pub user: Arc<User>,
    buffers: FxHashSet<Used>,
    /// The pieces in plain memory. The first `sorted` of them are in order, and apart.
    plain: Vec<Range<usize>>,
    sorted: usize,
    /// The device copies that have no record, by the start of their host ranges.
    unrecorded: FxHashMap<usize, DeviceCopy>,
    /// The directory's generation at the latest start.
    checked_in: u64,
}

/// A `declare target` global, or a mapping that the hook didn't see made.
struct DeviceCopy {
    host: Range<usize>,
    address: usize,
    device: DeviceId,
}

impl Anchors {
    /// Checks the bytes that `reach` from `origin`, of which there are at most `isize::MAX`, and gives them.
    pub fn add(&mut self, origin: usize, reach: Range<isize>) -> Result<Region> {
        let resolver = Resolver::new()?;
        let Located { region, named } = resolver.locate(origin, reach.clone())?;
        let holder = directory::read().id_at(region.address);
        match holder {
            Some(id) => self.hold(Used::Record(id)),
            None => blocks::start_of(region.address).into_iter().for_each(|start| self.hold(Used::Block(start))),
        }
        if host_mark::is_marked(named) {
            return Ok(region);
        }
        let Meaning { range, address, what, map, .. } = resolver.meaning(named, 1);
        match (map, what) {
            // A map may lie inside another buffer, and either may end first.
            (Some(id), _) => self.hold(Used::Record(id)),
            (None, What::Plain) if holder.is_none() => self.plain.push(named..named + reach.start.abs_diff(reach.end)),
            (None, What::Local(_, device)) => self.note_unrecorded(range, address, device),
            (None, What::InHeap(record)) if address != range.start => {
                self.note_unrecorded(range, address, record.device)
            }
            (None, _) => {}
        }
        Ok(region)
    }

    fn hold(&mut self, buffer: Used) {
        if self.buffers.insert(buffer) {
            directory::add_user(buffer, &self.user);
        }
    }

    fn note_unrecorded(&mut self, host: Range<usize>, address: usize, device: DeviceId) {
        self.unrecorded.insert(host.start, DeviceCopy { host, address, device });
    }

    /// Fails unless every piece's address still means the same. For a start, it also tells this thread's `nowait` tasks.
    #[inline(always)]
    pub fn check(&mut self, is_start: bool) -> Result<()> {
        if let Some(buffer) = self.user.lost_buffer() {
            return Err(lost(buffer));
        }
        let generation = directory::generation();
        if generation != self.checked_in {
            self.check_unrecorded()?;
            self.check_plain()?;
            if is_start {
                self.tell_tasks();
                self.checked_in = generation;
            }
        }
        Ok(())
    }

    fn check_unrecorded(&self) -> Result<()> {
        for DeviceCopy { host, address, device } in self.unrecorded.values() {
            let now = directory::meaning(host.start, 1, &|| Some(*device));
            if matches!(now.what, What::Plain) || now.address.wrapping_add(host.start - now.range.start) != *address {
                return Err(lost("a declare target global, or a buffer of a target construct"));
            }
        }
        Ok(())
    }

    fn check_plain(&mut self) -> Result<()> {
        if self.sorted < self.plain.len() {
            merge_overlapping(&mut self.plain);
            self.sorted = self.plain.len();
        }
        let mut rest = &self.plain[..];
        while let Some(piece) = rest.first() {
            let now = directory::meaning(piece.start, 1, &|| None);
            // A global that has no device copy is plain memory too.
            let is_plain =
                matches!(now.what, What::Plain | What::Local(Provenance::DeclareTarget, _) | What::Ambiguous(_));
            if !is_plain || now.map.is_some() || (piece.end > now.range.end && directory::read().overlaps(piece)) {
                return Err(Error::Argument(format!(
                    "the piece at {:#x} was plain host memory when it was added, and has been mapped since. {CURE}",
                    piece.start
                )));
            }
            rest = &rest[rest.partition_point(|piece| piece.end <= now.range.end).max(1)..];
        }
        Ok(())
    }

    fn tell_tasks(&self) {
        if !tasks::are_outstanding() {
            return;
        }
        for buffer in &self.buffers {
            let &Used::Record(id) = buffer else { continue };
            let Some(record) = directory::read().record(id).copied() else { continue };
            let on_host = if record.host == 0 { 0..0 } else { record.host_range() };
            tasks::note_communication([on_host, record.device_range()], Some(record.label));
        }
        for DeviceCopy { host, address, .. } in self.unrecorded.values() {
            tasks::note_communication([host.clone(), *address..address + host.len()], None);
        }
    }
}

#[cold]
fn lost(buffer: &str) -> Error {
    Error::Freed(format!(
        "a piece lies in {buffer}, which has been unmapped or freed since the piece was added. {CURE}"
    ))
}

impl Drop for Anchors {
    fn drop(&mut self) {
        // The buffers of an exchange that was left halfway stay in use for good.
        if self.user.stage() != Stage::Idle {
            self.user.set_stage(Stage::Abandoned);
        } else if !self.buffers.is_empty() {
            directory::remove_user(self.buffers.drain(), &self.user);
        }
    }
}
