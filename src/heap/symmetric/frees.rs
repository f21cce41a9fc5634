//! The blocks that this PE has freed, until it learns that all PEs have.

use std::collections::BTreeMap;

use super::call::HeapBlock;
use crate::base::address::Offset;
use crate::team::{Coordinator, Spread};

#[derive(Default)]
pub struct PendingFrees {
    by_offset: BTreeMap<Offset, HeapBlock>,
}

/// How many blocks the PEs have freed.
pub struct FreeCounts {
    /// Since the last sync round.
    pub new: Spread,
    /// The new ones and the pending ones together.
    pub total: Spread,
}

impl PendingFrees {
    pub fn len(&self) -> usize {
        self.by_offset.len()
    }

    /// Adds this PE's new frees, which are in `blocks`. Leaves there instead the blocks that every PE has now freed. Collective.
    ///
    /// Such a block is in the shortest pending list of any PE, and is also among some PE's new frees. Whichever of those two is less
    /// data is sent to all, and each PE strikes out the blocks that it still uses. So the cost follows the new frees, and neither
    /// the blocks that are live nor those that only some PEs have freed.
    pub fn exchange(&mut self, coordinator: &mut Coordinator, blocks: &mut Vec<HeapBlock>, counts: FreeCounts) {
        self.by_offset.extend(blocks.iter().map(|&block| (block.offset, block)));
        let shortest = counts.total.low;
        let row_length = counts.new.high.value as usize;
        let candidates = if shortest.value == 0 {
            Vec::new()
        } else if (shortest.value as usize) < row_length * coordinator.n_pes() {
            coordinator.broadcast(shortest.pe, || self.by_offset.keys().map(|offset| offset.to_word()).collect())
        } else {
            // A row of new frees for each PE. The offsets are inverted, so an unused place reads as one that no block has.
            let mut table = vec![0; row_length * coordinator.n_pes()];
            for (word, block) in table[row_length * coordinator.my_pe().0..].iter_mut().zip(&*blocks) {
                *word = !block.offset.to_word();
            }
            coordinator.max(&mut table);
            table.into_iter().map(|word| !word).collect()
        };

        // One bit for each candidate, which is set if this PE has freed it.
        let bit =
            |(index, &word): (usize, &u64)| u64::from(self.by_offset.contains_key(&Offset::from_word(word))) << index;
        let mut bits: Vec<u64> = candidates.chunks(64).map(|chunk| chunk.iter().enumerate().map(bit).sum()).collect();
        coordinator.and(&mut bits);
        let freed_by_all = candidates.iter().enumerate().filter(|(index, _)| bits[index / 64] >> (index % 64) & 1 == 1);
        blocks.clear();
        blocks.extend(freed_by_all.filter_map(|(_, &word)| self.by_offset.remove(&Offset::from_word(word))));
    }
}
