//! Who meets whom in a collective step: recursive doubling, for any number of PEs.

use crate::base::ids::Pe;

/// One PE's place. As many PEs as the largest power of two allows are corners of a cube, and in each round two corners
/// meet along one dimension. Each of the other PEs leaves its part to its twin, which is the PE before it.
#[derive(Clone, Copy)]
pub struct Cube {
    me: usize,
    twins: usize,
    pub dimensions: usize,
}

impl Cube {
    #[inline]
    pub fn new(Pe(me): Pe, n_pes: usize) -> Self {
        let dimensions = n_pes.ilog2() as usize;
        Self { me, twins: n_pes - (1 << dimensions), dimensions }
    }

    #[inline]
    pub fn twin(self) -> Option<Pe> {
        (self.me < 2 * self.twins).then_some(Pe(self.me ^ 1))
    }

    #[inline]
    pub fn corner(self) -> Option<usize> {
        if self.twin().is_some() {
            self.me.is_multiple_of(2).then_some(self.me / 2)
        } else {
            Some(self.me - self.twins)
        }
    }

    /// The PE at `corner`. The two have the same order.
    #[inline]
    pub fn pe_at(self, corner: usize) -> Pe {
        Pe(corner + corner.min(self.twins))
    }

    /// All the PEs that this one meets.
    pub fn partners(self) -> impl Iterator<Item = Pe> {
        let along = move |dimension: usize| Some(self.pe_at(self.corner()? ^ 1 << dimension));
        self.twin().into_iter().chain((0..self.dimensions).filter_map(along))
    }

    #[inline]
    pub fn has_twin(self, corner: usize) -> bool {
        corner < self.twins
    }
}
