//! What the launcher says of this process, before any library has started.
//!
//! The command compiles this file too, so it depends on nothing.

use std::time::Duration;

/// How long a process that has failed waits before it speaks. The job's first process has likely failed in the same way,
/// and its report and exit then end this one, so that the error is printed once.
pub const FIRST_PROCESS_GRACE: Duration = Duration::from_secs(5);

/// The variables that hold the rank, innermost launcher first: `mpirun` inside a Slurm job leaves Slurm's variables set too.
const RANKS: [&str; 5] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"];
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", SLURM_SIZE];

/// The number of tasks under Slurm. `srun` sets it also for tasks that are meant to be jobs of their own.
pub const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// The first of these variables that holds a number, and that number.
fn first_of(names: &[&'static str]) -> Option<(&'static str, u64)> {
    names.iter().find_map(|&name| Some((name, std::env::var(name).ok()?.parse().ok()?)))
}

pub fn rank() -> Option<u64> {
    first_of(&RANKS).map(|(_, rank)| rank)
}

/// How many processes the launcher has started, with the variable that says so.
pub fn size() -> Option<(&'static str, u64)> {
    first_of(&SIZES)
}

/// The message for a launcher that has started several `processes`, of which the library finds only one.
pub fn mismatch(processes: u64) -> String {
    format!(
        "it started {processes} processes, but each is a job of one PE. Use the launcher of the library that symmap is \
         built on."
    )
}

/// Whether this is the job's first process, which prints the messages that are the same on all.
pub fn is_first_process() -> bool {
    rank().unwrap_or(0) == 0
}
