//! The choice between ordinary stores and streaming stores, for data that another core will read.
//!
//! An ordinary store first takes its cache line from the core that last read it. A streaming store goes straight to memory.
//! Between cores that share a cache, ordinary stores are about twice as quick. Between dies they can be four to ten times as
//! slow. A virtual machine hides which case applies, and may change it at any time. So both kinds are timed now and then.
//!
//! A [`StoreTuner`] decides from the timings that a thread takes of its own large puts (`streaming.rs`). Those show only the
//! writer's cost. An exchange knows its reader, and times both sides (`exchange/method_tuner.rs`).

/// From this size on, data doesn't stay in a core's share of the cache, so it is streamed unless timings say otherwise.
pub const LEAST_UNCACHED_BYTES: usize = 4 << 20;

/// The smallest put that asks the tuner. `copy.rs` gives smaller ones ordinary stores.
#[cfg(target_arch = "x86_64")]
pub const LEAST_PUT_BYTES: usize = 16 << 10;

/// The same for a chunk of a collective call. Its reader is already polling, and so holds the cache lines, which makes ordinary
/// stores dear from a smaller size on.
#[cfg(target_arch = "x86_64")]
pub const LEAST_AWAITED_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    Ordinary,
    Streaming,
}

/// Chooses the kind of store. A measurement is some calls of [`record`](Self::record), and then one of [`decide`](Self::decide).
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub struct StoreTuner {
    /// The least time that each kind of store has taken in the measurement that is under way.
    least_times: [f32; 2],
    pub chosen: Stores,
}

#[cfg(target_arch = "x86_64")]
impl StoreTuner {
    pub const NEW: Self = Self { least_times: [f32::INFINITY; 2], chosen: Stores::Ordinary };

    /// Streaming wins only if ordinary stores take more than this many times as long. That stands for the reader's trip to
    /// memory, which the timings don't show.
    const HANDICAP: f32 = 3.0;

    /// Adds a timing to the current measurement. Any unit will do, if all timings have the same.
    pub fn record(&mut self, stores: Stores, time: f32) {
        let least = &mut self.least_times[stores as usize];
        *least = least.min(time);
    }

    /// Ends the current measurement, and chooses the stores that are used until the end of the next.
    pub fn decide(&mut self) {
        let [ordinary, streaming] = self.least_times;
        let chosen = if ordinary > Self::HANDICAP * streaming { Stores::Streaming } else { Stores::Ordinary };
        *self = Self { chosen, ..Self::NEW };
    }
}
