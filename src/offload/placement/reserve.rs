//! Allocates blocks of the heap for a construct's items. For symmetric blocks, this is where the PEs synchronize.

use smallvec::SmallVec;

use super::allocator::DeviceAllocator;
use super::construct::{Construct, ConstructKind, RuntimeAllocation, key};
use super::plan::{MapItem, Reservation};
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

/// Keeps for `item` the block that `request` has been given.
fn assign_block(request: &BufferRequest, item: &mut MapItem) {
    item.reserved = Some(Reservation { address: request.address, label: request.label });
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
            None => {
                let reserved = self.reserve_symmetric();
                if let Err(error) = &reserved {
                    self.fail(error);
                }
                reserved.is_ok()
            }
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

    /// Reserves blocks in the asymmetric arena. A failure is ignored here: the item is tried again when the runtime allocates
    /// for it, and the reason is recorded then.
    #[inline]
    fn reserve_asymmetric(&self) {
        let items = &mut self.plan.borrow_mut().items;
        if let Some(job) = PROCESS.started().filter(|job| job.is_running() && items.iter().any(needs_block)) {
            let requests = items.iter_mut().filter(|item| needs_block(item)).map(|item| (self.request_for(item), item));
            let _ = job::allocate_asymmetric(job, self.device_memory(), Owner::Construct, requests, assign_block);
        }
    }

    fn device_memory(&self) -> DeviceMemory {
        DeviceMemory { memory: self.memory, device: Some(self.device) }
    }

    fn reserve_symmetric(&self) -> Result<()> {
        let plan = self.plan.borrow();
        let mut requests = SmallVec::<[_; 8]>::new();
        for item in plan.items.iter().filter(|item| needs_block(item)) {
            requests.push(self.request_for(item));
        }
        // One sync round places all, unless the PEs' lists differ or the heap has no contiguous space for them.
        let mut items = plan.items.iter().filter(|item| needs_block(item));
        let mut next = items.next();
        let mut placed = 0;
        while let Some(first) = next {
            let count = self.allocate_symmetric(first, Owner::Construct, &mut requests[placed..])?;
            placed += count;
            next = items.nth(count - 1);
        }
        drop(plan);
        for (item, request) in self.plan.borrow_mut().items.iter_mut().filter(|item| needs_block(item)).zip(&requests) {
            assign_block(request, item);
        }
        Ok(())
    }

    #[inline(always)]
    fn request_for(&self, item: &MapItem) -> BufferRequest {
        let label = self.label(item);
        let bytes = item.host.len() as u64;
        let block = BlockRequest { bytes, lead: item.lead, may_drop_lead: item.is_lone_member, key: key(label, item) };
        BufferRequest { label, block, host: item.host.start.non_null(), padding: 0, address: DeviceAddress::ZERO }
    }

    /// Runs one sync round for `requests`, which start with the one for `first`. Gives how many it has placed, at least 1.
    fn allocate_symmetric(&self, first: &MapItem, owner: Owner, requests: &mut [BufferRequest]) -> Result<usize> {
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
                variable: requests[0].label.variable,
                items: plan.items.iter().filter(|item| !item.is_pointer).count(),
                copies_in: plan.copies_in,
                is_in_single: scope::is_in_single(),
                is_in_explicit_scope: scope::is_explicitly_symmetric(),
            };
            MapList { digest: digest::mix(plan.digest, first.position.into()), names: &names, facts: map }
        });
        self.progress.borrow_mut().is_symmetric = true;
        let allocated =
            job::allocate(PROCESS.running()?, Ok(MemorySpace::Heap(self.device_memory())), owner, list, requests)?;
        // The last sync round decides, as it is the only one that every PE's construct is sure to end with.
        self.progress.borrow_mut().copied_in = allocated.copies_in.then_some(requests[0].label);
        Ok(allocated.count)
    }

    /// To be called once the runtime has copied the construct's data in. After copies to symmetric buffers, it waits until every PE
    /// has made its own. Otherwise a late copy could overwrite a peer's put, and a peer's get could come before the data.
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

    /// Reports a failed allocation. That ends the job, except in `omp_target_alloc`, which can return null.
    pub(super) fn fail(&self, error: &Error) {
        if self.kind != ConstructKind::Alloc {
            report::fatal(error);
        }
        report_null("omp_target_alloc", error);
    }

    /// Warns if the program has asked for symmetric buffers, but maps them on a thread that can't make any.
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

/// Reports why `function` is about to return null. As with `shmem_malloc`, a full heap doesn't end the job.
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

    /// Allocates a block of the heap under the runtime's lock, for what could not be reserved: a mapper's part, or the `bytes`
    /// that an allocator of the program's passes on.
    ///
    /// The outer error says why the buffer is to be local. The inner result has the address to give to the runtime.
    pub(super) fn allocate_unreserved(
        &self,
        bytes: usize,
        owner: Owner,
    ) -> std::result::Result<Result<DeviceAddress>, Provenance> {
        let request = match (self.construct.local_reason, &self.item) {
            (Some(reason), _) if reason != Provenance::Asymmetric => return Err(reason),
            (None, Some(item)) if !item.is_pointer => {
                let mut requests = [self.request_for(item, bytes, owner)];
                let placed = self.construct.allocate_symmetric(item, owner, &mut requests);
                return Ok(placed.map(|_| requests[0].address - requests[0].padding));
            }
            (Some(_), Some(item)) if !item.is_pointer => self.request_for(item, bytes, owner),
            // It may be for an item that was present when the plan was made, and that another thread has since unmapped.
            (Some(_), None) => BufferRequest::plain(bytes, self.label()),
            _ => return Err(Provenance::Internal),
        };
        let job = PROCESS.if_running().ok_or(Provenance::NoAllocator)?;
        let record = job::allocate_one_asymmetric(job, self.construct.device_memory(), owner, request)?;
        Ok(Ok(record.allocation))
    }

    fn request_for(&self, item: &MapItem, bytes: usize, owner: Owner) -> BufferRequest {
        let mut request = self.construct.request_for(item);
        if bytes == self.bytes {
            request.padding = item.padding(bytes);
        } else {
            // The program's allocator has changed the size, and may put the item anywhere in the block.
            request.block = BlockRequest { bytes: bytes as u64, key: request.block.key, ..BlockRequest::default() };
        }
        BufferRequest { host: request.host.filter(|_| owner != Owner::Program), ..request }
    }
}
