//! Tests that build real programs against an installed symmap, and launch them.
//!
//! `harness` builds and launches. `suites` tells which tests run every day, and which in the matrix.

mod abi;
mod addresses;
mod asymmetric;
mod command;
mod copies;
mod cpp;
mod diagnostics;
mod docs;
mod examples;
mod failures;
mod fortran;
mod gcc;
mod gpu;
mod gpu_costs;
mod gpu_libraries;
mod halos;
mod harness;
mod heap;
mod hook;
mod hosts;
mod kernels;
mod life;
mod matrix;
mod memory;
mod mpi;
mod nvidia;
mod nvshmem;
mod observation;
mod pairs;
mod patterns;
mod poc;
mod real_gpu;
mod rma;
mod room;
mod rust;
mod stress;
mod suites;
mod teams;
mod timing;
mod tutorial;
mod unhooked;
