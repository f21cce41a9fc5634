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

/// A process's place among those that the launcher has started on its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlaceOnNode {
    pub rank: u64,
    pub processes: u64,
}

pub fn place_on_node() -> Option<PlaceOnNode> {
    place_by(|name| std::env::var(name).ok())
}

fn place_by(variable: impl Fn(&str) -> Option<String>) -> Option<PlaceOnNode> {
    let number = |name| variable(name)?.parse::<u64>().ok();
    let by_names = |(rank, processes)| Some(PlaceOnNode { rank: number(rank)?, processes: number(processes)? });
    let by_slurm = || {
        let processes = tasks_on_slurm_node(&variable("SLURM_STEP_TASKS_PER_NODE")?, number("SLURM_NODEID")?)?;
        Some(PlaceOnNode { rank: number("SLURM_LOCALID")?, processes })
    };
    let names = [
        ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
        ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ];
    names.into_iter().find_map(by_names).or_else(by_slurm).filter(|place| place.rank < place.processes)
}

/// Finds the count for the node with this number in a `list` such as `4(x2),3`, which stands for 4, 4 and 3.
fn tasks_on_slurm_node(list: &str, mut node: u64) -> Option<u64> {
    for entry in list.split(',') {
        let (tasks, nodes) = entry.strip_suffix(')').and_then(|entry| entry.split_once("(x")).unwrap_or((entry, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_on_the_node_comes_from_the_innermost_launcher() {
        let place = |text: &str| {
            let variable =
                |name: &str| text.split(' ').find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()));
            place_by(variable).map(|place| (place.rank, place.processes))
        };
        let srun = |node| format!("SLURM_STEP_TASKS_PER_NODE=4(x2),3,2(x3) SLURM_LOCALID=1 SLURM_NODEID={node}");
        assert_eq!([0, 1, 2, 5].map(|node| place(&srun(node))), [4, 4, 3, 2].map(|tasks| Some((1, tasks))));
        assert_eq!(place(&srun(6)), None);
        assert_eq!(place(&(srun(0) + " OMPI_COMM_WORLD_LOCAL_RANK=5 OMPI_COMM_WORLD_LOCAL_SIZE=8")), Some((5, 8)));
        assert_eq!(place("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=0"), None);
    }
}
