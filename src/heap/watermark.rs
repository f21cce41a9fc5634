//! The watermark, which divides the window: symmetric blocks lie below it, and asymmetric ones above.
//!
//! The symmetric arena places its blocks as if it had the whole window. The watermark is the same on every PE, and moves only
//! in sync rounds, in large steps. So most allocations lie below it, and cost no further message.

use super::asymmetric::AsymmetricArena;
use super::symmetric::ALIGNMENT;
use crate::base::ids::Pe;
use crate::team::Coordinator;

pub struct Watermark {
    offset: u64,
    /// It moves by multiples of this, and never falls below it, so that asymmetric buffers leave some room for exchanges.
    step: u64,
}

/// Why the watermark can't rise: a PE's asymmetric blocks, or the end of the window.
pub struct Obstacle {
    pub offset: u64,
    pub pe: Pe,
}

impl Watermark {
    pub fn new(capacity: u64) -> Self {
        let step = (capacity / 16).clamp(1, 32 << 20).next_multiple_of(ALIGNMENT);
        Self { offset: step, step }
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Raises it to at least `needed`, in a window of `window_bytes`. Collective.
    #[cold]
    pub fn raise(
        &mut self,
        coordinator: &mut Coordinator,
        asymmetric: &AsymmetricArena,
        needed: u64,
        window_bytes: u64,
    ) -> Result<(), Obstacle> {
        let own_floor = asymmetric.raise_floor(needed.next_multiple_of(self.step).min(window_bytes));
        let lowest_floor = coordinator.spread(own_floor.min(window_bytes)).low;
        let fits = lowest_floor.value >= needed;
        self.move_to(if fits { lowest_floor.value } else { self.offset }, asymmetric);
        if fits { Ok(()) } else { Err(Obstacle { offset: lowest_floor.value, pe: lowest_floor.pe }) }
    }

    /// The offset to lower it to, if it lies more than a step above what is needed. `blocks_end` tells where the highest symmetric
    /// block ends.
    #[inline]
    pub fn lower_offset(&self, blocks_end: impl FnOnce() -> u64) -> Option<u64> {
        if self.offset <= self.step {
            return None;
        }
        Some((blocks_end() + 1).next_multiple_of(self.step)).filter(|needed| needed + self.step < self.offset)
    }

    /// Every PE must move it to the same offset, which no block of either kind crosses.
    pub fn move_to(&mut self, offset: u64, asymmetric: &AsymmetricArena) {
        asymmetric.set_floor(offset);
        self.offset = offset;
    }
}
