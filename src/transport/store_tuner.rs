//! The choice between ordinary stores and streaming stores, for data that another core will read.
//!
//! An ordinary store first takes its cache line from the core that last read it. A streaming store goes straight to memory.
//! Between cores that share a cache, ordinary stores are about twice as quick. Between dies they can be four to ten times as
//! slow. A virtual machine hides which case applies, and may change it at any time. So both kinds are timed now and then.
//!
//! A [`StoreTuner`] decides from those timings. They come from two sources:
//!
//! - A thread times some of its own large puts (`streaming.rs`). That shows only the writer's cost.
//! - Two neighbours in an exchange write samples and read each other's (`exchange/store_samples.rs`). That shows both costs.

/// Whether this CPU has streaming stores. Without them, a copy that is told to stream uses ordinary ones.
pub const CAN_STREAM: bool = cfg!(target_arch = "x86_64");

/// From this size on, data doesn't stay in a core's share of the cache, so it is always streamed.
pub const ALWAYS_STREAMED_BYTES: usize = 4 << 20;

/// The smallest put that asks the tuner. `copy.rs` gives smaller ones ordinary stores.
#[cfg(target_arch = "x86_64")]
pub const LEAST_PUT_BYTES: usize = 16 << 10;

/// The same for a chunk of a collective call. Its reader is already polling, and so holds the cache lines, which makes ordinary
/// stores dear from a smaller size on.
#[cfg(target_arch = "x86_64")]
pub const LEAST_AWAITED_BYTES: usize = 4 << 10;

/// The same for what an exchange sends to one neighbour in a step. For less, ordinary stores are never much slower.
pub const LEAST_LINK_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    Ordinary,
    Streaming,
}

/// The least time that each kind of store has taken in one measurement.
#[derive(Clone, Copy)]
struct Timings {
    ordinary: f32,
    streaming: f32,
}

impl Timings {
    const NONE: Self = Self { ordinary: f32::INFINITY, streaming: f32::INFINITY };
    /// A made-up measurement, beside which streaming can't win.
    const ORDINARY_WINS: Self = Self { ordinary: 0.0, ..Self::NONE };
}

/// Chooses the kind of store. A measurement is some calls of [`record`](Self::record), and then one of [`decide`](Self::decide).
#[derive(Clone, Copy)]
pub struct StoreTuner {
    /// Smaller copies use ordinary stores, whatever the timings say.
    least_bytes: usize,
    /// Streaming wins only if ordinary stores take more than this many times as long.
    handicap: f32,
    /// The measurement that is under way.
    current: Timings,
    /// Whether a decision rests on the last two measurements, or only on the last.
    uses_two_measurements: bool,
    /// The measurement before the current one, if it counts.
    previous: Timings,
    prefers_streaming: bool,
}

impl StoreTuner {
    /// A tuner for puts and for the chunks of collective calls. Its handicap stands for the reader's trip to memory, which those times don't show.
    #[cfg(target_arch = "x86_64")]
    pub const FOR_PUTS: Self = Self {
        least_bytes: LEAST_AWAITED_BYTES,
        handicap: 3.0,
        current: Timings::NONE,
        uses_two_measurements: false,
        previous: Timings::NONE,
        prefers_streaming: false,
    };

    /// A tuner for a link's samples. A measurement has one sample of each kind, which an interrupt can spoil. So a decision
    /// rests on two measurements, and the first one alone can't choose streaming.
    pub const FOR_LINKS: Self = Self {
        least_bytes: LEAST_LINK_BYTES,
        handicap: 1.0,
        current: Timings::NONE,
        uses_two_measurements: true,
        previous: Timings::ORDINARY_WINS,
        prefers_streaming: false,
    };

    /// The stores to use for a copy of `bytes`.
    #[inline]
    pub fn stores_for(&self, bytes: usize) -> Stores {
        let streams = bytes >= ALWAYS_STREAMED_BYTES || (self.prefers_streaming && bytes >= self.least_bytes);
        if streams { Stores::Streaming } else { Stores::Ordinary }
    }

    /// Adds a timing to the current measurement. Any unit will do, if all timings have the same.
    pub fn record(&mut self, stores: Stores, time: f32) {
        let least = match stores {
            Stores::Ordinary => &mut self.current.ordinary,
            Stores::Streaming => &mut self.current.streaming,
        };
        *least = least.min(time);
    }

    /// Ends the current measurement, and chooses the stores that are used until the end of the next.
    pub fn decide(&mut self) {
        let latest = std::mem::replace(&mut self.current, Timings::NONE);
        let ordinary = latest.ordinary.min(self.previous.ordinary);
        let streaming = latest.streaming.min(self.previous.streaming);
        if self.uses_two_measurements {
            self.previous = latest;
        }
        self.prefers_streaming = ordinary > self.handicap * streaming;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_streams_only_after_two_slow_samples_of_ordinary_stores() {
        let mut tuner = StoreTuner::FOR_LINKS;
        let streams = [2.0, 2.0, 0.5, 9.0, 0.5, 2.0, 2.0].map(|ordinary| {
            tuner.record(Stores::Ordinary, ordinary);
            tuner.record(Stores::Streaming, 1.0);
            tuner.decide();
            assert_eq!(tuner.stores_for(LEAST_LINK_BYTES - 1), Stores::Ordinary);
            assert_eq!(tuner.stores_for(ALWAYS_STREAMED_BYTES), Stores::Streaming);
            tuner.stores_for(LEAST_LINK_BYTES) == Stores::Streaming
        });
        assert_eq!(streams, [false, true, false, false, false, false, true]);
    }
}
