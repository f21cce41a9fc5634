//! The numbers of the slots in which each PE keeps its own size of a block whose sizes differ.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;

pub type Slot = u32;
pub const NO_SLOT: Slot = Slot::MAX;

/// Always gives the lowest free slot. So taking one and giving it back changes nothing that other PEs rely on.
pub struct Slots {
    returned: BTreeSet<Slot>,
    /// This one and all above it are free.
    next: Slot,
    limit: Slot,
}

impl Slots {
    pub fn new(limit: Slot) -> Self {
        Self { returned: BTreeSet::new(), next: 0, limit }
    }

    /// Gives [`NO_SLOT`] when none is left.
    pub fn take(&mut self) -> Slot {
        self.returned.pop_first().unwrap_or_else(|| {
            if self.next == self.limit {
                return NO_SLOT;
            }
            self.next += 1;
            self.next - 1
        })
    }

    #[inline]
    pub fn give_back(&mut self, slot: Slot) {
        match slot {
            NO_SLOT => {}
            _ if slot + 1 == self.next => self.next = slot,
            _ => _ = self.returned.insert(slot),
        }
    }
}
