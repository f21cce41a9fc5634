//! What a PE brings to an agreement.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use super::slots::SizeSlot;
use crate::base::digest::mix;
use crate::diag::label::{CodePlace, Variable};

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

impl HeapBlock {
    pub fn offsets(self) -> Range<u64> {
        self.offset..self.offset + self.length
    }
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
    /// What the PEs compare of a map, beyond any other allocation.
    pub map: Option<Map>,
    /// Stands for the compiler, which decides the order of the items.
    pub compiler: u64,
    /// Stands for the construct's new list items, and for which of them comes first here.
    pub list: u64,
    /// Completes "PE 3 ...". For [`Operation::Refuse`], the whole message.
    pub describe: &'a dyn Fn() -> String,
    /// Names one of the items.
    pub name: &'a dyn Fn(usize) -> String,
    /// Finds the line of a map whose compiler passes none.
    pub locate: &'a dyn Fn() -> Option<CodePlace>,
}

/// What a map adds to its [`Call`].
#[derive(Clone, Copy, Default)]
pub struct Map {
    /// What tells its first item from the program's other arrays, if anything does.
    pub variable: Option<Variable>,
    /// How many new items its construct has, with those that have their blocks already.
    pub items: usize,
    /// Whether it is in a `single`, where the order of the constructs may be chance.
    pub is_in_single: bool,
    /// Whether the program has opened a symmetric scope for it, and so says that other PEs may be in other constructs.
    pub is_in_explicit_scope: bool,
    /// Whether it copies data to a new buffer.
    pub copies_in: bool,
}

/// A symmetric buffer that a larger one seems to have replaced, as when a vector grows.
#[derive(Clone, Copy)]
pub struct Replacement {
    pub old_offset: u64,
    pub new_offset: u64,
    /// That of the new buffer.
    pub name: &'static (dyn Display + Sync),
}

/// What a PE has done alone since the PEs last met.
#[derive(Default)]
pub struct Recent {
    /// It has completed its puts into these blocks.
    pub freed: Vec<HeapBlock>,
    /// How often it has passed each list item as empty, by the item's key.
    pub empty_items: BTreeMap<u64, u64>,
    /// The buffer that the latest allocation has replaced.
    pub replaced: Option<Replacement>,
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
            map: None,
            compiler: 0,
            list: 0,
            describe,
            name: &|_| String::new(),
            locate: &|| None,
        }
    }

    pub(super) fn first(&self) -> Extent {
        self.items.first().copied().unwrap_or_default()
    }

    /// Equal on all PEs when there is nothing to judge.
    pub(super) fn identity(&self, recent: &Recent) -> u64 {
        let empty_items = recent.empty_items.iter().filter(|_| !self.items.is_empty());
        let map = self.map.map_or(0, |map| map.variable.map_or(0, |it| it.name) << 1 | u64::from(map.copies_in));
        let words = [self.place ^ map, self.list].into_iter().chain(self.items.iter().map(|item| item.lead));
        words.chain(empty_items.map(|(&key, &count)| mix(key, count))).fold(mix(0, self.operation as u64), mix)
    }
}
