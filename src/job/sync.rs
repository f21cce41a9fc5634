//! Sync rounds, with what the references and the kernel monitor add to the heap's part in them. A barrier is nothing more.

use super::state::Job;
use crate::base::error::Result;
use crate::diag::watchdog::{Activity, Watch};
use crate::heap::SymmetricAllocator;
use crate::heap::symmetric::{SyncCall, SyncKind};
use crate::reference::Reclaiming;
use crate::team::{Coordinator, EndedCall, SyncClient};

const BARRIER: Activity = Activity::Collective("a barrier");

/// Completes this PE's puts, and waits until every PE has. Collective.
pub fn barrier(job: &Job) -> Result<()> {
    // A quiet may be stuck in the library. On one node the channel tells the watchdog itself, if it has to wait.
    let _watch = job.world.waiter.needs_progress.then(|| Watch::begin(BARRIER));
    let began = job.world.instruments.now();
    let coordinator = &mut *job.world.coordinator();
    coordinator.channel.activity = Some(BARRIER);
    plain_round(job, coordinator, SyncKind::Barrier, "is in a barrier")?;
    if let Some(began) = began {
        let waiting = began.elapsed();
        job.world.record_call(EndedCall { function: "symmap_barrier_all", slice: "barrier", bytes: 0, began, waiting });
    }
    Ok(())
}

/// The program's barrier, which also reports the calls that have failed in kernels. Collective.
pub fn barrier_and_check(job: &Job) -> Result<()> {
    job.kernels.check_around(|| barrier(job))
}

/// A round that allocates nothing. `doing` completes "PE 3 ...".
#[inline]
pub(super) fn plain_round(job: &Job, coordinator: &mut Coordinator, kind: SyncKind, doing: &str) -> Result<()> {
    round(job, &mut SymmetricAllocator::new(job.heap, coordinator), &SyncCall::plain(kind, &|| doing.into()))
}

/// One sync round. When it returns, every PE's earlier puts are complete, and the blocks that all have freed are free. Collective.
pub(super) fn round(job: &Job, allocator: &mut SymmetricAllocator, call: &SyncCall) -> Result<()> {
    allocator.collect_local_changes();
    if job.handles.take_ended_flags() {
        job.heap.asymmetric.release(job.handles.reclaim(Reclaiming::Blocking));
        // After that wait, only leases can keep a handle from being reclaimed.
        if job.handles.has_unreclaimed() {
            allocator.announce_leased_frees();
        }
    }
    let result = match job.segments.quiet_with(job.transport) {
        Ok(()) => allocator.sync(call),
        Err(error) => Err(allocator.refuse(error)),
    };
    for record in allocator.doubt_grown_containers() {
        job.kernels.remove_buffer(record.address, record.in_heap.expect("a doubtful buffer is symmetric").serial);
    }
    result?;

    // Nothing is reused after the finalize, so there the leases may stay.
    let must_end_leases = allocator.take_any_leased_frees() && call.kind != SyncKind::Finalize;
    if must_end_leases {
        if let Err(error) = allocator.coordinator.all_succeed(job.leases.give_up_all()) {
            // The next round tries again.
            allocator.announce_leased_frees();
            return Err(error);
        }
        job.heap.asymmetric.release(job.handles.reclaim(Reclaiming::NonBlocking));
    }
    allocator.finish_round();
    Ok(())
}

/// Two things can't wait for the next barrier or allocation, and so turn a collective call on data into a sync round too.
impl SyncClient for Job {
    /// A stale reference must fail after any collective call, and so must a use of a container that has grown out of step.
    fn wants_sync(&self) -> bool {
        self.handles.has_ended_leased() || self.heap.registry.has_replacement()
    }

    fn sync(&self, coordinator: &mut Coordinator) -> Result<()> {
        plain_round(self, coordinator, SyncKind::Barrier, "is in a collective call")
    }
}
