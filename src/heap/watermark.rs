//! The watermark, which divides the window: symmetric blocks lie below it, and asymmetric ones above.
//!
//! The symmetric arena places its blocks as if it had the whole window. The watermark is the same on every PE, and moves only
//! in sync rounds, in large steps. So most allocations lie below it, and cost no further message.

use super::asymmetric::AsymmetricArena;
use super::symmetric::ALIGNMENT;
use crate::base::address::Offset;
use crate::base::ids::Pe;
use crate::team::Coordinator;

pub struct Watermark {
    offset: Offset,
    /// It moves by multiples of this, and never falls below it, so that asymmetric buffers leave some room for exchanges.
    step: usize,
}

/// Why the watermark can't rise: a PE's asymmetric blocks, or the end of the window.
pub struct Obstacle {
    pub offset: Offset,
    pub pe: Pe,
}

impl Watermark {
    pub fn new(capacity: usize) -> Self {
        let step = (capacity / 16).clamp(1, 32 << 20).next_multiple_of(ALIGNMENT);
        Self { offset: Offset::new(step), step }
    }

    #[inline]
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Raises it to at least `needed`, in a window that ends at `window_end`. Collective.
    #[cold]
    pub fn raise(
        &mut self,
        coordinator: &mut Coordinator,
        asymmetric: &AsymmetricArena,
        needed: Offset,
        window_end: Offset,
    ) -> Result<(), Obstacle> {
        let own_floor = asymmetric.raise_floor(needed.align_up(self.step).min(window_end));
        let lowest_floor = coordinator.spread(own_floor.min(window_end).to_word()).low;
        let floor = Offset::from_word(lowest_floor.value);
        let fits = floor >= needed;
        self.move_to(if fits { floor } else { self.offset }, asymmetric);
        if fits { Ok(()) } else { Err(Obstacle { offset: floor, pe: lowest_floor.pe }) }
    }

    /// The offset to lower it to, if it lies more than a step above what is needed. `blocks_end` tells where the highest symmetric
    /// block ends.
    #[inline]
    pub fn lower_offset(&self, blocks_end: impl FnOnce() -> Offset) -> Option<Offset> {
        if self.offset <= Offset::new(self.step) {
            return None;
        }
        Some((blocks_end() + 1).align_up(self.step)).filter(|&needed| needed + self.step < self.offset)
    }

    /// Every PE must move it to the same offset, which no block of either kind crosses.
    pub fn move_to(&mut self, offset: Offset, asymmetric: &AsymmetricArena) {
        asymmetric.set_floor(offset);
        self.offset = offset;
    }
}
