//! Counts of the buffers that the heap has held.

use super::registry::{Arena, HeapEntry};
use super::symmetric::HeapBlock;
use crate::base::address::Offset;
use crate::diag::label::Label;

/// How many of the largest buffers are remembered.
const LARGEST: usize = 5;

#[derive(Clone, Default)]
pub struct Usage {
    /// The serial number of the latest symmetric buffer. They count from 1, and signals have them too.
    pub latest_serial: u64,
    /// The highest offset that a symmetric block has reached.
    pub high_water: Offset,
    /// The symmetric buffers, not counting signals.
    pub buffers: BufferCounts,
}

impl Usage {
    #[inline]
    pub(super) fn count_block(&mut self, block: HeapBlock) {
        self.high_water = self.high_water.max(block.offset + block.length);
    }

    #[inline]
    pub(super) fn count_buffer(&mut self, label: &'static Label, entry: &HeapEntry) {
        let &HeapEntry { block, most_bytes, arena, serial, .. } = entry;
        self.latest_serial = serial;
        if arena == Arena::Signals {
            return;
        }
        self.count_block(block);
        self.buffers.count(label, most_bytes);
    }
}

/// How many buffers of one kind there have been, and which were the largest.
#[derive(Clone, Default)]
pub struct BufferCounts {
    pub allocations: u64,
    /// The largest first, and one for each label. A symmetric one has its size on the PE where that is largest.
    pub largest: Vec<(usize, &'static Label)>,
}

impl BufferCounts {
    #[inline]
    pub(super) fn count(&mut self, label: &'static Label, most_bytes: usize) {
        self.allocations += 1;
        if self.largest.get(LARGEST - 1).is_some_and(|&(least, _)| least >= most_bytes) {
            return;
        }
        match self.largest.iter_mut().find(|(_, known)| std::ptr::eq(*known, label)) {
            Some((bytes, _)) if *bytes >= most_bytes => return,
            Some((bytes, _)) => *bytes = most_bytes,
            None => self.largest.push((most_bytes, label)),
        }
        self.largest.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        self.largest.truncate(LARGEST);
    }
}
