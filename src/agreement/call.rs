//! What a PE brings to an agreement.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::slots::SizeSlot;
use crate::digest::mix;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    AllocateOnHost,
    AllocateOnGpu,
    AllocateSignals,
    Barrier,
    Finalize,
    /// A collective call on data. `Call::list` stands for which, and for its arguments.
    Data,
    /// A call that this PE can't make. It comes so that the others learn why.
    Refuse,
}

/// A range of offsets that every PE has set aside for one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapBlock {
    pub offset: u64,
    pub length: u64,
    pub slot: SizeSlot,
}

/// One buffer that a call asks for.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub bytes: u64,
    /// Where in its block it starts.
    pub lead: u64,
    /// Whether that may be 0 instead, where it differs between PEs.
    pub may_drop_lead: bool,
    /// Stands for its list item in the program's text.
    pub key: u64,
}

/// One PE's side of a collective call.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub operation: Operation,
    pub items: &'a [Extent],
    /// Stands for the construct.
    pub place: u64,
    /// Whether `place` comes from a source line, so that different places are surely different constructs.
    pub has_line: bool,
    /// Whether it is in a `single`, where the order of the constructs may be chance.
    pub is_in_single: bool,
    /// Stands for the compiler, which decides the order of the items.
    pub compiler: u64,
    /// Stands for the construct's new list items, and for which of them comes first here.
    pub list: u64,
    /// Completes "PE 3 ...". For [`Operation::Refuse`], the whole message.
    pub describe: &'a dyn Fn() -> String,
    /// Names one of the items.
    pub name: &'a dyn Fn(usize) -> String,
}

/// What a PE has done alone since the PEs last met.
#[derive(Default)]
pub struct Recent {
    /// It has completed its puts into these blocks.
    pub freed: Vec<HeapBlock>,
    /// How often it has passed each list item as empty, by the item's key.
    pub empty_items: BTreeMap<u64, u64>,
    /// The offset and the name of a block that the latest allocation seems to have replaced, as when a vector grows.
    pub replaced: Option<(u64, &'static (dyn Display + Sync))>,
    /// Whether it has freed a buffer that there are references to.
    pub has_ended_references: bool,
}

impl<'a> Call<'a> {
    pub fn plain(operation: Operation, describe: &'a dyn Fn() -> String) -> Self {
        Self {
            operation,
            items: &[],
            place: 0,
            has_line: false,
            is_in_single: false,
            compiler: 0,
            list: 0,
            describe,
            name: &|_| String::new(),
        }
    }

    pub(super) fn first(&self) -> Extent {
        self.items.first().copied().unwrap_or_default()
    }

    /// Equal on all PEs when there is nothing to judge.
    pub(super) fn identity(&self, recent: &Recent) -> u64 {
        let empty_items = recent.empty_items.iter().filter(|_| !self.items.is_empty());
        let words = [self.place, self.list].into_iter().chain(self.items.iter().map(|item| item.lead));
        words.chain(empty_items.map(|(&key, &count)| mix(key, count))).fold(mix(0, self.operation as u64), mix)
    }
}
