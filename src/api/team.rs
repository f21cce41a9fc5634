//! Teams: sets of PEs with exchanges and collective calls of their own.

use std::sync::Arc;

use super::runtime::Runtime;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::team;

/// A set of PEs, numbered from 0, with [exchanges](Self::exchange) and collective calls of its own. Only its members take part in those.
///
/// Threads may use different teams at once. Dropping a team never waits, and leaves its exchanges and the teams that were split from it
/// usable. Once its runtime or its MPI is finalized, its calls fail.
///
/// ```standalone_crate
/// # use symmap::{Op, Pe, Runtime};
/// # let runtime = Runtime::init()?;
/// # let (Pe(me), pes) = (runtime.my_pe(), runtime.n_pes());
/// // The even PEs make one team, and the odd ones another.
/// let half = runtime.world().split(me as i32 % 2, 0)?.expect("the color is not negative");
/// let mut lowest = [me as u64];
/// half.allreduce(&mut lowest, Op::Min)?;
/// assert_eq!(lowest, [me as u64 % 2]);
/// # assert!(half.n_pes() <= pes.div_ceil(2));
/// # Ok::<(), symmap::Error>(())
/// ```
pub struct Team(pub(super) Arc<team::Team>);

impl std::fmt::Debug for Team {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Team").field("my_pe", &self.my_pe()).field("n_pes", &self.n_pes()).finish_non_exhaustive()
    }
}

impl Runtime {
    /// The team of all PEs.
    pub fn world(&self) -> Team {
        Team(self.job.world.clone())
    }
}

impl Team {
    /// A team of the ranks of `communicator`. A PE's number is its rank. Collective on that communicator.
    ///
    /// It needs no [`Runtime`], and changes no map. Below `Threading::Multiple`, only this thread can reach other nodes.
    #[cfg(feature = "mpi")]
    pub fn from_comm(communicator: &impl mpi::traits::Communicator) -> Result<Self> {
        // SAFETY: the `mpi` crate's communicators are valid. Safe code can call MPI on this thread while another uses the team.
        unsafe { crate::lifecycle::team_from_comm(communicator.as_raw(), true) }.map(Self)
    }

    /// Makes a team of the PEs that pass the same `color`, in the order of `key`, and then of their number in this team. A PE
    /// whose color is negative gets none. Collective.
    pub fn split(&self, color: i32, key: i32) -> Result<Option<Self>> {
        Ok(team::split(&self.0, color, key)?.map(Self))
    }

    /// This PE's number in the team.
    pub fn my_pe(&self) -> Pe {
        self.0.members.my_pe
    }

    /// How many PEs the team has.
    pub fn n_pes(&self) -> usize {
        self.0.members.n_pes
    }
}
