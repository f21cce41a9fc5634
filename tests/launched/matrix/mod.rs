//! The subjects whose tests are all in the matrix. The others have a `matrix` module in their own file.

mod builds;
pub mod bundle;
mod costs;
pub mod cpu_builds;
mod crates;
mod packaging;
mod released;
