//! The numbers of the slots in which each PE keeps its own size of a block whose sizes differ.

use std::collections::BTreeSet;

pub type SizeSlot = u32;
pub const NO_SLOT: SizeSlot = SizeSlot::MAX;

/// Always gives the lowest free slot. So taking one and giving it back changes nothing that other PEs rely on.
pub struct SizeSlots {
    returned: BTreeSet<SizeSlot>,
    /// This one and all above it are free.
    next: SizeSlot,
    limit: SizeSlot,
}

impl SizeSlots {
    pub fn new(limit: SizeSlot) -> Self {
        Self { returned: BTreeSet::new(), next: 0, limit }
    }

    /// Gives [`NO_SLOT`] when none is left.
    pub fn take(&mut self) -> SizeSlot {
        self.returned.pop_first().unwrap_or_else(|| {
            if self.next == self.limit {
                return NO_SLOT;
            }
            self.next += 1;
            self.next - 1
        })
    }

    #[inline]
    pub fn give_back(&mut self, slot: SizeSlot) {
        match slot {
            NO_SLOT => {}
            _ if slot + 1 == self.next => self.next = slot,
            _ => _ = self.returned.insert(slot),
        }
    }
}
