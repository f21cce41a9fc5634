//! The choice of how data crosses a staged link, by timing the link's own steps.
//!
//! Which way is the quickest depends on the shapes, the size, the processor, and on whether the two cores share a cache. A virtual
//! machine hides that, and may change it at any time. Between the best way and the worst lies a factor of two to four.
//!
//! So now and then, each direction of a link gives every method a few steps in a row. In those *trials*, both PEs add the time that
//! they spend on the data to a word in the sender's block, and the receiver then reads what has come, as its program will. Both know
//! the trials from the step's number. The sender alone chooses, and the result is the same whichever method it takes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Instant;

use crate::transport::store_tuner::Stores;
use crate::transport::word_at;

/// The least that a link must carry in each array to be tuned. For less, ordinary stores are never much slower.
pub const LEAST_TUNED_BYTES: usize = 2 << 10;

/// The first steps of a method bring the caches, and both buffers, into the state that it leaves them in.
const WARM_UP_STEPS: u64 = 2;
/// An interrupt can spoil one timing, so the lesser of these counts.
const TIMED_STEPS: u64 = 2;
const STEPS_PER_METHOD: u64 = WARM_UP_STEPS + TIMED_STEPS;

/// The trials take place once in so many steps, which keeps their cost near one percent.
const CYCLE_STEPS: u64 = 2048;
/// Where in each cycle they begin.
const FIRST_TRIAL_STEP: u64 = 8;
/// The first cycle has them twice, since a program's first steps are often unlike its later ones.
const SECOND_TRIAL_STEP: u64 = 128;

/// A method takes the place of the chosen one only if it needs less than this share of its time.
const REQUIRED_SHARE: f64 = 0.97;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    /// Whether the groups that may be copied directly are.
    pub is_direct: bool,
    pub stores: Stores,
    /// Whether the sender first [takes the buffer's cache lines back](crate::transport::copy::own_cache_lines).
    pub owns_lines_first: bool,
    /// The stores by which the receiver unpacks contiguous pieces.
    pub receiver_stores: Stores,
}

impl Method {
    pub const fn new(is_direct: bool, stores: Stores) -> Self {
        Self { is_direct, stores, owns_lines_first: false, receiver_stores: Stores::Ordinary }
    }
}

/// Those that pack come first.
const METHODS: [Method; 6] = [
    Method::new(false, Stores::Ordinary),
    Method { owns_lines_first: true, ..Method::new(false, Stores::Ordinary) },
    Method::new(false, Stores::Streaming),
    Method { receiver_stores: Stores::Streaming, ..Method::new(false, Stores::Streaming) },
    Method::new(true, Stores::Streaming),
    Method::new(true, Stores::Ordinary),
];
const PACKING_METHODS: usize = 4;

pub const TIMINGS_BYTES: usize = METHODS.len() * TIMED_STEPS as usize * size_of::<u64>();

/// The schedule and the timings of one direction's trials. Each of the two PEs has one of these for it.
pub struct Trials {
    /// The address of the timings in the sender's block.
    timings: usize,
    /// How many of the methods are tried. It is 0 if the direction is not tuned.
    methods: u64,
}

/// Where the PEs add up their times for one step.
#[derive(Clone, Copy)]
pub struct Timing {
    address: usize,
    arrays: usize,
}

impl Timing {
    /// Runs `work`. If there is a `timing`, it adds the nanoseconds for each array, until the work's stores are visible.
    #[inline(always)]
    pub fn take(timing: Option<Self>, work: impl FnOnce()) {
        let began = timing.map(|timing| (timing, Instant::now()));
        work();
        if let Some((timing, began)) = began {
            timing.add_since(began);
        }
    }

    #[cold]
    fn add_since(self, began: Instant) {
        fence(SeqCst);
        let nanoseconds = began.elapsed().as_nanos() as u64 / self.arrays as u64;
        // SAFETY: the word is one of the timings, in a block that lives as long as the link.
        unsafe { word_at(self.address) }.fetch_add(nanoseconds.max(1), Relaxed);
    }
}

impl Trials {
    /// `timings` is their address, if the direction is tuned.
    pub fn new(timings: Option<usize>, has_direct_methods: bool) -> Self {
        let methods = if has_direct_methods { METHODS.len() } else { PACKING_METHODS };
        Self { timings: timings.unwrap_or(0), methods: if timings.is_some() { methods as u64 } else { 0 } }
    }

    /// How many steps after the beginning of the latest trials `step` comes. Before a cycle's trials it is huge.
    #[inline(always)]
    fn position(step: u64) -> u64 {
        let first = if (SECOND_TRIAL_STEP..CYCLE_STEPS).contains(&step) { SECOND_TRIAL_STEP } else { FIRST_TRIAL_STEP };
        (step % CYCLE_STEPS).wrapping_sub(first)
    }

    fn steps(&self) -> u64 {
        self.methods * STEPS_PER_METHOD
    }

    fn word(&self, method: u64, sample: u64) -> &AtomicU64 {
        // SAFETY: the word is one of the timings, in a block that lives as long as the link.
        unsafe { word_at(self.timings + (method * TIMED_STEPS + sample) as usize * size_of::<u64>()) }
    }

    /// Where to add the time of `step`, which has so many `arrays`, if it is timed.
    #[inline(always)]
    pub fn timing(&self, step: u64, arrays: usize) -> Option<Timing> {
        let position = Some(Self::position(step)).filter(|&position| position < self.steps() && arrays > 0)?;
        let sample = (position % STEPS_PER_METHOD).checked_sub(WARM_UP_STEPS)?;
        Some(Timing { address: self.word(position / STEPS_PER_METHOD, sample).as_ptr() as usize, arrays })
    }

    /// On the sender, gives the method of `step`. After the trials, it first updates `chosen`.
    #[inline(always)]
    pub fn method(&self, step: u64, chosen: &mut Method) -> Method {
        let position = Self::position(step);
        if position < self.steps() {
            return METHODS[(position / STEPS_PER_METHOD) as usize];
        }
        // The receiver has started the step before this one, and so has finished the last trial.
        if position == self.steps() + 1 && self.methods > 0 {
            self.choose(chosen);
        }
        *chosen
    }

    #[cold]
    fn choose(&self, chosen: &mut Method) {
        let mut least = f64::INFINITY;
        let earlier = *chosen;
        for (index, method) in (0..self.methods).zip(METHODS) {
            let samples = (0..TIMED_STEPS).map(|sample| self.word(index, sample).swap(0, Relaxed));
            // A step with no arrays has left no timing.
            let Some(time) = samples.filter(|&time| time > 0).min() else { continue };
            let time = time as f64 * if method == earlier { REQUIRED_SHARE } else { 1.0 };
            if time < least {
                least = time;
                *chosen = method;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `steps` in which each method takes the time that `cost` gives, and counts how often each is used.
    fn uses(trials: &Trials, chosen: &mut Method, steps: std::ops::Range<u64>, cost: [u64; 6]) -> [u64; 6] {
        let mut uses = [0; 6];
        for step in steps {
            let method = trials.method(step, chosen);
            let index = METHODS.iter().position(|&known| known == method).unwrap();
            uses[index] += 1;
            if let Some(timing) = trials.timing(step, 1) {
                // Every other timing is spoilt.
                // SAFETY: the word is one of the test's.
                unsafe { word_at(timing.address) }.fetch_add(cost[index] * (1 + step % 2 * 50), Relaxed);
            }
        }
        uses
    }

    #[test]
    fn the_quickest_method_is_found_again_in_each_cycle_and_a_near_tie_changes_nothing() {
        let mut timings = [0u64; TIMINGS_BYTES / 8];
        let trials = Trials::new(Some(timings.as_mut_ptr() as usize), true);
        let mut chosen = METHODS[0];
        assert_eq!(uses(&trials, &mut chosen, 1..2048, [900, 800, 700, 650, 600, 500]), [16, 8, 8, 8, 8, 1999]);
        assert_eq!(uses(&trials, &mut chosen, 2048..4096, [900, 800, 100, 650, 600, 500]), [4, 4, 2019, 4, 4, 13]);
        assert_eq!(uses(&trials, &mut chosen, 4096..6144, [99, 800, 100, 650, 600, 500]), [4, 4, 2028, 4, 4, 4]);
    }

    #[test]
    fn a_direction_that_is_not_tuned_keeps_its_method() {
        let mut chosen = METHODS[5];
        assert_eq!(uses(&Trials::new(None, true), &mut chosen, 1..5000, [0; 6]), [0, 0, 0, 0, 0, 4999]);
    }
}
