//! After a construct: what it has mapped goes into the directory, once that is sure.
//!
//! A plan is exact while one thread makes all constructs. Otherwise an item may be mapped or unmapped between the plan
//! and the construct, and an allocation is then taken for another item of its size. So there the runtime is asked.

use std::ops::Range;

use super::construct::{Construct, ConstructKind, ConstructProgress, Frame};
use super::plan::MapPlan;
use super::threads;
use crate::base::address::HostAddress;
use crate::base::error::Error;
use crate::base::range::{IntervalMap, intersection};
use crate::diag::report::{self, Topic};
use crate::heap::registry::{Owner, Record};
use crate::job::{self, PROCESS};
use crate::openmp;

impl Construct {
    /// Runs `forward`, the runtime's own part of a construct that is planned. `None` means that an allocation has failed.
    #[inline]
    pub fn run<T>(&self, forward: impl FnOnce() -> T) -> Option<T> {
        let result = self.reserve().then(|| Frame::Construct(self).run(forward));
        self.register_buffers();
        self.finish_copies();
        result
    }

    /// Frees the reserved buffers that the runtime never asked for, and tells the directory of those that it has got.
    /// Gives the host addresses of the items that were present already.
    #[inline]
    pub fn register_buffers(&self) -> Vec<HostAddress> {
        if self.kind == ConstructKind::Kernel {
            return Vec::new();
        }
        let (plan, progress) = (&mut *self.plan.borrow_mut(), &mut *self.progress.borrow_mut());
        for (unclaimed, _) in plan.items.iter().filter_map(|item| item.reserved) {
            job::free(&PROCESS, unclaimed, Owner::Construct).expect("a reserved buffer is the construct's to free");
        }
        let is_as_planned = plan.allocations == plan.expected && progress.made.len() == plan.expected;
        if self.kind == ConstructKind::Data
            && (threads::are_concurrent() || progress.has_unregistered_item || !is_as_planned)
        {
            self.verify(plan, progress);
        } else if !progress.made.is_empty() {
            PROCESS.registry.give_to_runtime(&progress.made, self.kind == ConstructKind::Data);
        }
        let gaps = plan.members.take_gaps();
        if !gaps.is_empty() {
            self.note_gaps(&gaps, &progress.made);
        }
        std::mem::take(&mut progress.present)
    }

    /// Gives each of the buffers that it has `made` its part of `gaps`, which are in order.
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

    /// Checks the directory on items that were `present`, which another thread may have unmapped since.
    pub fn recheck(&self, present: &[HostAddress]) {
        for &host in present.iter().filter(|_| threads::are_concurrent()) {
            PROCESS.registry.reconcile(self.device, host, self.runtime.device_address(host, self.device));
        }
    }

    #[cold]
    fn verify(&self, plan: &MapPlan, progress: &ConstructProgress) {
        let actual = |host| self.runtime.device_address(host, self.device);
        let (right, wrong): (Vec<Record>, Vec<Record>) =
            progress.made.iter().partition(|made| actual(made.host_range().start) == Some(made.address));
        let mut ours = IntervalMap::new();
        right.iter().for_each(|made| _ = ours.insert(made.host_range(), ()));
        let is_ours = |host: &HostAddress| ours.find(*host).is_some();

        let mut strays = plan.items.iter().filter(|item| !item.host.is_empty() && !is_ours(&item.host.start));
        if let Some(item) =
            strays.clone().find(|item| progress.is_symmetric && !item.is_pointer && threads::are_concurrent())
        {
            report::fatal(&Error::Offload(format!(
                "{} was mapped or unmapped by another thread or a nowait task while this construct was making it \
                 symmetric, so the PEs' buffers no longer match. Map it before that work starts, or after a taskwait.",
                self.label(item)
            )));
        }
        let is_ignored = self.shares_host_memory && self.allocator.is_set() && !self.nowait && strays.next().is_some();
        if is_ignored && report::is_first(Topic::SharedMemory) {
            report::say_for_all(format_args!("warning: {}", openmp::SHARED_MEMORY_ADVICE));
        }
        if !wrong.is_empty() {
            PROCESS.registry.give_to_runtime(&wrong, false);
        }
        if !right.is_empty() {
            PROCESS.registry.give_to_runtime(&right, true);
        }

        // The directory may still list a block that another thread is about to free, or lack a kernel's copy.
        let planned =
            plan.items.iter().map(|item| item.host.start).chain(plan.part_ranges.iter().map(|(part, ())| part.start));
        for host in
            planned.chain(progress.present.iter().copied()).filter(|host| host.non_null().is_some() && !is_ours(host))
        {
            PROCESS.registry.reconcile(self.device, host, actual(host));
        }
    }
}
