//! Telling a container that grows from any other free.
//!
//! Containers that entry an allocator all allocate from one line, so the PEs can't see that they grow different ones.
//! But they then free different blocks.

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::record::Record;

/// The latest symmetric buffer: its record's number, the place of its allocation, and its size.
pub struct Latest {
    pub id: usize,
    pub place: u64,
    pub bytes: usize,
    /// The serial of the first buffer that was allocated together with it.
    pub first_serial: u64,
}

pub struct Growth {
    /// It is kept until the next free or meeting.
    pub latest: Option<Latest>,
    /// The places whose buffers have been freed with no larger one to take over.
    plain_places: FxHashSet<u64>,
    /// The one of those that has freed last. The items of a construct entry a place, so this spares most look-ups.
    last_plain_place: Option<u64>,
}

impl Growth {
    pub const fn new() -> Self {
        Self { latest: None, plain_places: FxHashSet::with_hasher(FxBuildHasher), last_plain_place: None }
    }

    /// Notes a free. Gives the number of the larger buffer from the same place that has just replaced this one, if any has: by
    /// doubling, or at a place that has never freed in any other way.
    #[inline(always)]
    pub fn successor_of(&mut self, freed: &Record) -> Option<usize> {
        let place = freed.label.place_id;
        let is_older = |latest: &Latest| freed.in_heap.is_some_and(|entry| entry.serial < latest.first_serial);
        match self.latest.take() {
            Some(latest) if latest.place == place && latest.bytes > freed.bytes && is_older(&latest) => {
                (latest.bytes == 2 * freed.bytes || !self.plain_places.contains(&place)).then_some(latest.id)
            }
            _ => {
                if self.last_plain_place.replace(place) != Some(place) {
                    self.plain_places.insert(place);
                }
                None
            }
        }
    }
}
