//! Telling a container that grows from any other free.
//!
//! Containers that share an allocator all allocate from one line, so the PEs can't see that they grow different ones.
//! But they then free different blocks.

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::record::Record;

pub struct Growth {
    /// The place and the size of the latest symmetric buffer, until the next free or meeting.
    pub latest: Option<(u64, usize)>,
    /// The places whose buffers have been freed with no larger one to take over.
    plain_places: FxHashSet<u64>,
}

impl Growth {
    pub const fn new() -> Self {
        Self { latest: None, plain_places: FxHashSet::with_hasher(FxBuildHasher) }
    }

    /// Notes a free. Says whether a larger buffer from the same place has just replaced this one: by doubling, or at a
    /// place that has never freed in any other way.
    #[inline]
    pub fn is_replaced(&mut self, freed: &Record) -> bool {
        let place = freed.label.place_id;
        match self.latest.take() {
            Some((latest, bytes)) if latest == place && bytes > freed.bytes => {
                bytes == 2 * freed.bytes || !self.plain_places.contains(&place)
            }
            _ => {
                self.plain_places.insert(place);
                false
            }
        }
    }
}
