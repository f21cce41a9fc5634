//! This PE's live symmetric buffers, by address.

use std::ops::Range;

use super::agreement::Block;
use super::slots::Slot;
use crate::offload::Label;
use crate::range::IntervalMap;

/// How many of the largest buffers are remembered.
const LARGEST: usize = 5;

#[derive(Clone, Copy)]
pub struct Buffer {
    pub label: &'static Label,
    /// Its size on this PE.
    pub bytes: usize,
    /// Its size on the PE where it is smallest.
    pub least_bytes: usize,
    pub slot: Slot,
    /// From the start of its block to its first byte.
    pub lead: u8,
    /// From the address that it is freed by to its first byte: `padding`, and up to `slack` more.
    pub padding: u8,
    pub slack: u8,
    pub is_signals: bool,
}

#[derive(Default)]
pub struct Table {
    /// Keyed by each block's addresses.
    pub buffers: IntervalMap<Buffer>,
    /// The blocks freed since the last agreement.
    pub freed: Vec<Block>,
    pub used_bytes: usize,
    /// The highest offset of the heap that a block has reached.
    pub high_water: usize,
    pub allocations: u64,
    /// The largest size on any PE of the largest buffers so far, largest first, one for each label.
    pub largest: Vec<(usize, &'static Label)>,
}

impl Table {
    pub fn insert(&mut self, addresses: Range<usize>, block: Block, buffer: Buffer, most_bytes: usize) {
        assert!(self.buffers.insert(addresses, buffer), "a block is reused only after it was freed");
        if buffer.is_signals {
            return;
        }
        self.used_bytes += block.length as usize;
        self.high_water = self.high_water.max((block.offset + block.length) as usize);
        self.allocations += 1;
        if self.largest.get(LARGEST - 1).is_some_and(|&(least, _)| least >= most_bytes) {
            return;
        }
        match self.largest.iter_mut().find(|(_, label)| std::ptr::eq(*label, buffer.label)) {
            Some((bytes, _)) if *bytes >= most_bytes => return,
            Some((bytes, _)) => *bytes = most_bytes,
            None => self.largest.push((most_bytes, buffer.label)),
        }
        self.largest.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        self.largest.truncate(LARGEST);
    }

    /// The addresses and the buffers of the heap, without the signals.
    pub fn in_heap(&self) -> impl Iterator<Item = (Range<usize>, &Buffer)> {
        self.buffers.iter().filter(|(_, buffer)| !buffer.is_signals)
    }
}
