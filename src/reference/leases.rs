//! Leases: how a PE uses a reference where a transfer is no plain copy, as between nodes or on a GPU.
//!
//! Such a put may land long after its call, and a check of the handle is a round trip. So the first use raises the count in the
//! handle's slot, which keeps the owner from reusing the memory, and later uses check nothing. A PE gives up its stale leases on an
//! owner when it takes a new one there, and all its leases in the first collective call after any has gone stale.

use std::sync::atomic::{Ordering::SeqCst, fence};

use rustc_hash::FxHashMap;

use super::handles::{Handle, HandleTable, LEASES_OFFSET};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;
use crate::transport::{Atomic, Completion, Direction, Rows, Segments, Transfer};

/// The most leases that a PE holds on one owner's buffers. It gives up the oldest to take another.
const MOST_PER_OWNER: usize = 64;

/// Added to a count, this takes one off.
const MINUS_ONE: u64 = u64::MAX;

/// The leases on one owner's buffers.
#[derive(Default)]
struct Held {
    /// The oldest first.
    handles: Vec<Handle>,
    /// How many handles the owner had ended when these were last checked.
    ended_count: Option<u64>,
}

/// The leases that this PE holds.
pub struct LeaseClient {
    segments: &'static Segments,
    /// This PE's table, which tells where the slots are on every PE.
    table: &'static HandleTable,
    /// Whether to check the handle at every use, even where that costs a round trip.
    is_strict: bool,
    by_owner: Mutex<FxHashMap<Pe, Held>>,
}

impl LeaseClient {
    pub fn new(segments: &'static Segments, table: &'static HandleTable, is_strict: bool) -> Self {
        Self { segments, table, is_strict, by_owner: Mutex::default() }
    }

    /// Runs `transfer` under a lease on `handle`. `None` means that `owner` is found to have ended that.
    pub fn with_lease<T>(&self, owner: Pe, handle: Handle, transfer: impl FnOnce() -> T) -> Result<Option<T>> {
        let mut by_owner = self.by_owner.lock();
        let held = by_owner.entry(owner).or_default();
        let is_live = if held.handles.iter().rev().any(|&leased| leased == handle) {
            let must_check = self.is_strict || self.segments.control.is_direct(owner);
            !must_check || self.is_live(owner, handle)?
        } else {
            self.take_lease(owner, handle, held)?
        };
        Ok(is_live.then(transfer))
    }

    /// Completes the transfers that were made under leases, and gives all of those up.
    pub fn give_up_all(&self) -> Result<()> {
        let mut by_owner = self.by_owner.lock();
        self.segments.quiet()?;
        for (&owner, held) in by_owner.iter_mut() {
            // A change that has failed may still have had its effect, so it is never repeated. The leases after it are kept.
            while let Some(handle) = held.handles.pop() {
                self.change_count(owner, handle, Atomic::Add(MINUS_ONE))?;
            }
        }
        self.segments.quiet()
    }

    fn is_live(&self, owner: Pe, handle: Handle) -> Result<bool> {
        Ok(self.segments.control.fetch_word(owner, self.table.offset(handle.slot))? == handle.generation)
    }

    fn change_count(&self, owner: Pe, handle: Handle, change: Atomic) -> Result<()> {
        self.segments.control.atomic(owner, self.table.offset(handle.slot) + LEASES_OFFSET, change).map(drop)
    }

    /// Says whether the handle is live, and so leased.
    #[cold]
    fn take_lease(&self, owner: Pe, handle: Handle, held: &mut Held) -> Result<bool> {
        if !held.handles.is_empty() {
            let ends = self.segments.control.fetch_word(owner, self.table.ends_offset())?;
            if held.ended_count.replace(ends) != Some(ends) {
                self.give_up_stale(owner, &mut held.handles)?;
            }
        }
        if held.handles.len() == MOST_PER_OWNER {
            self.segments.quiet()?;
            self.change_count(owner, held.handles.remove(0), Atomic::Add(MINUS_ONE))?;
        }
        // The owner ends the handle and then reads the count, so one of the two sees the other.
        self.change_count(owner, handle, Atomic::FetchAdd(1))?;
        fence(SeqCst);
        let is_live = self.is_live(owner, handle);
        match is_live {
            Ok(true) => held.handles.push(handle),
            Ok(false) | Err(_) => self.change_count(owner, handle, Atomic::FetchAdd(MINUS_ONE))?,
        }
        is_live
    }

    /// Gives up the leases on `handles` that have ended. One round trip fetches all their slots, and completes the puts under them.
    fn give_up_stale(&self, owner: Pe, handles: &mut Vec<Handle>) -> Result<()> {
        let mut generations = [0u64; MOST_PER_OWNER];
        let fetch = |(handle, generation): (&Handle, &mut u64)| {
            let get = Transfer {
                direction: Direction::Get,
                pe: owner,
                offset: self.table.offset(handle.slot),
                local: &raw mut *generation as usize,
                rows: Rows::one(size_of::<u64>()),
                completion: Completion::Deferred,
            };
            // SAFETY: the slot lies in the control window, and the word stays until the quiet.
            unsafe { self.segments.control.transfer(get) }
        };
        let started = handles.iter().zip(&mut generations).try_for_each(fetch);
        // The gets that were started must be complete before their words go, even if another has failed.
        let completed = self.segments.quiet();
        started.and(completed)?;

        let mut generations = generations.into_iter();
        for stale in handles.extract_if(.., |handle| generations.next() != Some(handle.generation)) {
            self.change_count(owner, stale, Atomic::Add(MINUS_ONE))?;
        }
        Ok(())
    }
}
