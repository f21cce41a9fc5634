//! The operating system and the process: pages, threads, locks, loaded ELF objects, the launcher and the exit.

#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "no job can start"))]
pub mod exit;
#[allow(dead_code, reason = "the command uses the rest")]
pub mod launcher;
pub mod loader;
pub mod locks;
pub mod pages;
#[allow(dead_code, reason = "the command uses the rest")]
pub mod preload;
pub mod process;
