//! The description of the machine that a job of threads pretends to run on.

use crate::base::ids::Pe;

/// The kind of communication library that the transport stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibraryKind {
    /// It always has point-to-point messages.
    Mpi,
    /// It has none.
    OpenShmem,
    /// It has them once they are known to be needed.
    OpenShmemOnMpi,
}

/// How the threads share the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// One PE runs at a time, in an order that the seed decides.
    InTurns,
    /// All run at once, and the transport orders nothing between them. This is for the protocols in shared memory, and so
    /// for one node only.
    Parallel,
}

#[derive(Clone, Debug)]
pub struct Cluster {
    /// The node of each PE.
    pub nodes: Vec<u64>,
    pub library: LibraryKind,
    pub pace: Pace,
    pub seed: u64,
}

impl Cluster {
    pub fn n_pes(&self) -> usize {
        self.nodes.len()
    }

    pub fn share_a_node(&self, one: Pe, another: Pe) -> bool {
        self.nodes[one.0] == self.nodes[another.0]
    }

    pub fn is_one_node(&self) -> bool {
        self.nodes.iter().all(|&node| node == self.nodes[0])
    }
}
