//! Getting blocks of the heap for a construct's items. For symmetric ones, this is where the PEs meet.

use smallvec::SmallVec;

use super::allocator::DeviceAllocator;
use super::construct::{Construct, ConstructKind, RuntimeAllocation, key};
use super::plan::MapItem;
use super::{scope, threads};
use crate::base::address::{ByteRange, DeviceAddress};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::map_scope::MapScope;
use crate::diag::label::{Label, Name};
use crate::diag::report::{self, Topic};
use crate::heap::registry::{Owner, Provenance};
use crate::heap::symmetric::{BlockRequest, MapFacts};
use crate::heap::{BufferRequest, DeviceMemory, MemorySpace};
use crate::job::{self, MapList, PROCESS};

fn needs_block(item: &MapItem) -> bool {
    !item.is_pointer && item.reserved.is_none()
}

impl Construct {
    /// Reserves the blocks of all planned items, before the runtime is entered and takes its lock. So while this thread
    /// waits for a peer, the others go on mapping and launching.
    ///
    /// Says whether the construct can go on. Only `omp_target_alloc` has a way to fail: for a map, the job ends.
    #[inline]
    pub fn reserve(&self) -> bool {
        if !matches!(self.allocator, DeviceAllocator::Heap) || self.shares_host_memory {
            return true;
        }
        match self.local_reason {
            None => self.reserve_all().map_err(|error| self.fail(&error)).is_ok(),
            Some(reason) => {
                if reason == Provenance::Asymmetric {
                    self.reserve_asymmetric();
                }
                if matches!(reason, Provenance::OtherThread | Provenance::Asymmetric)
                    && !self.nowait
                    && !threads::is_attaching()
                {
                    self.warn_of_ignored_scope(reason);
                }
                true
            }
        }
    }

    /// An item that gets no block here asks again when the runtime allocates, and is then told why.
    #[inline]
    fn reserve_asymmetric(&self) {
        let items = &mut self.plan.borrow_mut().items;
        if let Some(job) = PROCESS.started().filter(|job| job.is_running() && items.iter().any(needs_block)) {
            let wanted = items.iter_mut().filter(|item| needs_block(item)).map(|item| (self.wanted(item), item));
            let keep =
                |wanted: &BufferRequest, item: &mut MapItem| item.reserved = Some((wanted.address, wanted.label));
            let _ = job::allocate_asymmetric(job, self.device_memory(), Owner::Construct, wanted, keep);
        }
    }

    fn device_memory(&self) -> DeviceMemory {
        DeviceMemory { memory: self.memory, device: Some(self.device) }
    }

    fn reserve_all(&self) -> Result<()> {
        let plan = self.plan.borrow();
        let mut wanted = SmallVec::<[_; 8]>::new();
        plan.items.iter().filter(|item| needs_block(item)).for_each(|item| wanted.push(self.wanted(item)));
        let (mut items, mut placed) = (plan.items.iter().filter(|item| needs_block(item)), 0);
        // One meeting places all, unless the PEs' lists differ or the heap has no room for them in a row.
        while let Some(first) = items.next() {
            let count = self.meet(first, Owner::Construct, &mut wanted[placed..])?;
            placed += count;
            items.by_ref().take(count - 1).for_each(drop);
        }
        drop(plan);
        for (item, wanted) in self.plan.borrow_mut().items.iter_mut().filter(|item| needs_block(item)).zip(&wanted) {
            item.reserved = Some((wanted.address, wanted.label));
        }
        Ok(())
    }

    #[inline(always)]
    fn wanted(&self, item: &MapItem) -> BufferRequest {
        let (label, bytes) = (self.label(item), item.host.len() as u64);
        let block = BlockRequest { bytes, lead: item.lead, may_drop_lead: item.is_lone_member, key: key(label, item) };
        BufferRequest { label, block, host: item.host.start.non_null(), padding: 0, address: DeviceAddress::ZERO }
    }

    fn meet(&self, first: &MapItem, owner: Owner, wanted: &mut [BufferRequest]) -> Result<usize> {
        let names = || {
            let plan = self.plan.borrow();
            plan.items
                .iter()
                .filter(|item| !item.is_pointer)
                .map(|item| item.name.to_string())
                .collect::<Vec<_>>()
                .join(", ")
        };
        let list = (self.kind == ConstructKind::Data).then(|| {
            let plan = self.plan.borrow();
            let map = MapFacts {
                variable: wanted[0].label.variable,
                items: plan.items.iter().filter(|item| !item.is_pointer).count(),
                copies_in: plan.copies_in,
                is_in_single: scope::is_in_single(),
                is_in_explicit_scope: scope::is_explicitly_symmetric(),
            };
            MapList { digest: digest::mix(plan.digest, first.position.into()), names: &names, facts: map }
        });
        self.progress.borrow_mut().is_symmetric = true;
        let allocated =
            job::allocate(PROCESS.running()?, Ok(MemorySpace::Heap(self.device_memory())), owner, list, wanted)?;
        // The last meeting decides, as that is the one that every PE's construct ends with.
        self.progress.borrow_mut().copied_in = allocated.copies_in.then_some(wanted[0].label);
        Ok(allocated.count)
    }

    /// To be called once the runtime has copied the construct's data in. If that is to symmetric buffers, it waits until every PE's
    /// has, or a peer's put could be overwritten and its get come too early.
    #[inline]
    pub fn finish_copies(&self) {
        let copied_in = self.progress.borrow_mut().copied_in.take();
        if let Some(label) = copied_in {
            PROCESS
                .running()
                .and_then(|job| job::wait_for_copies(job, label))
                .unwrap_or_else(|error| report::fatal(&error));
        }
    }

    pub(super) fn fail(&self, error: &Error) {
        if self.kind != ConstructKind::Alloc {
            report::fatal(error);
        }
        report_null("omp_target_alloc", error);
    }

    fn warn_of_ignored_scope(&self, reason: Provenance) {
        let encloses_team = || threads::has_outer_scope() && self.runtime.parallel_level() > 0;
        let is_meant = scope::innermost().map_or_else(encloses_team, |scope| scope == MapScope::Symmetric);
        if let Some(item) = self.plan.borrow().items.iter().find(|item| is_meant && !item.is_pointer) {
            report::warn_once(
                Topic::ScopeOnOtherThread,
                format_args!(
                    "{} is {} in spite of its symmetric scope, since a thread other than the one that started symmap \
                     maps it. Where that thread maps it on another PE, the PEs pair the wrong buffers. Map it in omp \
                     masked or outside the parallel region, or say that it is local by a local scope.",
                    self.label(item),
                    if reason == Provenance::Asymmetric { "asymmetric" } else { "local" }
                ),
            );
        }
    }
}

/// Tells why the allocation of `function` gives null. As with `shmem_malloc`, a full heap doesn't end the job.
pub(super) fn report_null(function: &str, error: &Error) {
    if matches!(error, Error::HeapFull { .. }) && !report::errors_return() {
        // Few programs check for null.
        report::say_for_all(format_args!("warning: {error}"));
        report::record(error);
    } else {
        report::raise_in(function, error);
    }
}

impl RuntimeAllocation<'_> {
    pub(super) fn label(&self) -> &'static Label {
        Label::of(self.construct.origin, self.item.as_ref().map_or(Name::Unknown, |item| item.name))
    }

    /// Gets a block under the runtime's lock, for what could not be reserved: a mapper's part, or the `bytes` that an allocator of
    /// the program's passes on. Gives the result with the handle of the block, or else why the allocation is local.
    pub(super) fn allocate_unreserved(
        &self,
        bytes: usize,
        owner: Owner,
    ) -> std::result::Result<Result<DeviceAddress>, Provenance> {
        let wanted_for = |item| self.wanted(item, bytes, owner);
        let wanted = match (self.construct.local_reason, &self.item) {
            (Some(reason), _) if reason != Provenance::Asymmetric => return Err(reason),
            (None, Some(item)) if !item.is_pointer => {
                let mut wanted = [wanted_for(item)];
                return Ok(self
                    .construct
                    .meet(item, owner, &mut wanted)
                    .map(|_| wanted[0].address - wanted[0].padding));
            }
            (Some(_), Some(item)) if !item.is_pointer => wanted_for(item),
            // It may be an item that another thread has unmapped since the plan.
            (Some(_), None) => BufferRequest::plain(bytes, self.label()),
            _ => return Err(Provenance::Internal),
        };
        let job = PROCESS.if_running().ok_or(Provenance::NoAllocator)?;
        let place = self.construct.device_memory();
        job::allocate_one_asymmetric(job, place, owner, wanted).map(|record| Ok(record.allocation))
    }

    fn wanted(&self, item: &MapItem, bytes: usize, owner: Owner) -> BufferRequest {
        let mut wanted = self.construct.wanted(item);
        if bytes == self.bytes {
            wanted.padding = item.padding(bytes);
        } else {
            // The allocator has added something of its own, and puts the item where it likes.
            wanted.block = BlockRequest { bytes: bytes as u64, key: wanted.block.key, ..BlockRequest::default() };
        }
        BufferRequest { host: wanted.host.filter(|_| owner != Owner::Program), ..wanted }
    }
}
