//! The check that the buffers which share a block are the same array of the program's on every PE.
//!
//! Calls that can't go on together are an error. Others can, but may put different arrays into one block. Such a pair is
//! *doubtful*. Exchanges and references don't rely on the pairing, so the error waits for the first use of the buffer on another PE.

use super::call::{LocalChanges, Replacement, SyncCall, SyncKind};
use super::differences::Differences;
use crate::base::address::Offset;
use crate::base::error::{Error, Result};
use crate::team::checker::{Mismatch, pes_at_extremes};
use crate::team::{Coordinator, Spread};

/// All its methods that take a coordinator are collective. Every PE's checker is in the same state, but for `empty_items`.
pub struct PairChecker {
    /// Whether `SYMMAP_STRICT` is on, which makes every doubt an error at once.
    is_strict: bool,
    /// Tells whether this PE's program may reach a peer's buffer by a way that symmap can't refuse. That too makes a doubt an error.
    bypasses_lookup: fn() -> bool,
    /// Whether any PE's program may, once the PEs have compared that.
    any_bypasses_lookup: Option<bool>,
    /// Why the PEs are out of step. It is set when an item was empty on only some, and cleared when all have passed equally many
    /// empty items.
    out_of_step: Option<String>,
    /// How many empty items this PE has passed in that time.
    empty_items: u64,
    has_warned: bool,
    warning: Option<String>,
}

/// How the PEs' buffers in a new block go together.
#[derive(Default)]
pub struct Pairing {
    /// How far into the block they start.
    pub lead: usize,
    /// Why they may be different arrays.
    pub doubt: Option<String>,
    /// Whether any PE copies data into its buffer, and can do so before the next sync round.
    pub copies_in: bool,
}

/// Containers that have grown out of step.
pub struct Growth {
    /// The offsets of their blocks, old and new.
    pub offsets: Vec<Offset>,
    pub doubt: String,
}

impl PairChecker {
    pub fn new(is_strict: bool, bypasses_lookup: fn() -> bool) -> Self {
        Self {
            is_strict,
            bypasses_lookup,
            any_bypasses_lookup: None,
            out_of_step: None,
            empty_items: 0,
            has_warned: false,
            warning: None,
        }
    }

    pub(super) fn why_out_of_step(&self) -> Option<&str> {
        self.out_of_step.as_deref()
    }

    /// The warning of the latest round, for one PE to print.
    #[inline]
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }

    /// Checks the calls of a round. `is_same_call` tells whether their digests are equal.
    #[inline]
    pub(super) fn check(
        &mut self,
        coordinator: &mut Coordinator,
        call: &SyncCall,
        changes: &LocalChanges,
        is_same_call: bool,
    ) -> Result<Pairing> {
        // The PEs couldn't all be in a call that allocates nothing if one of them were ahead.
        if is_same_call && matches!(call.kind, SyncKind::Barrier | SyncKind::Finalize) {
            self.out_of_step = None;
        }
        if is_same_call && call.kind != SyncKind::Refuse && self.out_of_step.is_none() {
            let copies_in = call.map.is_some_and(|map| map.copies_in);
            return Ok(Pairing { lead: call.first_block().lead, doubt: None, copies_in });
        }
        self.check_closely(coordinator, call, changes)
    }

    #[inline(never)]
    fn check_closely(
        &mut self,
        coordinator: &mut Coordinator,
        call: &SyncCall,
        changes: &LocalChanges,
    ) -> Result<Pairing> {
        let earlier_empty_items = if self.out_of_step.is_some() { self.empty_items } else { 0 };
        self.empty_items = earlier_empty_items + changes.empty_items.values().sum::<u64>();
        let differences = Differences::gather(coordinator, call, changes, self.empty_items);
        if differences.kind.high.value == SyncKind::Refuse as u64 {
            let reason = (call.kind == SyncKind::Refuse).then(call.describe);
            return Err(Error::Collective(coordinator.first_text(reason).unwrap_or_default()));
        }

        let out_of_step = match self.out_of_step.take() {
            Some(reason) => (!differences.are_empty_items_even).then_some(reason),
            None if differences.on_some.has_empty_items => {
                find_empty_item(coordinator, call, changes, &[differences.place, differences.kind])
            }
            None => None,
        };
        if let Some(mismatch) = differences.find_error(self.is_strict) {
            let cure = out_of_step.as_deref().unwrap_or(mismatch.cure);
            return Err(Error::Disagreement(Mismatch { cure, ..mismatch }.describe(coordinator, call.describe)));
        }

        let mut doubt = None;
        if let Some(reason) = out_of_step {
            self.out_of_step = Some(self.defer(coordinator, reason)?);
            doubt.clone_from(&self.out_of_step);
        } else if let Some(mismatch) = differences.find_doubt() {
            let reason = mismatch.describe(coordinator, call.describe);
            doubt = Some(self.defer(coordinator, reason)?);
        } else if let Some(mismatch) = differences.find_warning().filter(|_| !self.has_warned) {
            self.has_warned = true;
            self.warning = Some(mismatch.describe(coordinator, call.describe));
        }
        Ok(Pairing {
            lead: if differences.lead.differs() { 0 } else { call.first_block().lead },
            doubt,
            // A construct copies only once it has all its blocks.
            copies_in: differences.on_some.copies_in && !differences.on_some.has_later_blocks,
        })
    }

    /// For PEs that have each replaced a buffer by the latest allocation, but not the same one. `old_offsets` is the spread of those.
    pub(super) fn check_growth(
        &mut self,
        coordinator: &mut Coordinator,
        replaced: Replacement,
        old_offsets: Spread,
    ) -> Result<Growth> {
        let [one, another] = old_offsets.pes();
        let name = coordinator.broadcast_text(one, || replaced.new_name.to_string());
        let mut offsets: Vec<_> =
            coordinator.all_gather(replaced.old_offset.to_word()).into_iter().map(Offset::from_word).collect();
        offsets.push(replaced.new_offset);
        let reason = format!(
            "after allocating {name}, {one} and {another} each freed a smaller buffer from the same line, but not the same \
             one. If containers grow through one allocator, the PEs now pair different ones.\nReserve each container's room in \
             the same order on every PE, or let them grow between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and \
             symmap_scope_end(), or in SYMMAP_SCOPE_ASYMMETRIC if peers use them."
        );
        Ok(Growth { offsets, doubt: self.defer(coordinator, reason)? })
    }

    /// Gives `doubt` back, unless it must be an error at once.
    fn defer(&mut self, coordinator: &mut Coordinator, doubt: String) -> Result<String> {
        let bypasses_lookup =
            *self.any_bypasses_lookup.get_or_insert_with(|| coordinator.any((self.bypasses_lookup)()));
        if self.is_strict || bypasses_lookup { Err(Error::Disagreement(doubt)) } else { Ok(doubt) }
    }
}

/// Looks for a list item that a PE at an extreme of `spreads` allocates for, and that the PEs have passed as empty unequally often.
/// Gives the message for it. Collective.
fn find_empty_item(
    coordinator: &mut Coordinator,
    call: &SyncCall,
    changes: &LocalChanges,
    spreads: &[Spread],
) -> Option<String> {
    let times_empty = |key: &u64| changes.empty_items.get(key).copied().unwrap_or(0);
    for root in pes_at_extremes(spreads) {
        let keys = coordinator.broadcast(root, || call.blocks.iter().map(|block| block.key).collect());
        // The largest of the inverted counts is the least count.
        let mut extremes: Vec<_> = keys.iter().map(times_empty).map(|count| [!count, count]).collect();
        coordinator.max(extremes.as_flattened_mut());
        if let Some(index) = extremes.iter().position(|&[inverted_least, most]| !inverted_least != most) {
            let counts = coordinator.spread(times_empty(&keys[index]));
            return Some(format!(
                "{} was empty on {}, but not on {}. An item of zero length involves no other PE, so the PEs may be \
                 out of step, and pair the wrong buffers.\nMap at least one element on every PE, or put the map between \
                 symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end(), or in SYMMAP_SCOPE_ASYMMETRIC if peers use it.",
                coordinator.broadcast_text(root, || (call.name)(index)),
                counts.high.pe,
                counts.low.pe
            ));
        }
    }
    None
}
