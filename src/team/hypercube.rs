//! The partners of recursive doubling, for any number of PEs.

use crate::base::ids::Pe;

/// One PE's place in the pattern.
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

    /// All the PEs that this one communicates with.
    pub fn partners(self) -> impl Iterator<Item = Pe> {
        let along = move |dimension: usize| Some(self.pe_at(self.corner()? ^ 1 << dimension));
        self.paired_pe().into_iter().chain((0..self.dimensions).filter_map(along))
    }

    /// Whether the PE at `corner` stands in for an extra rank.
    #[inline]
    pub fn has_extra_rank(self, corner: usize) -> bool {
        corner < self.extra_ranks
    }
}
