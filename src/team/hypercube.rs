//! The partners of pairwise exchange and of recursive doubling, for any number of PEs, and the order in which the latter combines their data.

use std::ops::Range;

use crate::base::ids::Pe;

/// The order in which the one at `position` meets all `count`, itself included. In each round, all pairs' positions have the same sum.
pub fn pairwise_partners(position: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |sum| (sum + count - position) % count)
}

/// One PE's place in recursive doubling.
///
/// As many PEs as the largest power of two allows are the corners of a hypercube. In each round, two corners communicate along
/// one dimension. The other PEs are *extra ranks*: each is paired with the PE before it, hands its data to that PE at the start,
/// and gets the result from it at the end.
#[derive(Clone, Copy)]
pub struct Hypercube {
    me: usize,
    extra_ranks: usize,
    pub dimensions: usize,
}

impl Hypercube {
    #[inline]
    pub fn new(Pe(me): Pe, n_pes: usize) -> Self {
        let dimensions = n_pes.ilog2() as usize;
        Self { me, extra_ranks: n_pes - (1 << dimensions), dimensions }
    }

    /// For an extra rank, the PE that stands in for it. For that PE, the extra rank.
    #[inline]
    pub fn paired_pe(self) -> Option<Pe> {
        (self.me < 2 * self.extra_ranks).then_some(Pe(self.me ^ 1))
    }

    /// This PE's corner. An extra rank has none.
    #[inline]
    pub fn corner(self) -> Option<usize> {
        if self.paired_pe().is_some() {
            self.me.is_multiple_of(2).then_some(self.me / 2)
        } else {
            Some(self.me - self.extra_ranks)
        }
    }

    /// The PE at `corner`. A higher corner has a higher PE.
    #[inline]
    pub fn pe_at(self, corner: usize) -> Pe {
        Pe(corner + corner.min(self.extra_ranks))
    }

    /// The PEs whose data the PE at `corner` has after the rounds below `dimension`.
    #[inline]
    pub fn face(self, corner: usize, dimension: usize) -> Range<usize> {
        let first = corner >> dimension << dimension;
        self.pe_at(first).0..self.pe_at(first + (1 << dimension)).0
    }

    /// Whether the PE at `corner` stands in for an extra rank.
    #[inline]
    pub fn has_extra_rank(self, corner: usize) -> bool {
        corner < self.extra_ranks
    }
}

/// The order in which a reduction combines the PEs' numbers. It is that of recursive doubling over all PEs, and every algorithm keeps
/// to it. So a sum's bits depend only on the number of PEs.
///
/// It is a perfect binary tree with two leaves for each corner of the hypercube. A corner's PE has both, unless an extra rank has
/// the second. A subtree is given as the range of its leaves.
#[derive(Clone, Copy)]
pub struct ReductionTree {
    extra_ranks: usize,
}

impl ReductionTree {
    #[inline]
    pub fn new(n_pes: usize) -> Self {
        Self { extra_ranks: n_pes - (1 << n_pes.ilog2()) }
    }

    #[inline]
    fn first_leaf(self, pe: usize) -> usize {
        if pe < 2 * self.extra_ranks { pe } else { 2 * (pe - self.extra_ranks) }
    }

    /// The fewest subtrees that together have exactly the leaves of `pes`, in order.
    #[inline]
    pub fn cover(self, pes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let mut rest = self.first_leaf(pes.start)..self.first_leaf(pes.end);
        std::iter::from_fn(move || {
            let height = rest.len().checked_ilog2()?.min(rest.start.trailing_zeros());
            let subtree = rest.start..rest.start + (1 << height);
            rest.start = subtree.end;
            Some(subtree)
        })
    }

    /// Whether two subtrees that follow each other have the same parent.
    #[inline]
    pub fn are_siblings(lower: &Range<usize>, upper: &Range<usize>) -> bool {
        lower.len() == upper.len() && lower.start & lower.len() == 0
    }
}
