//! The barrier, and what is done around every meeting of the PEs.

use super::mailboxes::Mailboxes;
use super::state::Heap;
use super::trace::Event;
use crate::agreement::{Agreement, Call, Operation, Recent};
use crate::error::Result;
use crate::transport::watchdog::{Activity, Watch};
use crate::{directory, report};

const BARRIER: Activity = Activity::Collective("a barrier");

impl Heap {
    /// Completes this PE's puts, and waits until every PE has. Collective.
    pub fn barrier(&self) -> Result<()> {
        // A quiet may be stuck in the library. On one node the mailboxes tell the watchdog themselves, if they have to wait.
        let _watch = self.waiter.needs_progress.then(|| Watch::begin(BARRIER));
        let began = self.trace.now();
        self.meet(Operation::Barrier, "is in a barrier").map(|()| self.trace.since(began, || Event::Barrier))
    }

    pub(super) fn meet(&self, operation: Operation, doing: &str) -> Result<()> {
        let (agreement, recent) = &mut *self.agreement.lock();
        agreement.group.mesh.pipes.activity = Some(BARRIER);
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
        let result = self.routes.quiet_with(self.transport).and_then(|()| agree(agreement, recent));
        agreement.judge.warnings.drain(..).for_each(|warning| report::say_for_all(format_args!("warning: {warning}")));
        let value = result.map_err(|error| self.with_cure(agreement, error, self.room.bound))?;
        let have_references_ended = std::mem::take(&mut agreement.have_references_ended);
        if have_references_ended {
            self.tenant().give_up_leases()?;
            agreement.group.any(false)?;
            self.reclaim(false);
        }
        let has_emptied = std::mem::take(&mut agreement.has_released) && self.tidy(agreement);
        self.settle(agreement, have_references_ended || has_emptied).map(|()| value)
    }
}
