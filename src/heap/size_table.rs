//! The table in which each PE shows its own size of the symmetric buffers whose sizes differ between PEs.

use std::sync::atomic::Ordering::Release;

use super::symmetric::SizeSlot;
use crate::base::address::Offset;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::transport::Segment;

/// One word for each [`SizeSlot`], at the same place on every PE.
#[derive(Clone, Copy)]
pub struct SizeTable {
    pub window: &'static Segment,
    pub start: Offset,
}

impl SizeTable {
    pub const SLOT_BYTES: usize = size_of::<u64>();

    fn offset_of(self, slot: SizeSlot) -> Offset {
        self.start + slot as usize * Self::SLOT_BYTES
    }

    pub(super) fn publish(self, slot: SizeSlot, bytes: u64) {
        self.window.word(self.offset_of(slot)).store(bytes, Release);
    }

    /// The size that `pe` has published in `slot`. Over a network, this is a round trip.
    pub fn size_on(self, slot: SizeSlot, pe: Pe) -> Result<usize> {
        Ok(self.window.fetch_word(pe, self.offset_of(slot))? as usize)
    }
}
