//! The heap's part in references: a buffer's ticket from its issue to its reuse, and a user's hold on another PE's.

use std::num::NonZeroU32;

use super::hazards;
use super::leases::Tenant;
use super::state::Heap;
use crate::agreement::HeapBlock;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::directory::{self, Record, Share};

impl Heap {
    /// Gives this thread a hazard, if it can have one.
    pub fn take_hazard(&self) -> bool {
        // The word is this heap's, so no other may take its place.
        self.has_hazards && hazards::take(self.routes.control, || self.usage.lock().generations += 1)
    }

    pub(super) fn tenant(&self) -> Tenant<'_> {
        Tenant { leases: &self.leases, routes: &self.routes, tickets: &self.tickets, is_strict: self.settings.strict }
    }

    /// As [`Tenant::with_lease`].
    pub fn with_lease<T>(&self, pe: Pe, ticket: u32, token: u64, transfer: impl FnOnce() -> T) -> Result<Option<T>> {
        self.tenant().with_lease(pe, ticket, token, transfer)
    }

    pub(super) fn end_ticket(&self, block: Option<HeapBlock>, ticket: NonZeroU32, is_asymmetric: bool) {
        let own = block.filter(|_| is_asymmetric).map(HeapBlock::offsets);
        let is_due = self.tickets.end(ticket.get() - 1, own);
        // A meeting that learns of the block then learns of the ticket too.
        if let Some(block) = block.filter(|_| !is_asymmetric) {
            directory::note_freed(block);
        }
        if is_due {
            self.reclaim(false);
        }
    }

    /// As [`Tickets::reclaim`](super::tickets::Tickets::reclaim).
    pub(super) fn reclaim(&self, is_patient: bool) {
        let blocks = self.tickets.reclaim(is_patient);
        self.release_blocks(&mut self.upper.lock().loft, blocks);
    }

    /// The ticket of a buffer in a window, which gets one if it has none, and its token.
    pub fn ticket_of(&self, record: &Record) -> Result<(u32, u64)> {
        let issue = |share: &mut Share| {
            share.ticket = share.ticket.or_else(|| NonZeroU32::new(self.tickets.issue()? + 1));
            share.ticket.map(|ticket| (ticket.get() - 1, self.tickets.token(ticket.get() - 1)))
        };
        let attempt = || {
            let gone =
                || Error::Freed(format!("{} has been unmapped or freed. Take a reference before that.", record.label));
            directory::with_share(record, issue).ok_or_else(gone)
        };
        if let Some(ticket) = attempt()? {
            return Ok(ticket);
        }
        self.reclaim(true);
        attempt()?.ok_or_else(|| {
            Error::Unsupported(format!(
                "{} buffers of this PE have references, which is the limit. Unmap some, or map them as one.",
                self.tickets.count
            ))
        })
    }
}
