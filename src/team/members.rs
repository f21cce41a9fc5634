//! Who belongs to a team, and which of the members share a node.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::team_name::TeamName;
use crate::transport::point_to_point::COLLECTIVE_TAG;

#[derive(Clone, Copy)]
pub struct Member {
    /// A number that is equal for the members of one node.
    pub node: u64,
    /// Its rank in the team's [context](super::TeamContext).
    pub rank: u32,
    /// Its number in the name of a team.
    pub shown_as: u32,
    /// The message tag under which it receives in this team's collective calls.
    pub tag: u16,
}

#[derive(Clone)]
pub struct Members {
    pub my_pe: Pe,
    pub n_pes: usize,
    /// The world team has none.
    pub name: Option<TeamName>,
    table: Arc<[Member]>,
}

impl Members {
    pub(super) fn from_table(my_pe: Pe, table: Arc<[Member]>, name: Option<TeamName>) -> Self {
        Self { my_pe, n_pes: table.len(), name, table }
    }

    /// The members of a context's first team. `nodes` has an entry for each, which is equal for those that share a node.
    pub fn new(my_pe: Pe, nodes: impl IntoIterator<Item = u64>) -> Self {
        let member = |(rank, node)| Member { node, rank, shown_as: rank, tag: COLLECTIVE_TAG };
        Self::from_table(my_pe, (0..).zip(nodes).map(member).collect(), None)
    }

    #[inline(always)]
    pub(super) fn get(&self, pe: Pe) -> Member {
        self.table[pe.0]
    }

    /// The rank of `pe` in the team's context, by which the library knows it.
    #[inline(always)]
    pub fn rank_of(&self, pe: Pe) -> Pe {
        Pe(self.get(pe).rank as usize)
    }

    /// The number by which messages show `pe`: its own in the job, or its rank in `MPI_COMM_WORLD`.
    pub fn shown_as(&self, pe: Pe) -> u32 {
        self.get(pe).shown_as
    }

    /// Checks a PE number that the program has passed.
    #[inline(always)]
    pub fn check_pe(&self, pe: i64) -> Result<Pe> {
        if (pe as usize) < self.n_pes {
            Ok(Pe(pe as usize))
        } else {
            let whole = if self.name.is_some() { "team" } else { "job" };
            Err(Error::NoSuchPe { pe, n_pes: self.n_pes, whole, hint: "" })
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Pe> + use<> {
        (0..self.n_pes).map(Pe)
    }

    /// The members on this PE's node, this PE included.
    pub fn on_this_node(&self) -> impl Iterator<Item = Pe> {
        self.all().filter(|&pe| self.get(pe).node == self.get(self.my_pe).node)
    }

    /// This PE's position among the members on its node.
    pub fn node_pe(&self) -> usize {
        self.on_this_node().take_while(|&pe| pe < self.my_pe).count()
    }

    /// How many members each node has.
    #[allow(dead_code, reason = "only the transports for GPUs ask")]
    pub fn node_sizes(&self) -> Vec<usize> {
        let mut sorted: Vec<_> = self.table.iter().map(|member| member.node).collect();
        sorted.sort_unstable();
        sorted.chunk_by(|a, b| a == b).map(<[u64]>::len).collect()
    }
}
