//! Whether data reaches a near neighbour sooner through the caches, or through memory.
//!
//! Between cores that share a cache, ordinary stores are about twice as quick as streamed ones. Between dies they can be four
//! times as slow. A virtual machine hides which it is, and may change it at any time. So now and then both PEs write a sample
//! in each way, and read the other's, and time that.

use std::hint::black_box;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use crate::transport::copy;

const SAMPLE_BYTES: usize = 4 << 10;
pub const BYTES: usize = 2 * SAMPLE_BYTES;

/// Below this size, the caches are never much the slower.
const LEAST_BYTES: usize = 2 << 10;

/// From this size on, the data doesn't stay in the caches anyway.
const ALWAYS_BYTES: usize = 4 << 20;

/// A measurement costs a few hundredths of what so much data does.
const BYTES_BETWEEN: usize = 1 << 20;

/// Both PEs of a link have one or neither, and they measure in the same steps.
pub struct Gauge {
    /// The addresses of this PE's samples, and of the neighbour's. Their bytes mean nothing.
    ours: usize,
    theirs: usize,
    /// It measures in the steps that have none of these bits.
    mask: u64,
    /// The seconds for the cached and for the streamed sample, in this measurement and in the one before.
    seconds: [[f32; 2]; 2],
    prefers_memory: bool,
}

fn time(work: impl FnOnce()) -> f32 {
    let start = Instant::now();
    work();
    fence(Ordering::SeqCst);
    start.elapsed().as_secs_f32()
}

impl Gauge {
    /// Whether a link needs one, if its fuller direction has so many bytes in a step.
    pub fn is_needed(bytes: usize) -> bool {
        crate::transport::store_tuner::CAN_STREAM && bytes >= LEAST_BYTES
    }

    pub fn new(ours: usize, theirs: usize, bytes: usize) -> Self {
        let mask = (BYTES_BETWEEN / bytes).max(2).next_power_of_two() as u64 - 1;
        Self { ours, theirs, mask, seconds: [[0.0, f32::INFINITY]; 2], prefers_memory: false }
    }

    /// Whether so many bytes are to be streamed.
    #[inline]
    pub fn streams(&self, bytes: usize) -> bool {
        bytes >= ALWAYS_BYTES || (self.prefers_memory && bytes >= LEAST_BYTES)
    }

    /// To be called before the neighbour is told of `step`.
    #[inline]
    pub fn write(&mut self, step: u64) {
        static ZEROS: [u8; SAMPLE_BYTES] = [0; SAMPLE_BYTES];
        if step & self.mask == 0 {
            let zeros = black_box(ZEROS.as_ptr() as usize);
            // SAFETY: the samples are the link's own.
            let cached = time(|| unsafe { copy::copy(self.ours, zeros, SAMPLE_BYTES) });
            // SAFETY: as above.
            let streamed = time(|| unsafe { copy::stream(self.ours + SAMPLE_BYTES, zeros, SAMPLE_BYTES) });
            self.seconds = [[cached, streamed], self.seconds[0]];
        }
    }

    /// To be called once the neighbour has started `step`.
    #[inline]
    pub fn read(&mut self, step: u64) {
        if step & self.mask == 0 {
            for (seconds, sample) in self.seconds[0].iter_mut().zip([self.theirs, self.theirs + SAMPLE_BYTES]) {
                // SAFETY: as above.
                let read = |line: usize| _ = unsafe { (line as *const u64).read_volatile() };
                *seconds += time(|| (sample..sample + SAMPLE_BYTES).step_by(64).for_each(read));
            }
            // An interrupt spoils one measurement, and seldom two.
            let [cached, streamed] = [0, 1].map(|way| self.seconds[0][way].min(self.seconds[1][way]));
            self.prefers_memory = streamed < cached;
        }
    }
}
