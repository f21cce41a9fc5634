//! The last step of a construct: entering what it has mapped in the registry.
//!
//! A plan is exact while one thread makes all constructs. Otherwise another thread may map or unmap an item after the plan is
//! made, and an allocation may then be mistaken for another item of the same size. So the runtime is asked to confirm each one.

use std::ops::Range;

use super::construct::{Construct, ConstructKind, ConstructProgress, Frame};
use super::plan::MapPlan;
use super::threads;
use crate::base::address::HostAddress;
use crate::base::error::Error;
use crate::base::range::{IntervalMap, intersection};
use crate::diag::report;
use crate::heap::registry::{Owner, Record};
use crate::job::{self, PROCESS};
use crate::openmp;

impl Construct {
    /// Runs a construct whose plan is complete. `forward` calls the runtime. `None` means that `omp_target_alloc` has failed.
    #[inline]
    pub fn run<T>(&self, forward: impl FnOnce() -> T) -> Option<T> {
        let result = self.reserve().then(|| Frame::Construct(self).run(forward));
        self.register_buffers();
        self.finish_copies();
        result
    }

    /// Frees the reserved buffers that the runtime never asked for, and registers the others as the runtime's.
    /// Gives the host addresses of the items that were mapped already.
    #[inline]
    pub fn register_buffers(&self) -> Vec<HostAddress> {
        if self.kind == ConstructKind::Kernel {
            return Vec::new();
        }
        let plan = &mut *self.plan.borrow_mut();
        let progress = &mut *self.progress.borrow_mut();
        for unclaimed in plan.items.iter().filter_map(|item| item.reserved) {
            job::free(&PROCESS, unclaimed.address, Owner::Construct)
                .expect("a reserved buffer is the construct's to free");
        }
        let is_as_planned = plan.allocations == plan.expected && progress.made.len() == plan.expected;
        if self.kind == ConstructKind::Data
            && (threads::are_concurrent() || progress.has_unregistered_item || !is_as_planned)
        {
            self.verify_and_register(plan, progress);
        } else if !progress.made.is_empty() {
            PROCESS.registry.give_to_runtime(&progress.made, self.kind == ConstructKind::Data);
        }
        let gaps = plan.members.take_gaps();
        if !gaps.is_empty() {
            self.note_gaps(&gaps, &progress.made);
        }
        std::mem::take(&mut progress.present)
    }

    /// Records, for each buffer in `made`, the parts of `gaps` that lie in it. `gaps` is sorted.
    fn note_gaps(&self, gaps: &[Range<HostAddress>], made: &[Record]) {
        for host in made.iter().map(Record::host_range) {
            let first = gaps.partition_point(|gap| gap.end <= host.start);
            let within = gaps[first..].iter().take_while(|gap| gap.start < host.end);
            let within: Box<[_]> = within.map(|gap| intersection(gap, &host)).collect();
            if !within.is_empty() {
                PROCESS.registry.note_gaps(self.device, host.start, within);
            }
        }
    }

    /// Brings the registry up to date on the items that were `present`, which another thread may have unmapped since.
    pub fn recheck(&self, present: &[HostAddress]) {
        if !threads::are_concurrent() {
            return;
        }
        for &host in present {
            PROCESS.registry.reconcile(self.device, host, self.runtime.device_address(host, self.device));
        }
    }

    /// Asks the runtime which buffers went to the items that they were meant for, and registers only those as mapped.
    #[cold]
    fn verify_and_register(&self, plan: &MapPlan, progress: &ConstructProgress) {
        let actual = |host| self.runtime.device_address(host, self.device);
        let (right, wrong): (Vec<Record>, Vec<Record>) =
            progress.made.iter().partition(|made| actual(made.host_range().start) == Some(made.address));
        let mut ours = IntervalMap::new();
        for made in &right {
            ours.insert(made.host_range(), ());
        }
        let is_ours = |host: &HostAddress| ours.find(*host).is_some();

        // The planned items that didn't get their buffers.
        let mut missed = plan.items.iter().filter(|item| !item.host.is_empty() && !is_ours(&item.host.start));
        if progress.is_symmetric
            && threads::are_concurrent()
            && let Some(item) = missed.clone().find(|item| !item.is_pointer)
        {
            report::fatal(&Error::Offload(format!(
                "{} was mapped or unmapped by another thread or a nowait task while this construct was making it \
                 symmetric, so the PEs' buffers no longer match. Map it before that work starts, or after a taskwait.",
                self.label(item)
            )));
        }
        let is_ignored = self.shares_host_memory && self.allocator.is_set() && !self.nowait && missed.next().is_some();
        if is_ignored && openmp::note_ignored_map() {
            report::say_for_all(format_args!("warning: {}", openmp::SHARED_MEMORY_ADVICE));
        }
        if !wrong.is_empty() {
            PROCESS.registry.give_to_runtime(&wrong, false);
        }
        if !right.is_empty() {
            PROCESS.registry.give_to_runtime(&right, true);
        }

        // The registry may still list a block that another thread is about to free, or lack a kernel's copy.
        let planned =
            plan.items.iter().map(|item| item.host.start).chain(plan.part_ranges.iter().map(|(part, ())| part.start));
        for host in
            planned.chain(progress.present.iter().copied()).filter(|host| host.non_null().is_some() && !is_ours(host))
        {
            PROCESS.registry.reconcile(self.device, host, actual(host));
        }
    }
}
