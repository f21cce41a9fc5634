//! The groups of a team: runs of consecutive members that share memory. A group's first member is its *leader*.
//!
//! Within a group, members read each other's messages where they lie. Only leaders send messages to other groups.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::hypercube::{Hypercube, ReductionTree};
use crate::base::ids::Pe;

/// Each member reads a cache line of every other in its group. So a larger node has several groups, whose cost grows only with the
/// logarithm of their number.
pub const LARGEST_GROUP: usize = 32;

struct Table {
    /// The leader of each group, and last the number of members.
    bounds: Box<[u32]>,
    most_subtrees: OnceLock<usize>,
}

/// It is the same on every member.
#[derive(Clone)]
pub struct Groups(Arc<Table>);

impl Groups {
    /// `lowest_sharers` has each member's [`lowest_sharer`](Self::lowest_sharer).
    pub fn new(lowest_sharers: impl IntoIterator<Item = u64>) -> Self {
        let mut bounds: Vec<u32> = Vec::new();
        let mut pe = 0;
        for lowest_sharer in lowest_sharers {
            let can_join = |&leader: &u32| lowest_sharer <= leader.into() && ((pe - leader) as usize) < LARGEST_GROUP;
            if !bounds.last().is_some_and(can_join) {
                bounds.push(pe);
            }
            pe += 1;
        }
        bounds.push(pe);
        Self(Arc::new(Table { bounds: bounds.into(), most_subtrees: OnceLock::new() }))
    }

    /// A group for each member.
    pub fn singles(n_pes: usize) -> Self {
        Self::new(0..n_pes as u64)
    }

    /// The lowest member from which on all up to `me` share memory with `me`.
    pub fn lowest_sharer(me: Pe, is_direct: impl Fn(Pe) -> bool) -> u64 {
        (0..me.0).rev().take_while(|&pe| is_direct(Pe(pe))).last().unwrap_or(me.0) as u64
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.0.bounds.len() - 1
    }

    /// The index of the group that `pe` is in.
    pub fn index_of(&self, pe: Pe) -> usize {
        self.0.bounds.partition_point(|&leader| leader as usize <= pe.0) - 1
    }

    /// The members of the groups that have these `indices`.
    #[inline]
    pub fn members_of(&self, indices: Range<usize>) -> Range<usize> {
        self.0.bounds[indices.start] as usize..self.0.bounds[indices.end] as usize
    }

    /// How many [subtrees](ReductionTree::cover) it may take to cover the members whose data one leader sends. A reduction's
    /// message has a vector for each. It is 1 where the groups have one size, and that and their number are powers of two.
    pub fn most_subtrees(&self) -> usize {
        *self.0.most_subtrees.get_or_init(|| {
            let tree = ReductionTree::new(self.members_of(0..self.count()).end);
            let leaders = Hypercube::new(Pe(0), self.count());
            let faces = (0..leaders.dimensions).flat_map(|dimension| {
                let corners = (0..1 << leaders.dimensions).step_by(1 << dimension);
                corners.map(move |corner| leaders.face(corner, dimension))
            });
            let sent = (0..self.count()).map(|group| group..group + 1).chain(faces);
            sent.map(|groups| tree.cover(self.members_of(groups)).count()).max().unwrap_or(1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_ends_at_another_node_or_at_the_largest_size() {
        let nodes: Vec<_> = [0, 0, 1, 0].into_iter().chain([2; LARGEST_GROUP + 1]).collect();
        let lowest = (0..nodes.len()).map(|me| Groups::lowest_sharer(Pe(me), |pe| nodes[pe.0] == nodes[me]));
        assert_eq!(*Groups::new(lowest).0.bounds, [0, 2, 3, 4, 36, 37]);
    }
}
