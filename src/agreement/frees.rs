//! The blocks that this PE has freed, until it learns that all have.

use std::collections::BTreeMap;

use super::call::HeapBlock;
use super::group::{Group, Mesh, Spread};
use crate::base::error::Result;

/// By offset.
#[derive(Default)]
pub struct Pending(BTreeMap<u64, HeapBlock>);

impl Pending {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds `freed`, and puts in its place the blocks that every PE has now freed. Collective. `totals` tells how many
    /// blocks the PEs will have pending, and `news` how many each adds.
    ///
    /// Such a block is in the shortest pending list, and is also among some PE's new frees. Whichever of those two is
    /// less is sent round, and each PE strikes out the blocks that it still uses. So the cost follows the new frees,
    /// and neither the blocks that are live nor those that are half freed.
    pub fn settle<M: Mesh>(
        &mut self,
        group: &mut Group<M>,
        freed: &mut Vec<HeapBlock>,
        totals: Spread,
        news: Spread,
    ) -> Result<()> {
        self.0.extend(freed.iter().map(|&block| (block.offset, block)));
        let (fewest, row) = (totals.low.0 as usize, news.high.0 as usize);
        let candidates = if fewest == 0 {
            Vec::new()
        } else if fewest < row * group.n_pes() {
            group.broadcast(totals.low.1, || self.0.keys().copied().collect())?
        } else {
            // A row for each PE. Inverted, an unused place reads as an offset that no block has.
            let mut table = vec![0; row * group.n_pes()];
            table[row * group.my_pe().0..].iter_mut().zip(&*freed).for_each(|(word, block)| *word = !block.offset);
            group.max(&mut table)?;
            table.into_iter().map(|word| !word).collect()
        };
        let bit = |(index, offset): (usize, &u64)| u64::from(self.0.contains_key(offset)) << index;
        let mut bits: Vec<u64> = candidates.chunks(64).map(|chunk| chunk.iter().enumerate().map(bit).sum()).collect();
        group.and(&mut bits)?;
        let survivors = candidates.iter().enumerate().filter(|(index, _)| bits[index / 64] >> (index % 64) & 1 == 1);
        freed.clear();
        freed.extend(survivors.filter_map(|(_, offset)| self.0.remove(offset)));
        Ok(())
    }
}
