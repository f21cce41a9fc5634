//! The teams over which ranks with no job merge their statistics, in `MPI_Finalize`.
//!
//! They can't use `MPI_COMM_WORLD`, some of whose ranks may know nothing of symmap. So while the statistics are on, a rank keeps
//! the teams that it makes on communicators, even after the program has freed them. It keeps none that lies within another. All
//! members of a team come to the same decision about it, in whichever order their threads make teams.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::sys::locks::Mutex;
use crate::team::statistics::Summary;
use crate::team::{Collective, CollectiveGuard, Payload, Signature, Team};

/// The most teams that a rank keeps, since each holds a communicator. Beyond that, more ranks may print a table each.
const MOST_KEPT: usize = 64;

struct Kept {
    team: Arc<Team>,
    world_ranks: BTreeSet<u32>,
    /// A random number that is the same on every member.
    id: u64,
}

impl Kept {
    fn makes_needless(&self, other: &Self) -> bool {
        self.world_ranks.is_superset(&other.world_ranks)
            && (self.world_ranks != other.world_ranks || self.id < other.id)
    }
}

pub struct ReportingTeams(Mutex<Vec<Kept>>);

impl ReportingTeams {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Considers a new team, if any member has the statistics on. Collective.
    pub fn add(&self, team: &Arc<Team>) {
        let own_id = if team.instruments.statistics.is_some() { RandomState::new().hash_one(0) | 1 } else { 0 };
        let id = team.coordinator().max_of(own_id);
        let is_full = self.0.lock().len() >= MOST_KEPT;
        if team.coordinator().any(is_full) || id == 0 {
            return;
        }
        let world_ranks = team.members.all().map(|pe| team.members.shown_as(pe)).collect();
        let new = Kept { team: team.clone(), world_ranks, id };
        let mut kept = self.0.lock();
        let needless: Vec<_> = kept.extract_if(.., |old| new.makes_needless(old)).collect();
        if !kept.iter().any(|old| old.makes_needless(&new)) {
            kept.push(new);
        }
        // Dropping a team calls MPI, which may call back.
        drop(kept);
        drop(needless);
    }

    /// Passes `summary` to the first member of each team in turn. Whichever ranks end up with rows are to print them. Collective.
    pub fn gather(&self, summary: &mut Summary) -> Result<()> {
        let mut kept = std::mem::take(&mut *self.0.lock());
        // Every rank has the same order, so none waits for one that is in another team. In this order, the rows of a grid's
        // row and column teams all end up on one rank.
        kept.sort_by_key(|it| (Reverse(it.team.members.shown_as(Pe(0))), it.id));
        kept.iter().try_for_each(|Kept { team, .. }| {
            CollectiveGuard::run(team, Collective::MpiFinalize, 0, |guard| {
                // As for MPI's own wait there, a rank may take any time to come.
                guard.coordinator.channel.activity = None;
                guard.begin(Signature::NONE, Payload::none())?;
                summary.gather(&guard.coordinator.channel);
                Ok(())
            })
        })
    }
}
