//! Leases: how a PE uses a reference where a transfer is no plain copy, as between nodes or on a GPU.
//!
//! Such a put may land long after its call, and a check of the ticket is a round trip. So the first use raises the ticket's
//! count, which keeps the owner from reusing the memory, and later ones check nothing. A PE gives up its stale leases on an
//! owner when it takes a new one there, and all its leases in the first collective call after any has gone stale.

use std::sync::atomic::{Ordering::SeqCst, fence};

use rustc_hash::FxHashMap;

use super::tickets::{LEASES, Tickets};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;
use crate::transport::{Atomic, Completion, Direction, Routes, Rows, Transfer};

/// For each owner.
const MOST: usize = 64;

const LESS_ONE: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq)]
struct Lease {
    ticket: u32,
    token: u64,
}

/// The leases on one owner's buffers, oldest first.
#[derive(Default)]
struct Held {
    leases: Vec<Lease>,
    /// The owner's count of ended tickets, when these were last checked.
    ends: Option<u64>,
}

#[derive(Default)]
pub(super) struct Leases(Mutex<FxHashMap<Pe, Held>>);

/// A PE's leases, with the way to their tickets.
pub(super) struct Tenant<'a> {
    pub leases: &'a Leases,
    pub routes: &'a Routes,
    pub tickets: &'a Tickets,
    pub is_strict: bool,
}

impl Tenant<'_> {
    /// Runs `transfer`, unless the ticket of `pe` is found not to show `token`.
    pub fn with_lease<T>(&self, pe: Pe, ticket: u32, token: u64, transfer: impl FnOnce() -> T) -> Result<Option<T>> {
        let (lease, mut all) = (Lease { ticket, token }, self.leases.0.lock());
        let held = all.entry(pe).or_default();
        let is_live = if held.leases.iter().rev().any(|known| *known == lease) {
            let checks = self.is_strict || self.routes.control.direct_address(pe, 0).is_some();
            !checks || self.is_live(pe, lease)?
        } else {
            self.take_lease(pe, lease, held)?
        };
        Ok(is_live.then(transfer))
    }

    fn is_live(&self, pe: Pe, lease: Lease) -> Result<bool> {
        self.routes.control.fetch_word(pe, self.tickets.offset(lease.ticket)).map(|token| token == lease.token)
    }

    fn count_lease(&self, pe: Pe, lease: Lease, change: Atomic) -> Result<()> {
        self.routes.control.atomic(pe, self.tickets.offset(lease.ticket) + LEASES, change).map(drop)
    }

    #[cold]
    fn take_lease(&self, pe: Pe, lease: Lease, held: &mut Held) -> Result<bool> {
        if !held.leases.is_empty() {
            let ends = Some(self.routes.control.fetch_word(pe, self.tickets.ends_offset())?);
            if std::mem::replace(&mut held.ends, ends) != ends {
                self.give_up_stale(pe, &mut held.leases)?;
            }
        }
        if held.leases.len() == MOST {
            self.routes.quiet()?;
            self.count_lease(pe, held.leases.remove(0), Atomic::Add(LESS_ONE))?;
        }
        // The owner ends the ticket and then reads the count, so one of the two sees the other.
        self.count_lease(pe, lease, Atomic::FetchAdd(1))?;
        fence(SeqCst);
        if !self.is_live(pe, lease)? {
            return self.count_lease(pe, lease, Atomic::FetchAdd(LESS_ONE)).map(|()| false);
        }
        held.leases.push(lease);
        Ok(true)
    }

    /// One round trip fetches all the tokens, and completes the puts that were made under them.
    fn give_up_stale(&self, pe: Pe, leases: &mut Vec<Lease>) -> Result<()> {
        let mut tokens = [0u64; MOST];
        let fetch = |(lease, token): (&Lease, &mut u64)| {
            let (offset, local, rows) = (self.tickets.offset(lease.ticket), &raw mut *token as usize, Rows::one(8));
            let get = Transfer { direction: Direction::Get, pe, offset, local, rows, completion: Completion::Deferred };
            // SAFETY: the ticket lies in the control window, and the word stays until the quiet.
            unsafe { self.routes.control.transfer(get) }
        };
        leases.iter().zip(&mut tokens).try_for_each(fetch).and(self.routes.quiet())?;
        let mut tokens = tokens.into_iter();
        let mut stale = leases.extract_if(.., |lease| tokens.next() != Some(lease.token));
        stale.try_for_each(|lease| self.count_lease(pe, lease, Atomic::Add(LESS_ONE)))
    }

    pub fn give_up_leases(&self) -> Result<()> {
        let mut all = self.leases.0.lock();
        self.routes.quiet()?;
        for (&pe, held) in all.iter_mut() {
            held.leases.drain(..).try_for_each(|lease| self.count_lease(pe, lease, Atomic::Add(LESS_ONE)))?;
        }
        self.routes.quiet()
    }
}
