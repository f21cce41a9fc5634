//! Patches of other libraries.

pub mod gfortran;
pub mod retained;
