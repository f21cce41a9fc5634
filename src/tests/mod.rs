//! Tests that run whole jobs in this process, on the [transport of threads](crate::transport::threads). They need no launcher.
//!
//! Each run has a new seed, which it prints. `TEST_SEED` repeats one, and `TEST_ROUNDS` runs each test with so many seeds.

mod collectives;
mod exchanges;
mod failures;
mod halos;
mod heap;
mod jobs;
mod mismatches;
mod pattern;
mod pe;
mod references;
mod rma;
mod shared_memory;
mod teams;
