//! The subjects whose tests are all in the matrix. The others have a `matrix` module in their own file.

pub mod builds;
pub mod bundle;
mod costs;
pub mod cpu_builds;
mod crates;
mod cuda_aware_mpi;
mod intel;
mod packaging;
mod released;
