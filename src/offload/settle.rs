//! After a data construct: what it has mapped goes into the table, once that is sure.
//!
//! A plan is exact while one thread makes all constructs. Otherwise an item may be mapped or unmapped between the plan
//! and the construct, and an allocation is then taken for another item of its size. So there the runtime is asked.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

use super::construct::{Construct, Kind, on_own_allocator};
use super::device::Runtime;
use super::label::Label;
use super::plan::{Made, Plan};
use super::{allocator, mappings};
use crate::error::Error;
use crate::ids::this_thread;
use crate::range::IntervalMap;
use crate::report;

static FIRST_THREAD: AtomicUsize = AtomicUsize::new(0);
static IS_CONCURRENT: AtomicBool = AtomicBool::new(false);

/// To be called before any construct has an effect.
#[inline]
pub fn note_construct(nowait: bool) {
    let me = this_thread();
    let is_first_thread =
        || FIRST_THREAD.load(Relaxed) == me || FIRST_THREAD.compare_exchange(0, me, SeqCst, SeqCst).is_ok();
    if !is_concurrent() && (nowait || !is_first_thread()) {
        IS_CONCURRENT.store(true, SeqCst);
    }
}

/// Whether constructs may have overlapped, at any time so far.
#[inline]
pub fn is_concurrent() -> bool {
    IS_CONCURRENT.load(SeqCst)
}

impl Construct {
    #[inline]
    pub fn settle(&self, runtime: &dyn Runtime) {
        if self.kind != Kind::Data {
            return;
        }
        let mut plan = self.plan.borrow_mut();
        let is_sure = !is_concurrent() && plan.is_fulfilled();
        if !is_sure {
            self.verify(runtime, &mut plan);
        }
        mappings::insert(self.device, plan.made.iter().map(|made| (made.host.clone(), made.mapping)));
        // Another thread may have unmapped a buffer before it was in the table.
        for made in plan.made.iter().filter(|made| !is_sure && !allocator::holds(made.block)) {
            mappings::remove(self.device, made.host.start, made.mapping.device_address);
        }
    }

    /// Checks the table on items that were `present` in the plan, which another thread may have unmapped since.
    pub fn recheck(&self, runtime: &dyn Runtime, present: &[usize]) {
        for &host in present.iter().filter(|_| is_concurrent()) {
            mappings::reconcile(self.device, host, on_own_allocator(|| runtime.device_address(host, self.device)));
        }
    }

    #[cold]
    fn verify(&self, runtime: &dyn Runtime, plan: &mut Plan) {
        let actual = |host| on_own_allocator(|| runtime.device_address(host, self.device));
        let is_right = |made: &Made| actual(made.host.start) == Some(made.mapping.device_address);
        let (right, wrong): (Vec<_>, Vec<_>) = std::mem::take(&mut plan.made).into_iter().partition(is_right);
        let mut ours = IntervalMap::new();
        right.iter().for_each(|made| _ = ours.insert(made.host.clone(), ()));
        let is_ours = |host: &usize| ours.find(*host).is_some();

        let mut strays = plan.items().iter().filter(|item| !item.host.is_empty() && !is_ours(&item.host.start));
        if let Some(item) = strays.clone().find(|item| plan.is_symmetric() && !item.is_pointer && is_concurrent()) {
            report::fatal(&Error::Offload(format!(
                "{} was mapped or unmapped by another thread or a nowait task while this construct was making it \
                 symmetric, so the PEs' buffers no longer match. Map it before that work starts, or after a taskwait.",
                Label::of(self.origin, item.name)
            )));
        }
        if let Some(item) = strays.next().filter(|_| plan.allocations == 0 && !self.nowait)
            && actual(item.host.start).is_none()
            && on_own_allocator(|| runtime.shares_host_memory(item.host.start, self.device))
        {
            return mappings::note_shared_memory(allocator::is_set(self.device));
        }

        // The table may still have the entry of a block that another thread is about to free.
        let others = plan.items().iter().map(|item| item.host.start).chain(plan.present.iter().copied());
        for host in others.chain(wrong.iter().map(|made| made.host.start)).filter(|host| !is_ours(host)) {
            mappings::reconcile(self.device, host, actual(host));
        }
        if !wrong.is_empty() {
            mappings::note_foreign(0);
        }
        plan.made = right;
    }
}
