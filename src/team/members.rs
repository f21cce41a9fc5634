//! Who belongs to a team, and which of the members share a node.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;

#[derive(Clone)]
pub struct Members {
    pub my_pe: Pe,
    pub n_pes: usize,
    /// A number for each member's node.
    nodes: Arc<[u64]>,
}

impl Members {
    /// `nodes` has an entry for each member, which is equal for those that share a node.
    pub fn new(my_pe: Pe, nodes: Vec<u64>) -> Self {
        Self { my_pe, n_pes: nodes.len(), nodes: nodes.into() }
    }

    /// Checks a PE number that the program has passed.
    #[inline(always)]
    pub fn check_pe(&self, pe: i64) -> Result<Pe> {
        if (pe as usize) < self.n_pes {
            Ok(Pe(pe as usize))
        } else {
            Err(Error::NoSuchPe { pe, n_pes: self.n_pes, hint: "" })
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Pe> + use<> {
        (0..self.n_pes).map(Pe)
    }

    /// The members on this PE's node, this PE included.
    pub fn on_this_node(&self) -> impl Iterator<Item = Pe> {
        self.all().filter(|pe| self.nodes[pe.0] == self.nodes[self.my_pe.0])
    }

    /// This PE's position among the members on its node.
    pub fn node_pe(&self) -> usize {
        self.on_this_node().take_while(|&pe| pe < self.my_pe).count()
    }

    /// How many members each node has.
    #[allow(dead_code, reason = "only the transports for GPUs ask")]
    pub fn node_sizes(&self) -> Vec<usize> {
        let mut sorted = self.nodes.to_vec();
        sorted.sort_unstable();
        sorted.chunk_by(|a, b| a == b).map(<[u64]>::len).collect()
    }
}
