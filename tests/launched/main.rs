//! Tests that build real programs against an installed symmap, and launch them.

mod abi;
mod addresses;
mod command;
mod crates;
mod diagnostics;
mod docs;
mod examples;
mod fortran;
mod gcc;
mod gpu;
mod harness;
mod heap;
mod hook;
mod hosts;
mod memory;
mod mpi;
mod nvidia;
mod observation;
mod packaging;
mod pairs;
mod poc;
mod real_gpu;
mod released;
mod rma;
mod rust;
mod stress;
