//! Streaming stores on x86-64, and the large puts that may use them. Each thread times some of its puts for a [`StoreTuner`].

use std::arch::x86_64::_mm_sfence;
use std::cell::Cell;
use std::time::Instant;

use super::racy;
use super::store_tuner::{LEAST_UNCACHED_BYTES, StoreTuner, Stores};

/// A thread's puts go in cycles of this many. The first few are trials, and the rest use the stores that have won.
const CYCLE_PUTS: usize = 256;

/// The stores of the trials. Ordinary stores get enough turns to bring two alternating buffers back into the cache.
const TRIALS: [Stores; 6] =
    [Stores::Ordinary, Stores::Ordinary, Stores::Ordinary, Stores::Ordinary, Stores::Streaming, Stores::Streaming];

/// A thread's tuner, and its position in the cycle.
#[derive(Clone, Copy)]
struct PutCycle {
    tuner: StoreTuner,
    position: usize,
}

impl PutCycle {
    const NEW: Self = Self { tuner: StoreTuner::NEW, position: 0 };

    /// Makes the next put, of `bytes`: by `timed_put`, which gives its seconds, if it is a trial, and else by `put`.
    #[inline]
    fn advance(&mut self, bytes: usize, put: impl FnOnce(Stores), timed_put: impl FnOnce(Stores) -> f32) {
        match TRIALS.get(self.position) {
            Some(&stores) => self.tuner.record(stores, timed_put(stores) / bytes as f32),
            None => put(self.tuner.chosen),
        }
        self.position = (self.position + 1) % CYCLE_PUTS;
        if self.position == TRIALS.len() {
            self.tuner.decide();
        }
    }
}

thread_local! {
    static CYCLE: Cell<PutCycle> = const { Cell::new(PutCycle::NEW) };
}

/// Copies by the stores that this thread's tuner chooses.
///
/// # Safety
/// As for [`stream`].
#[inline(never)]
pub unsafe fn copy_tuned(to: usize, from: usize, bytes: usize) {
    let put = |stores| match stores {
        // SAFETY: as the caller promises.
        Stores::Ordinary => unsafe { racy::memmove(to, from, bytes) },
        // SAFETY: as the caller promises.
        Stores::Streaming => unsafe { stream(to, from, bytes) },
    };
    if bytes >= LEAST_UNCACHED_BYTES {
        return put(Stores::Streaming);
    }
    let timed_put = |stores| {
        let start = Instant::now();
        put(stores);
        start.elapsed().as_secs_f32()
    };
    let mut cycle = CYCLE.get();
    cycle.advance(bytes, put, timed_put);
    CYCLE.set(cycle);
}

/// Copies by streaming stores.
///
/// # Safety
/// `from` can be read and `to` written for `bytes`, which is a cache line or more, and the two don't overlap.
pub unsafe fn stream(to: usize, from: usize, bytes: usize) {
    const LINE: usize = 64;

    let head = to.next_multiple_of(LINE) - to;
    let tail = head + (bytes - head) / LINE * LINE;
    // SAFETY: the head, the whole lines and the tail make up `bytes`.
    unsafe { racy::memmove(to, from, head) };
    // Streaming stores keep no order with others. These fences put them after an earlier put, and before a signal.
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { _mm_sfence() };
    for line in (head..tail).step_by(LINE) {
        // SAFETY: this is one of the whole lines, and those of `to` are aligned.
        unsafe { racy::stream_line(to + line, from + line) };
    }
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { _mm_sfence() };
    // SAFETY: the tail lies within `bytes`.
    unsafe { racy::memmove(to + tail, from + tail, bytes - tail) };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a whole cycle of puts, of which a streamed one costs 1. Gives how many were streamed.
    fn count_streamed(cycle: &mut PutCycle, ordinary_cost: impl Fn(usize) -> f32) -> u32 {
        let count = Cell::new(0);
        for position in 0..CYCLE_PUTS {
            let put = |stores| count.set(count.get() + u32::from(stores == Stores::Streaming));
            cycle.advance(1 << 16, put, |stores| {
                put(stores);
                if stores == Stores::Streaming { 1.0 } else { ordinary_cost(position) }
            });
        }
        count.get()
    }

    #[test]
    fn puts_are_streamed_for_as_long_as_ordinary_stores_are_far_slower() {
        let mut cycle = PutCycle::NEW;
        let counts = [0.8, 15.0, 2.5, 15.0].map(|cost| count_streamed(&mut cycle, |_| cost));
        assert_eq!(counts, [2, 252, 2, 252]);
    }

    #[test]
    fn cold_buffers_at_the_start_of_a_cycle_don_t_decide_it() {
        assert_eq!(count_streamed(&mut PutCycle::NEW.clone(), |put| if put < 2 { 100.0 } else { 1.0 }), 2);
    }
}
