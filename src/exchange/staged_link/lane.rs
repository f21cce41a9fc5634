//! One direction of a staged link: the words in the sender's block by which the two PEs agree on a step.

use crate::exchange::gpu_link::End;
use crate::exchange::lane_layout::{DirectPair, LaneLayout};
use crate::exchange::link_block::{LinkBlock, Stamp};
use crate::exchange::link_buffers::BufferPair;
use crate::exchange::method_tuner::{Timing, Trials};
use crate::exchange::step::Step;
use crate::transport::word_at;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// One direction of the link.
pub struct Lane {
    pub layout: LaneLayout,
    /// The address of the sender's block.
    pub block_address: usize,
    /// The addresses of the stamp, in even and in odd steps.
    stamps: [usize; 2],
    pub trials: Trials,
    /// The sender's stamp of the latest step that this PE knows it to have started.
    pub stamp: Stamp,
}

/// How the direct copies of a step were done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    InPlace,
    Packed,
}

impl Lane {
    pub fn new(layout: LaneLayout, block_address: usize) -> Self {
        let block = layout.block;
        Self {
            block_address,
            stamps: [0, 1].map(|step| block_address + block.stamp(step)),
            trials: Trials::new(block.is_tuned.then(|| block_address + block.timings()), !layout.optional.is_empty()),
            stamp: Stamp::default(),
            layout,
        }
    }

    pub fn end<'a>(&'a self, buffers: &'a BufferPair) -> End<'a> {
        End { layout: &self.layout, buffers, stamp: self.stamp }
    }

    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the sender's block is mapped here, and lives as long as the link.
        unsafe { word_at(self.block_address + offset) }
    }

    #[inline(always)]
    pub fn stamp_word(&self, step: u64) -> &AtomicU64 {
        // SAFETY: the sender's block is mapped here, and lives as long as the link.
        unsafe { word_at(self.stamps[step as usize % 2]) }
    }

    #[inline(always)]
    pub fn timing(&self, step: &Step) -> Option<Timing> {
        self.trials.timing(step.number, step.arrays.len())
    }

    /// The pairs that the sender has left for direct copies.
    #[inline(always)]
    pub fn direct_pairs(&self) -> &[DirectPair] {
        self.layout.direct_pairs(self.stamp.has(Stamp::IS_DIRECT))
    }

    /// Where the optional groups are packed, in the data at `data`.
    #[inline(always)]
    pub fn optional_data(&self, data: usize, step: &Step) -> usize {
        data + self.layout.packed_bytes * step.arrays.len()
    }

    /// Says whether this PE is the one to make the direct copies of `step`.
    pub fn claim(&self, step: u64) -> bool {
        let claimed = self.control_word(LinkBlock::CLAIMED);
        claimed.load(Relaxed) < step && claimed.fetch_max(step, Acquire) < step
    }

    pub fn finish(&self, step: u64, delivery: Delivery) {
        self.control_word(LinkBlock::DONE).store(step << 1 | delivery as u64, Release);
    }

    /// How the direct copies of `step` were done, once they are.
    pub fn delivery(&self, step: u64) -> Option<Delivery> {
        let done = self.control_word(LinkBlock::DONE).load(Acquire);
        (done >> 1 == step).then_some(if done & 1 == 1 { Delivery::Packed } else { Delivery::InPlace })
    }
}
