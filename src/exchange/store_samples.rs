//! The timings for a staged link's [`StoreTuner`].
//!
//! In some steps, each of the two PEs writes one sample by ordinary stores and one by streaming stores, and then reads the
//! neighbour's two. The time for a kind of store is that of its write plus that of its read.

use std::hint::black_box;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use crate::transport::copy;
use crate::transport::store_tuner::{CAN_STREAM, LEAST_LINK_BYTES, StoreTuner, Stores};

const SAMPLE_BYTES: usize = 4 << 10;

/// How much data a link carries between two measurements. A measurement then adds a few percent to its time.
const BYTES_BETWEEN_MEASUREMENTS: usize = 1 << 20;

/// One PE's part in the measurements of a link. Both PEs take part or neither, and they measure in the same steps.
pub struct StoreSamples {
    pub tuner: StoreTuner,
    /// The addresses of this PE's two samples, and of the neighbour's. Their contents mean nothing.
    ours: usize,
    theirs: usize,
    /// One less than the steps between measurements, which are a power of two.
    step_mask: u64,
    /// How long the latest write of each sample took.
    ordinary_write_seconds: f32,
    streaming_write_seconds: f32,
}

/// The seconds that `work` takes, until its stores are visible.
fn time(work: impl FnOnce()) -> f32 {
    let start = Instant::now();
    work();
    fence(Ordering::SeqCst);
    start.elapsed().as_secs_f32()
}

impl StoreSamples {
    /// The size of one PE's samples.
    pub const BYTES: usize = 2 * SAMPLE_BYTES;

    /// Whether a link is tuned, if its larger direction carries `bytes` in each step.
    pub fn are_needed(bytes: usize) -> bool {
        CAN_STREAM && bytes >= LEAST_LINK_BYTES
    }

    /// `bytes` is as for [`are_needed`](Self::are_needed).
    pub fn new(ours: usize, theirs: usize, bytes: usize) -> Self {
        let steps_between = (BYTES_BETWEEN_MEASUREMENTS / bytes).max(2).next_power_of_two();
        Self {
            tuner: StoreTuner::FOR_LINKS,
            ours,
            theirs,
            step_mask: steps_between as u64 - 1,
            ordinary_write_seconds: 0.0,
            streaming_write_seconds: 0.0,
        }
    }

    /// Writes this PE's samples, if `step` has a measurement. Call it before the neighbour is told of the step.
    #[inline]
    pub fn write(&mut self, step: u64) {
        static ZEROS: [u8; SAMPLE_BYTES] = [0; SAMPLE_BYTES];
        if step & self.step_mask != 0 {
            return;
        }
        let zeros = black_box(ZEROS.as_ptr() as usize);
        // SAFETY: the first sample lies in this PE's block.
        self.ordinary_write_seconds = time(|| unsafe { copy::copy(self.ours, zeros, SAMPLE_BYTES) });
        // SAFETY: the second sample lies in this PE's block.
        self.streaming_write_seconds = time(|| unsafe { copy::stream(self.ours + SAMPLE_BYTES, zeros, SAMPLE_BYTES) });
    }

    /// Reads the neighbour's samples and updates the tuner, if `step` has a measurement. Call it once the neighbour has started
    /// the step.
    #[inline]
    pub fn read(&mut self, step: u64) {
        if step & self.step_mask != 0 {
            return;
        }
        let read_seconds = |sample: usize| {
            time(|| {
                for line in (sample..sample + SAMPLE_BYTES).step_by(64) {
                    // SAFETY: the sample lies in the neighbour's block, which is mapped here.
                    unsafe { (line as *const u64).read_volatile() };
                }
            })
        };
        let ordinary = self.ordinary_write_seconds + read_seconds(self.theirs);
        let streaming = self.streaming_write_seconds + read_seconds(self.theirs + SAMPLE_BYTES);
        self.tuner.record(Stores::Ordinary, ordinary);
        self.tuner.record(Stores::Streaming, streaming);
        self.tuner.decide();
    }
}
