//! Counts of what the heap has been used for.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::agreement::HeapBlock;
use crate::diag::label::Label;
use crate::directory::{Arena, Share};
use crate::transport::Path;

/// How many of the largest buffers are remembered.
const LARGEST: usize = 5;

/// The bytes that this PE has moved by each path. They are counted only under `SYMMAP_STATS`.
#[derive(Default)]
pub struct Traffic([AtomicU64; 3]);

impl Traffic {
    pub fn count(&self, path: Path, bytes: usize) {
        self.0[path as usize].fetch_add(bytes as u64, Relaxed);
    }

    pub fn on(&self, path: Path) -> u64 {
        self.0[path as usize].load(Relaxed)
    }
}

#[derive(Default)]
pub struct Usage {
    /// How many symmetric buffers there have been, and hazards.
    pub generations: u64,
    /// How many symmetric buffers there have been, less the signals.
    pub allocations: u64,
    /// The highest offset of the heap that a block has reached.
    pub high_water: u64,
    /// The largest size on any PE of the largest buffers so far, largest first, one for each label.
    pub largest: Vec<(usize, &'static Label)>,
}

impl Usage {
    #[inline]
    pub fn count_block(&mut self, block: HeapBlock) {
        self.high_water = self.high_water.max(block.offset + block.length);
    }

    #[inline]
    pub fn count(&mut self, label: &'static Label, &Share { block, most_bytes, arena, .. }: &Share) {
        self.generations += 1;
        if arena == Arena::Signals {
            return;
        }
        self.count_block(block);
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
