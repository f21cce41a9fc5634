//! What the launcher says of this process, before any library has started.
//!
//! The command compiles this file too, so it depends on nothing.

use std::time::Duration;

/// How long a failed process waits to be ended by the first one of its job, which has likely failed alike.
pub const SPOKESMAN_GRACE: Duration = Duration::from_secs(5);

/// Innermost first: `mpirun` inside a Slurm job leaves Slurm's variables set too.
const RANKS: [&str; 5] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"];
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", SLURM_SIZE];

/// `srun` sets it, also for tasks that are meant to be jobs of their own.
pub const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

fn first_of(names: &[&'static str]) -> Option<(&'static str, u64)> {
    names.iter().find_map(|&name| Some((name, std::env::var(name).ok()?.parse().ok()?)))
}

pub fn rank() -> Option<u64> {
    first_of(&RANKS).map(|(_, rank)| rank)
}

/// How many processes it has started, with the variable that says so.
pub fn size() -> Option<(&'static str, u64)> {
    first_of(&SIZES)
}

/// What is wrong where it has started several `processes`, and the library finds only one.
pub fn mismatch(processes: u64) -> String {
    format!(
        "it started {processes} processes, but each is a job of one PE. Use the launcher of the library that symmap is \
         built on."
    )
}

/// Whether this process prints what every process of the job would.
pub fn is_spokesman() -> bool {
    rank().unwrap_or(0) == 0
}
