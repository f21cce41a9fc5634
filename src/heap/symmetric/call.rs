//! What a PE brings to a sync round.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use crate::base::address::Offset;
use crate::base::digest::mix;
use crate::diag::label::{CodePlace, Variable};

/// What a round is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncKind {
    AllocateOnHost,
    AllocateOnGpu,
    AllocateSignals,
    /// Staging memory, from the arena for signals.
    AllocateStaging,
    Barrier,
    Finalize,
    /// A call that this PE can't make. It takes part so that the others learn why. This must stay the highest.
    Refuse,
}

/// An index into the [`SizeTable`](crate::heap::SizeTable).
pub type SizeSlot = u32;

/// In place of the slot of a block whose buffer has the same size on every PE.
pub const NO_SLOT: SizeSlot = SizeSlot::MAX;

/// A range of offsets that is set aside for one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapBlock {
    pub offset: Offset,
    pub length: usize,
    pub slot: SizeSlot,
}

impl HeapBlock {
    pub fn offsets(self) -> Range<Offset> {
        self.offset..self.offset + self.length
    }
}

/// One PE's request for a block.
#[derive(Clone, Copy, Default)]
pub struct BlockRequest {
    pub bytes: u64,
    /// How far into the block the buffer starts. The first mapped member of a struct keeps its alignment that way.
    pub lead: usize,
    /// Whether a lead of 0 would do as well, should the PEs ask for different ones.
    pub may_drop_lead: bool,
    /// A digest of the list item in the program's text that the block is for.
    pub key: u64,
}

impl BlockRequest {
    pub const fn of(bytes: u64) -> Self {
        Self { bytes, lead: 0, may_drop_lead: false, key: 0 }
    }
}

/// One PE's call, as the PEs compare it.
#[derive(Clone, Copy)]
pub struct SyncCall<'a> {
    pub kind: SyncKind,
    pub blocks: &'a [BlockRequest],
    /// A digest of where the construct is in the program.
    pub place: u64,
    /// Whether `place` comes from a source line, so that different places are surely different constructs.
    pub has_line: bool,
    pub map: Option<MapFacts>,
    /// A number for the compiler, which decides the order of a construct's items.
    pub compiler: u64,
    /// A digest of the construct's new list items, and of which of them comes first in this call.
    pub list: u64,
    /// Completes "PE 3 ...". For [`SyncKind::Refuse`], it gives the whole message.
    pub describe: &'a dyn Fn() -> String,
    /// Names the buffer of one of the `blocks`.
    pub name: &'a dyn Fn(usize) -> String,
    /// Finds the source line of a map whose compiler passes none.
    pub locate: &'a dyn Fn() -> Option<CodePlace>,
}

/// What the PEs compare of a map, beyond what they compare of any allocation.
#[derive(Clone, Copy, Default)]
pub struct MapFacts {
    /// The variable of its first item, if the compiler tells it.
    pub variable: Option<Variable>,
    /// How many new items its construct has, counting those that have their blocks already.
    pub items: usize,
    /// Whether it is in an `omp single`, where the order of the constructs may be chance.
    pub is_in_single: bool,
    /// Whether the program has opened a symmetric scope for it, and so says that other PEs may be in other constructs.
    pub is_in_explicit_scope: bool,
    /// Whether it copies data into a new buffer.
    pub copies_in: bool,
}

/// A symmetric buffer that a larger one seems to have replaced, as when a vector grows.
#[derive(Clone, Copy)]
pub struct Replacement {
    pub old_offset: Offset,
    pub new_offset: Offset,
    pub new_name: &'static (dyn Display + Sync),
}

/// What a PE has done alone since the last sync round.
#[derive(Default)]
pub struct LocalChanges {
    pub freed: Vec<HeapBlock>,
    /// How often it has passed each list item with a length of zero, by the item's key. Such an item allocates nothing.
    pub empty_items: BTreeMap<u64, u64>,
    /// The buffer that the latest allocation has replaced.
    pub replaced: Option<Replacement>,
    /// Whether it has freed a buffer that another PE may still hold a lease on.
    pub has_leased_frees: bool,
}

impl<'a> SyncCall<'a> {
    /// A call that asks for no block.
    pub fn plain(kind: SyncKind, describe: &'a dyn Fn() -> String) -> Self {
        Self {
            kind,
            blocks: &[],
            place: 0,
            has_line: false,
            map: None,
            compiler: 0,
            list: 0,
            describe,
            name: &|_| String::new(),
            locate: &|| None,
        }
    }

    pub(super) fn first_block(&self) -> BlockRequest {
        self.blocks.first().copied().unwrap_or_default()
    }

    /// A digest of all but the sizes. If it is the same on every PE, the calls need no closer look.
    pub(super) fn digest(&self, changes: &LocalChanges) -> u64 {
        let map = self.map.map_or(0, |map| map.variable.map_or(0, |it| it.name) << 1 | u64::from(map.copies_in));
        let leads = self.blocks.iter().map(|block| block.lead as u64);
        let empty_items =
            changes.empty_items.iter().filter(|_| !self.blocks.is_empty()).map(|(&key, &count)| mix(key, count));
        [self.place ^ map, self.list].into_iter().chain(leads).chain(empty_items).fold(mix(0, self.kind as u64), mix)
    }
}
