//! Recognizes a container that grows, such as a `std::vector` on a symmetric allocator: it allocates a larger buffer, and then frees
//! the old one.
//!
//! Containers that share an allocator all allocate from one source line, so the allocation doesn't show that the PEs are growing
//! different containers. The free does, as they then free different blocks. The next sync round compares those.

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::record::Record;

/// The newest symmetric buffer.
struct NewestBuffer {
    id: usize,
    /// The `place_id` of its label, which identifies the call or construct that allocated it.
    place_id: u64,
    bytes: usize,
    /// The serial number of the first buffer since the last free or sync round. Only an older buffer can have been replaced.
    first_serial: u64,
}

pub struct GrowthDetector {
    /// `None` from a free or a sync round until the next allocation.
    newest: Option<NewestBuffer>,
    /// The places in the program that have had a buffer freed with no larger one to replace it.
    non_growing_sites: FxHashSet<u64>,
    /// The last place added to `non_growing_sites`. The items of a construct share a place, so this spares most lookups.
    last_non_growing_site: Option<u64>,
}

impl GrowthDetector {
    pub const fn new() -> Self {
        Self { newest: None, non_growing_sites: FxHashSet::with_hasher(FxBuildHasher), last_non_growing_site: None }
    }

    /// Notes a new symmetric buffer, whose record has this `id`.
    #[inline(always)]
    pub fn note_allocation(&mut self, id: usize, record: &Record, serial: u64) {
        let first_serial = self.newest.as_ref().map_or(serial, |newest| newest.first_serial);
        self.newest = Some(NewestBuffer { id, place_id: record.label.place_id, bytes: record.bytes, first_serial });
    }

    pub fn note_sync_round(&mut self) {
        self.newest = None;
    }

    /// Notes the free of a symmetric buffer. Returns the id of the buffer that has just replaced it, if one has.
    ///
    /// A replacement is a larger buffer from the same place in the program. Either it is exactly twice as large, or every earlier
    /// free from that place has followed a larger buffer too.
    #[inline(always)]
    pub fn note_free(&mut self, freed: &Record) -> Option<usize> {
        let place_id = freed.label.place_id;
        let is_older = |newest: &NewestBuffer| freed.in_heap.is_some_and(|entry| entry.serial < newest.first_serial);
        match self.newest.take() {
            Some(newest) if newest.place_id == place_id && newest.bytes > freed.bytes && is_older(&newest) => {
                (newest.bytes == 2 * freed.bytes || !self.non_growing_sites.contains(&place_id)).then_some(newest.id)
            }
            _ => {
                if self.last_non_growing_site.replace(place_id) != Some(place_id) {
                    self.non_growing_sites.insert(place_id);
                }
                None
            }
        }
    }
}
