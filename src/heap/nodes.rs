//! Which PEs share a node.

use crate::base::ids::Pe;

/// Each PE's node, as a digest of its host name.
pub struct Nodes(pub Vec<u64>);

impl Nodes {
    pub fn of(&self, pe: Pe) -> u64 {
        self.0[pe.0]
    }

    /// The PEs on the node of `pe`, itself included.
    pub fn neighbours(&self, pe: Pe) -> impl Iterator<Item = Pe> {
        (0..self.0.len()).map(Pe).filter(move |&other| self.of(other) == self.of(pe))
    }

    pub fn are_one(&self) -> bool {
        self.0.iter().all(|&node| node == self.0[0])
    }

    #[cfg(feature = "cuda")]
    pub fn are_evenly_filled(&self) -> bool {
        let mut sorted = self.0.clone();
        sorted.sort_unstable();
        let expected = self.neighbours(Pe(0)).count();
        sorted.chunk_by(|a, b| a == b).all(|node| node.len() == expected)
    }
}
