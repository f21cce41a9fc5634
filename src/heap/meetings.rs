//! The barrier, and what is done around every meeting of the PEs.

use rustc_hash::FxHashSet;

use super::mailboxes::Mailboxes;
use super::state::Heap;
use super::trace::Event;
use crate::agreement::{Agreement, Call, Growth, Operation, Recent};
use crate::base::error::{Error, Result};
use crate::diag::label::Label;
use crate::diag::report;
use crate::diag::watchdog::{Activity, Watch};
use crate::directory::{self, Arena, Record};

const BARRIER: Activity = Activity::Collective("a barrier");

impl Heap {
    /// Completes this PE's puts, and waits until every PE has. Collective.
    pub fn barrier(&self) -> Result<()> {
        // A quiet may be stuck in the library. On one node the mailboxes tell the watchdog themselves, if they have to wait.
        let _watch = self.waiter.needs_progress.then(|| Watch::begin(BARRIER));
        let began = self.trace.now();
        self.meet(Operation::Barrier, "is in a barrier").map(|()| self.trace.since(began, || Event::Barrier))
    }

    /// Fails on every PE if `local` has failed on any. Collective, and so a barrier that completes nothing.
    pub fn all_succeed<T>(&self, local: Result<T>, label: &'static Label) -> Result<T> {
        let _watch = Watch::begin(Activity::Allocation(label));
        self.agreement.lock().0.group.all_succeed(local)
    }

    pub(super) fn meet(&self, operation: Operation, doing: &str) -> Result<()> {
        let (agreement, recent) = &mut *self.agreement.lock();
        agreement.group.mesh.pipes.activity = Some(BARRIER);
        self.meet_with(agreement, recent, operation, doing)
    }

    /// Whether this PE has done something that the others must learn of in their next collective call, of whatever kind: it has
    /// ended a reference that one of them is using, or grown a container.
    #[inline(always)]
    pub(super) fn wants_meeting(&self) -> bool {
        self.tickets.has_ended_leased() || directory::has_replacement()
    }

    /// As [`meet`](Self::meet), for a caller that holds the agreement.
    #[inline]
    pub(super) fn meet_with(
        &self,
        agreement: &mut Agreement<Mailboxes>,
        recent: &mut Recent,
        operation: Operation,
        doing: &str,
    ) -> Result<()> {
        let meet = |agreement: &mut Agreement<_>, recent: &mut _| {
            let met = agreement.meet(&Call::plain(operation, &|| doing.into()), recent);
            // Nothing is reused after the finalize.
            agreement.have_references_ended &= operation != Operation::Finalize;
            met
        };
        self.with_recent(agreement, recent, meet).map(drop)
    }

    /// Calls `agree` with what this PE has done since the PEs last met, once its puts into the freed blocks are complete.
    pub(super) fn with_recent<T>(
        &self,
        agreement: &mut Agreement<Mailboxes>,
        recent: &mut Recent,
        agree: impl FnOnce(&mut Agreement<Mailboxes>, &mut Recent) -> Result<T>,
    ) -> Result<T> {
        directory::take_recent(recent);
        if self.tickets.take_has_ended() {
            self.reclaim(true);
            // Only leases keep a ticket after that.
            recent.has_ended_references |= self.tickets.are_any_ended();
        }
        let result = match self.routes.quiet_with(self.transport) {
            Ok(()) => agree(agreement, recent),
            Err(error) => Err(refuse(agreement, error)),
        };
        if let Some(growth) = agreement.growth.take() {
            self.doubt_containers(growth);
        }
        agreement.judge.warnings.drain(..).for_each(|warning| report::say_for_all(format_args!("warning: {warning}")));
        let value = result.map_err(|error| self.with_cure(agreement, error, self.room.limit))?;
        let have_references_ended = std::mem::take(&mut agreement.have_references_ended);
        if have_references_ended {
            agreement.group.all_succeed(self.tenant().give_up_leases())?;
            self.reclaim(false);
        }
        let has_emptied = std::mem::take(&mut agreement.has_released) && self.tidy(agreement);
        self.settle(agreement, have_references_ended || has_emptied).map(|()| value)
    }

    #[cold]
    fn doubt_containers(&self, Growth { offsets, doubt }: Growth) {
        let offsets = FxHashSet::from_iter(offsets);
        let generation_if_grown = |record: &Record| {
            let share = record.share.filter(|share| share.arena != Arena::Asymmetric)?;
            offsets.contains(&share.block.offset).then_some((record.address, share.generation))
        };
        let grown: Vec<_> =
            directory::read().in_windows().filter_map(|(_, record)| generation_if_grown(record)).collect();
        directory::doubt(grown.iter().map(|&(address, _)| address), &doubt);
        grown.into_iter().for_each(|(address, generation)| self.strike_from_chart(address, generation));
    }
}

/// Has a meeting fail on every PE, for one whose earlier puts could not be completed. So it tells of no free.
#[cold]
fn refuse(agreement: &mut Agreement<Mailboxes>, error: Error) -> Error {
    let describe = || format!("earlier transfers could not be completed: {error}");
    drop(agreement.meet(&Call::plain(Operation::Refuse, &describe), &mut Recent::default()));
    error
}
