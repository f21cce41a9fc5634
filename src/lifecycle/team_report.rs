//! The statistics and the trace of the teams on communicators, which have no finalize of their own.

use std::sync::{Arc, OnceLock};

use super::reporting_teams::ReportingTeams;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::report;
use crate::team::statistics::Summary;
use crate::team::{Instruments, Team};

pub struct TeamReport {
    teams: ReportingTeams,
    /// The instruments, and this process's rank in `MPI_COMM_WORLD`.
    own: OnceLock<(Instruments, Pe)>,
}

impl TeamReport {
    pub const fn new() -> Self {
        Self { teams: ReportingTeams::new(), own: OnceLock::new() }
    }

    pub fn begin(&self, instruments: Instruments, world_rank: Pe) {
        self.own.get_or_init(|| (instruments, world_rank));
    }

    /// Takes note of a new team, if any member has an instrument on. Collective.
    pub fn add(&self, team: &Arc<Team>) {
        if team.coordinator().any(team.instruments.are_on) {
            team.instruments.trace.align_clock(|time| team.coordinator().max_of(time));
            self.teams.add(team);
        }
    }

    /// Prints the statistics, as MPI ends. Collective on the teams that the ranks have made.
    pub fn finish(&self) -> Result<()> {
        let Some(&(instruments, rank)) = self.own.get() else { return Ok(()) };
        let mut summary = instruments.statistics.map_or_else(Summary::default, |it| Summary::take(it, rank.0 as u32));
        self.teams.gather(&mut summary)?;
        if !summary.is_empty() {
            report::say_without_pe(format_args!(
                "statistics of the teams on communicators, whose PEs are world ranks\n{summary}"
            ));
        }
        Ok(())
    }

    /// Adds this rank's events to the trace's file. That waits for the exit, since until `MPI_Finalize` has returned, another rank
    /// may yet make its first team, and empty the file.
    pub fn write_trace(&self) {
        if let Some(&(instruments, rank)) = self.own.get() {
            instruments.trace.save(rank);
        }
    }
}
