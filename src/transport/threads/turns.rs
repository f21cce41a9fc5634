//! The scheduler, which lets one PE run at a time.

use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::base::ids::Pe;

/// A quick PE gets so many turns for each of a slow one's.
const QUICK: usize = 8;

/// The PEs get new speeds about once in so many turns.
const TURNS_PER_CHANGE: u32 = 64;

struct State {
    rng: Rng,
    /// Each PE's share of the turns, which is 0 once it has left.
    speeds: Vec<usize>,
    /// Whose turn it is. With `None`, all may run.
    running: Option<Pe>,
}

pub struct Turns {
    state: Mutex<State>,
    /// One for each PE.
    wakeups: Vec<Condvar>,
}

impl State {
    fn draw_next(&mut self) -> Option<Pe> {
        if self.rng.u32(..TURNS_PER_CHANGE) == 0 {
            for speed in self.speeds.iter_mut().filter(|speed| **speed > 0) {
                *speed = if self.rng.bool() { QUICK } else { 1 };
            }
        }
        let total: usize = self.speeds.iter().sum();
        let mut lot = self.rng.usize(..total.max(1));
        for (pe, &speed) in self.speeds.iter().enumerate() {
            if lot < speed {
                return Some(Pe(pe));
            }
            lot -= speed;
        }
        None
    }
}

impl Turns {
    pub fn new(n_pes: usize, rng: Rng) -> Self {
        let mut state = State { rng, speeds: vec![1; n_pes], running: None };
        state.running = state.draw_next();
        Self { state: Mutex::new(state), wakeups: (0..n_pes).map(|_| Condvar::new()).collect() }
    }

    /// Waits for the first turn of `pe`.
    pub fn join(&self, pe: Pe) {
        self.wait(pe, &mut self.state.lock());
    }

    /// Ends the turn of `pe`, and waits for its next.
    pub fn pass(&self, pe: Pe) {
        let mut state = self.state.lock();
        self.hand_over(&mut state);
        self.wait(pe, &mut state);
    }

    /// Ends the last turn of `pe`.
    pub fn leave(&self, pe: Pe) {
        let mut state = self.state.lock();
        state.speeds[pe.0] = 0;
        self.hand_over(&mut state);
    }

    /// From now on, lets all PEs run at once.
    pub fn release_all(&self) {
        self.state.lock().running = None;
        for wakeup in &self.wakeups {
            wakeup.notify_one();
        }
    }

    fn hand_over(&self, state: &mut State) {
        if state.running.is_none() {
            return;
        }
        state.running = state.draw_next();
        if let Some(next) = state.running {
            self.wakeups[next.0].notify_one();
        }
    }

    fn wait(&self, pe: Pe, state: &mut MutexGuard<State>) {
        while state.running.is_some_and(|running| running != pe) {
            self.wakeups[pe.0].wait(state);
        }
    }
}
