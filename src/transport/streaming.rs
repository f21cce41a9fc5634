//! Large puts on x86-64, by ordinary stores or by stores that go past the cache.
//!
//! An ordinary store first takes its line from the core that last read it. Where that core is on another die, this can
//! be ten times as slow as a store straight to memory. Where the two share a cache, ordinary stores are the better, since
//! the reader then finds the data there. A virtual machine's cores hide which it is, so each thread times both.

use std::arch::x86_64::_mm_sfence;
use std::cell::Cell;
use std::time::Instant;

use super::racy;

/// Below this size, a put always uses ordinary stores.
pub const LEAST_BYTES: usize = 16 << 10;

/// From this size on, two buffers no longer stay in a core's share of the cache.
const ALWAYS_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stores {
    Ordinary,
    Streamed,
}

/// A thread's puts go in rounds. The first few of each are timed, and the rest use the stores that have won.
#[derive(Clone, Copy)]
struct Round {
    puts: u32,
    /// The least seconds for a byte that each kind of store has taken.
    best: [f32; 2],
}

impl Round {
    const NEW: Self = Self { puts: 0, best: [f32::INFINITY; 2] };
    const PUTS: u32 = 256;
    /// Ordinary stores get enough turns to bring two alternating buffers back into the cache.
    const TRIALS: [Stores; 6] =
        [Stores::Ordinary, Stores::Ordinary, Stores::Ordinary, Stores::Ordinary, Stores::Streamed, Stores::Streamed];
    /// Streamed data costs its reader a trip to memory, which the writer's time doesn't show.
    const HANDICAP: f32 = 3.0;

    /// Has `put` make one put. If asked to time it, that gives its seconds for a byte.
    #[inline]
    fn next(mut self, put: impl FnOnce(Stores, bool) -> f32) -> Self {
        if let Some(&stores) = Self::TRIALS.get(self.puts as usize) {
            self.best[stores as usize] = self.best[stores as usize].min(put(stores, true));
        } else {
            let [ordinary, streamed] = self.best;
            put(if ordinary > Self::HANDICAP * streamed { Stores::Streamed } else { Stores::Ordinary }, false);
        }
        self.puts += 1;
        if self.puts == Self::PUTS { Self::NEW } else { self }
    }
}

thread_local! {
    static ROUND: Cell<Round> = const { Cell::new(Round::NEW) };
}

/// # Safety
/// `from` can be read and `to` written for `bytes`, which is a cache line or more, and the two don't overlap.
#[inline(never)]
pub unsafe fn copy_out(to: usize, from: usize, bytes: usize) {
    let copy = |stores| match stores {
        // SAFETY: as the caller promises.
        Stores::Ordinary => unsafe { racy::memmove(to, from, bytes) },
        // SAFETY: as the caller promises.
        Stores::Streamed => unsafe { streamed(to, from, bytes) },
    };
    if bytes >= ALWAYS_BYTES {
        return copy(Stores::Streamed);
    }
    ROUND.set(ROUND.get().next(|stores, is_timed| {
        let start = is_timed.then(Instant::now);
        copy(stores);
        start.map_or(0.0, |start| start.elapsed().as_secs_f32() / bytes as f32)
    }));
}

/// # Safety
/// As for [`copy_out`], but a cache line is enough.
pub unsafe fn streamed(to: usize, from: usize, bytes: usize) {
    const LINE: usize = 64;

    let head = to.next_multiple_of(LINE) - to;
    let tail = head + (bytes - head) / LINE * LINE;
    // SAFETY: the head, the whole lines and the tail make up `bytes`.
    unsafe { racy::memmove(to, from, head) };
    // Streamed stores keep no order with others. These fences put them after an earlier put, and before a signal.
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

    /// Makes a whole round of puts, of which a streamed one costs 1. Gives how many were streamed.
    fn count_streamed(round: &mut Round, ordinary_cost: impl Fn(u32) -> f32) -> u32 {
        let mut count = 0;
        for put in 0..Round::PUTS {
            *round = round.next(|stores, _| {
                count += u32::from(stores == Stores::Streamed);
                if stores == Stores::Streamed { 1.0 } else { ordinary_cost(put) }
            });
        }
        count
    }

    #[test]
    fn puts_are_streamed_for_as_long_as_ordinary_stores_are_far_slower() {
        let mut round = Round::NEW;
        let counts = [0.8, 15.0, 2.5, 15.0].map(|cost| count_streamed(&mut round, |_| cost));
        assert_eq!(counts, [2, 252, 2, 252]);
    }

    #[test]
    fn cold_buffers_at_the_start_of_a_round_don_t_decide_it() {
        assert_eq!(count_streamed(&mut Round::NEW.clone(), |put| if put < 2 { 100.0 } else { 1.0 }), 2);
    }
}
